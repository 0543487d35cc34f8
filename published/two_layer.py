"""attn-only-2l, from "Circuits, explained", parts 5 to 7 (ishwar6/ishwar-books on GitHub)."""

from functools import partial

from published.checks import Experiment, Figure, cell, within_1_percent
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.store.run import Run

COPY_SCORES = (0.72, 0.11, 0.94, 0.57, 0.03, 0.71, 1.00, 1.00)
QK_SCORES = (0.10, -0.08, -0.24, 0.85, -0.36, -0.06, 1.00, 0.98)
# The random tokens are another draw. These allowances are set beforehand, not fitted to a run.
ATTENTION, NATS = 0.04, 0.75
head = partial(cell, "induction/heads")
link = partial(cell, "composition/scores", kind="K", from_head=3, to_head=6)


def _qk(n: int, run: Run) -> float:
    return Factors.load(run.data / "factor").qk_through(Head(1, n), Head(0, 3)).copy_score()


TWO_LAYERS = Experiment(
    "attn-only-2l",
    ["composition", "induction"],
    [
        Figure("L0H3 previous token", 0.52, head("previous_token", name="L0H3"), ATTENTION),
        Figure("L1H6 induction", 0.66, head("induction", name="L1H6"), ATTENTION),
        Figure("L1H7 induction", 0.03, head("induction", name="L1H7"), ATTENTION),
        Figure("loss on the first copy", 15.04, cell("induction/losses", "first_copy"), NATS),
        Figure("loss on the second copy", 3.41, cell("induction/losses", "second_copy"), NATS),
        *(
            within_1_percent(f"L1H{n} copy score", x, head("ov_score", name=f"L1H{n}"), 0.01)
            for n, x in enumerate(COPY_SCORES)
        ),
        *(
            within_1_percent(f"L1H{n} QK score through L0H3", x, partial(_qk, n), 0.01)
            for n, x in enumerate(QK_SCORES)
        ),
        within_1_percent("K-composition, L0H3 into L1H6", 0.124, link("score"), 0.001),
        within_1_percent("composition at random", 0.044, link("baseline"), 0.001),
        *(
            Figure(f"loss with {name} ablated", loss, head("ablated_loss", name=name), NATS)
            for name, loss in {"L0H3": 11.85, "L1H6": 13.04, "L1H7": 3.77}.items()
        ),
    ],
    {"induction": {"sequences": 32}},
)
