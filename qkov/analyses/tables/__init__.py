"""Top-k QK and OV tables, the bigram table, and the notable skip-trigrams."""
