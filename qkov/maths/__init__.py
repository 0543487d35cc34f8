"""Tensors in, tensors out. Vectors are rows, as in TransformerLens."""
