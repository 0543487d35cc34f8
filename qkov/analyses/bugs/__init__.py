"""Skip-trigram bugs, named and found."""
