"""Token frequencies, and attention by distance on real text."""
