"""Point clouds: reading them, the Chamfer distance, and one-to-one matching."""
