"""The built-in tasks, as YAML files."""
