"""GPT-2 small, from TransformerLens's demos and McDougall et al., "Copy Suppression" (2023)."""

from collections.abc import Iterator
from functools import partial

import torch

from published.checks import Experiment, Figure, cell
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.store.run import Run

COPY_SCORES = {"L11H11": 0.9974, "L9H9": 0.2551, "L10H7": -0.1083, "L1H11": -0.9986}
DRAW = 0.04  # what another draw of random tokens may change a share of attention by
# A score and its tolerance. The demos give 0.90 to 0.93 for the first four.
INDUCTION = {
    "L5H1": (0.915, 0.015 + DRAW),
    "L5H5": (0.915, 0.015 + DRAW),
    "L6H9": (0.915, 0.015 + DRAW),
    "L7H10": (0.915, 0.015 + DRAW),
    "L7H2": (0.85, DRAW),
}
BEST_OTHER_INDUCTION = 0.55
MILK = "After John and Mary went to the store, John gave a bottle of milk to"
head = partial(cell, "induction/heads")


def _others_above(run: Run) -> int:
    heads = run.table("induction/heads")
    others = heads[~heads["name"].isin(list(INDUCTION))]
    return int((others["induction"] > BEST_OTHER_INDUCTION + DRAW).sum())


def _suppression(run: Run) -> float:
    factors = Factors.load(run.data / "factor")
    every_token = torch.arange(factors.arch.vocab)
    return factors.ov(Head(10, 7)).copying(every_token, k=10)["bottomk_self"]


def _raw_figures() -> Iterator[Figure]:
    for name, score in COPY_SCORES.items():
        yield Figure(f"{name} copy score, raw", score, head("ov_score", name=name), 1e-4)
    yield Figure("' Mary' centred logit", 18.09, cell("prompts/summary", "logit"), 0.005)
    yield Figure("' Mary' probability", 0.7007, cell("prompts/summary", "probability"), 1e-4)
    yield Figure("L4H11 previous token", 0.99, head("previous_token", name="L4H11"), DRAW)
    for name, (score, tolerance) in INDUCTION.items():
        yield Figure(f"{name} induction", score, head("induction", name=name), tolerance)
    yield Figure(f"other heads above {BEST_OTHER_INDUCTION} + {DRAW}", 0, _others_above)


RAW = Experiment(
    model="gpt2",
    stages=["corpus", "prompts", "composition", "induction"],
    figures=list(_raw_figures()),
    params={
        "factor": {"embedding": "raw"},
        "prompts": {"milk": {"text": MILK, "answer": " Mary"}},
        "induction": {"ablations": 0},
    },
)
BLOCK0 = Experiment(
    model="gpt2",
    stages=[],
    figures=[Figure("L10H7 tokens in their own bottom 10", 0.8470, _suppression, 1e-3)],
    params={"factor": {"embedding": "block0"}},
)
