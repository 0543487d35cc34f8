"""Compact QK and OV factors for every head."""
