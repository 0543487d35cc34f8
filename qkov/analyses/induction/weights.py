"""Induction as the weights show it: copy what follows an earlier copy of this token."""

import math

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from qkov.circuits.factors import Factors
from qkov.measures.distances import attention_from_positions
from qkov.models.run.model import Model
from qkov.store.table import PAIR

QUERY_POSITIONS = range(10, 101, 10)  # where the repeated random tokens stand
# A head of the first layer has no earlier one to be read through.
THROUGH_NONE = dict.fromkeys(
    ("through_layer", "through_head", "k_composition", "qk_score"), math.nan
)


def _one_back_by_positions(model: Model, factors: Factors) -> Float[Tensor, "layer head"]:
    arch = model.arch
    uniform = torch.full((arch.vocab,), 1 / arch.vocab)
    lengths = sorted({min(query + 1, arch.context) for query in QUERY_POSITIONS})
    profiles = [attention_from_positions(model, factors, length, uniform) for length in lengths]
    return torch.stack([profile[..., 1] for profile in profiles]).mean(0)


def weight_rows(
    model: Model,
    factors: Factors,
    composition: pd.DataFrame,
    looks_back: Float[Tensor, "layer head"],
) -> list[dict[str, float]]:
    """Each head is read through the earlier head that really `looks_back` one token most.

    Positions alone would not do: they show nothing of GPT-2's L4H11.
    """
    one_back = _one_back_by_positions(model, factors)
    into_keys = composition[composition["kind"] == "K"].fillna({"score": 0})
    k_composition = into_keys.set_index(list(PAIR))["score"].to_dict()
    heads = model.arch.heads()
    rows = []
    for head in heads:
        row = {
            **head._asdict(),
            "previous_weights": float(one_back[head]),
            "ov_score": factors.ov(head).copy_score(),
            **THROUGH_NONE,
        }
        if head.layer > 0:
            through = heads[int(looks_back[: head.layer].argmax())]
            row["through_layer"] = through.layer
            row["through_head"] = through.head
            row["k_composition"] = k_composition[(*through, *head)]
            row["qk_score"] = factors.qk_through(head, through).copy_score()
        rows.append(row)
    return rows
