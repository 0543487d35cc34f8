"""Which heads map one word to another, and whether they know the direction."""
