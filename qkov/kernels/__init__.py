"""Scans of rows @ columns.T that never store it: compiled for the CPU, plain torch for a GPU."""
