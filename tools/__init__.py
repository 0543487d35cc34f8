"""Programs for work on qkov itself."""
