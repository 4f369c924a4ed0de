"""Which jobs a study has, what they cost, and running them on workers."""
