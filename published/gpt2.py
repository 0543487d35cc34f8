"""GPT-2 small, from TransformerLens's demos and McDougall et al., "Copy Suppression" (2023)."""

from collections.abc import Iterator
from functools import partial

import torch

from published.checks import Experiment, Figure, cell, select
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
STRONG_INDUCTION = list(INDUCTION)[:4]
L4H11_INTO_L5H5 = {"Q": 0.0428, "K": 0.0972, "V": 0.0587}  # from TransformerLens 3.9's products
MILK = "After John and Mary went to the store, John gave a bottle of milk to"
head = partial(cell, "induction/heads")
link = partial(cell, "composition/scores", from_layer=4, from_head=11, to_layer=5, to_head=5)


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


def _candidates_through_l4h11(run: Run) -> list[str]:
    heads = select(run, "induction/heads", through_layer=4, through_head=11, is_candidate=True)
    return [name for name in STRONG_INDUCTION if name in set(heads["name"])]


def _is_l4h11_needed(run: Run) -> bool:
    ablated = select(run, "induction/heads", name="L4H11")["ablated_loss"].item()
    return bool(ablated > run.table("induction/losses")["second_copy"].item())


def _composition_figures() -> Iterator[Figure]:
    for kind, score in L4H11_INTO_L5H5.items():
        yield Figure(f"{kind}-composition, L4H11 into L5H5", score, link("score", kind=kind), 1e-4)
    yield Figure("found from weights, through L4H11", STRONG_INDUCTION, _candidates_through_l4h11)
    yield Figure("ablating L4H11 raises the loss", True, _is_l4h11_needed)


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
COMPOSITION = Experiment(
    model="gpt2",
    stages=["corpus", "composition", "induction"],
    figures=list(_composition_figures()),
    params={"corpus": {"run_tokens": 512}, "induction": {"ablations": 1}},
)
