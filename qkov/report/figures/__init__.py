"""Pictures. Each function fills an empty matplotlib figure from plain data."""
