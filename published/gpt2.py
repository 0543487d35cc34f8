"""GPT-2 small, from TransformerLens's demos and McDougall et al., "Copy Suppression" (2023)."""

from functools import partial

import torch

from published.checks import Experiment, Figure, cell
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.store.run import Run

COPY_SCORES = {"L11H11": 0.9974, "L9H9": 0.2551, "L10H7": -0.1083, "L1H11": -0.9986}
# The demos give 0.90 to 0.93 for the first four, and 0.04 allows for another random draw.
INDUCTION = dict.fromkeys(("L5H1", "L5H5", "L6H9", "L7H10"), (0.915, 0.055)) | {
    "L7H2": (0.85, 0.04)
}
MILK = "After John and Mary went to the store, John gave a bottle of milk to"
head = partial(cell, "induction/heads")


def _others_above(run: Run) -> int:
    heads = run.table("induction/heads")
    return int((heads.loc[~heads["name"].isin(list(INDUCTION)), "induction"] > 0.55 + 0.04).sum())


def _suppression(run: Run) -> float:
    factors = Factors.load(run.data / "factor")
    every = torch.arange(factors.arch.vocab)
    return factors.ov(Head(10, 7)).copying(every, 10)["bottomk_self"]


RAW = Experiment(
    "gpt2",
    ["prompts", "composition", "induction"],
    [
        *(
            Figure(f"{name} copy score, raw", x, head("ov_score", name=name), 1e-4)
            for name, x in COPY_SCORES.items()
        ),
        Figure("' Mary' centred logit", 18.09, cell("prompts/summary", "logit"), 0.005),
        Figure("' Mary' probability", 0.7007, cell("prompts/summary", "probability"), 1e-4),
        Figure("L4H11 previous token", 0.99, head("previous_token", name="L4H11"), 0.04),
        *(
            Figure(f"{name} induction", x, head("induction", name=name), room)
            for name, (x, room) in INDUCTION.items()
        ),
        Figure("other heads above 0.55 + 0.04", 0, _others_above),
    ],
    {
        "factor": {"embedding": "raw"},
        "prompts": {"milk": {"text": MILK, "answer": " Mary"}},
        "induction": {"ablations": 0},
    },
)
BLOCK0 = Experiment(
    "gpt2",
    [],
    [Figure("L10H7 tokens in their own bottom 10", 0.8470, _suppression, 1e-3)],
    {"factor": {"embedding": "block0"}},
)
