"""Declared tables, tensors, safe files, and the record of what made each output."""
