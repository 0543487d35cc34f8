"""Induction as the weights show it: copy what follows an earlier copy of this token."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from qkov.circuits.factors import Factors
from qkov.measures.positions import attention_from_positions
from qkov.models.run.model import Model

QUERY_POSITIONS = range(10, 101, 10)  # where the repeated random tokens stand
THROUGH = ("through_layer", "through_head", "k_composition", "qk_score")


def weight_rows(
    model: Model, factors: Factors, composition: pd.DataFrame, looks_back: Tensor
) -> list[dict[str, Any]]:
    """Each head is read through the earlier head that really `looks_back` one token most.

    Positions alone would not do: they show nothing of GPT-2's L4H11.
    """
    arch = model.arch
    uniform = torch.full((arch.vocab,), 1 / arch.vocab)
    lengths = sorted({min(query + 1, arch.context) for query in QUERY_POSITIONS})
    profiles = (attention_from_positions(model, factors, n, uniform) for n in lengths)
    back = torch.stack([profile[..., 1] for profile in profiles]).mean(0)
    keys = composition[composition["kind"] == "K"].fillna({"score": 0})
    reads = keys.set_index(["from_layer", "from_head", "to_layer", "to_head"])["score"].to_dict()
    rows, heads = [], arch.heads()
    for head in heads:
        row = {"previous_weights": float(back[head]), "ov_score": factors.ov(head).copy_score()}
        row |= dict.fromkeys(THROUGH, float("nan"))
        if earlier := heads[: head.layer * arch.n_heads]:
            through = earlier[int(looks_back[: head.layer].argmax())]
            qk_score = factors.qk_through(head, through).copy_score()
            row |= zip(THROUGH, (*through, reads[(*through, *head)], qk_score), strict=True)
        rows.append(head._asdict() | row)
    return rows
