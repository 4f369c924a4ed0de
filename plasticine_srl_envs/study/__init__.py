"""The jobs behind the `plasticine` command. Each writes a run folder, and resumes when called again."""
