"""Rows for the tokens that the user names, in every head."""
