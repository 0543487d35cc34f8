"""Each prompt's answer: the words that it rests on, and the parts that carry and push it."""
