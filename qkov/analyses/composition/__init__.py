"""Q-, K- and V-composition for every pair of heads."""
