"""What a study found: its tables, its figures and its page."""
