"""For each task: a small graph of heads and MLPs, tested on rows that its search never saw."""
