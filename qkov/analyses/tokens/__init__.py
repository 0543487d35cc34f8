"""A few rows for every token in the vocabulary, from the heads that have most to say of it."""
