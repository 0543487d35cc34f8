"""attn-only-2l, from "Circuits, explained", parts 5 to 7 (ishwar6/ishwar-books on GitHub)."""

from collections.abc import Iterator
from functools import partial

from published.checks import Experiment, Figure, cell, within_1_percent
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.store.run import Run

COPY_SCORES = (0.72, 0.11, 0.94, 0.57, 0.03, 0.71, 1.00, 1.00)
QK_SCORES = (0.10, -0.08, -0.24, 0.85, -0.36, -0.06, 1.00, 0.98)
ABLATED_LOSSES = {"L0H3": 11.85, "L1H6": 13.04, "L1H7": 3.77}
# The random tokens are another draw. These allowances are set beforehand, not fitted to a run.
ATTENTION = 0.04
NATS = 0.75
head = partial(cell, "induction/heads")
link = partial(cell, "composition/scores", kind="K", from_head=3, to_head=6)


def _qk_score(place: int, run: Run) -> float:
    factors = Factors.load(run.data / "factor")
    return factors.qk_through(Head(1, place), through=Head(0, 3)).copy_score()


def _figures() -> Iterator[Figure]:
    yield Figure("L0H3 previous token", 0.52, head("previous_token", name="L0H3"), ATTENTION)
    yield Figure("L1H6 induction", 0.66, head("induction", name="L1H6"), ATTENTION)
    yield Figure("L1H7 induction", 0.03, head("induction", name="L1H7"), ATTENTION)
    yield Figure("loss on the first copy", 15.04, cell("induction/losses", "first_copy"), NATS)
    yield Figure("loss on the second copy", 3.41, cell("induction/losses", "second_copy"), NATS)
    for place, score in enumerate(COPY_SCORES):
        name = f"L1H{place}"
        yield within_1_percent(f"{name} copy score", score, head("ov_score", name=name), 0.01)
    for place, score in enumerate(QK_SCORES):
        measure = partial(_qk_score, place)
        yield within_1_percent(f"L1H{place} QK score through L0H3", score, measure, 0.01)
    yield within_1_percent("K-composition, L0H3 into L1H6", 0.124, link("score"), 0.001)
    yield within_1_percent("composition at random", 0.044, link("baseline"), 0.001)
    for name, loss in ABLATED_LOSSES.items():
        yield Figure(f"loss with {name} ablated", loss, head("ablated_loss", name=name), NATS)


TWO_LAYERS = Experiment(
    model="attn-only-2l",
    stages=["composition", "induction"],
    figures=list(_figures()),
    params={"induction": {"sequences": 32}},
)
