"""Choosing a sample that covers a text from its start to its end."""

import numpy as np


def evenly_spread(total: int, wanted: int) -> list[int]:
    """So many places out of `total`, or all of them if there are fewer."""
    places = np.linspace(0, total - 1, min(total, wanted))
    return [round(place) for place in places]
