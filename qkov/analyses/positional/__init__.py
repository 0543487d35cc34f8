"""Attention from positions alone, beside that on text, and what the positional heads write."""
