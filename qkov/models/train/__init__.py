"""Training of small attention-only models."""
