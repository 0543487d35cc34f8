"""A description of each head that runs no layer, and the proof of it in the running model."""
