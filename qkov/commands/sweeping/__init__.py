"""One experiment for each value of a parameter. Nothing here imports torch."""
