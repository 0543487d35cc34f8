"""The verdicts on a task: whether the model can do it, and whether a graph explains it."""

from typing import NamedTuple

LEAST_ACCURACY = 0.7  # the share of its rows that the model must get right
LEAST_GAP = 0.01  # in logits
ENOUGH_ROWS = 8  # to judge a gap by its standard error
MOST_MISS = 0.5  # of a graph that explains its task


class Performance(NamedTuple):
    """A model's logit differences on some rows, named as in patching/summary."""

    prompts: int
    clean: float
    contrast: float
    gap_error: float
    accuracy: float

    @property
    def gap(self) -> float:
        return self.clean - self.contrast

    @property
    def has_gap(self) -> bool:
        is_noise = self.prompts >= ENOUGH_ROWS and abs(self.gap) < 2 * self.gap_error
        return abs(self.gap) >= LEAST_GAP and not is_noise

    @property
    def is_solved(self) -> bool:
        return self.has_gap and self.gap > 0 and self.accuracy >= LEAST_ACCURACY


def performance_in(summary: object) -> Performance:
    """From a row of patching/summary."""
    return Performance(*(getattr(summary, column) for column in Performance._fields))


def explains_task(miss: float) -> bool:
    """Whether a graph that misses by so much may be shown as the way that a task is done."""
    return miss <= MOST_MISS
