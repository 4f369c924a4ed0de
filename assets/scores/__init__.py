"""What `score` needs for each random task: its teacher, and the stored rows."""
