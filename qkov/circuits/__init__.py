"""Components, the vocabulary, weights, factors and circuits. None of it imports torch."""
