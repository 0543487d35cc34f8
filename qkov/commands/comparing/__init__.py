"""What differs between two runs. Nothing here imports torch."""
