"""When a model counts as able to do a task."""

LEAST_ACCURACY = 0.7  # the share of its rows that it must get right


def is_solved(gap: float, accuracy: float) -> bool:
    return gap > 0 and accuracy >= LEAST_ACCURACY
