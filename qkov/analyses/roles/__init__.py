"""A role for each head, with the evidence for it."""
