"""Eigenvalues of the OV circuits, the copy measures, and the random baseline."""
