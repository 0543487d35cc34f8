"""Fetching, loading, running and training models."""
