"""Induction heads: seen on repeated tokens, predicted from weights, and confirmed by ablation."""

import math
from collections.abc import Iterator
from itertools import compress

import pandas as pd
import torch

from qkov.analyses.eigen.params import EigenParams
from qkov.analyses.induction.behaviour import RepeatedTokens
from qkov.analyses.induction.params import InductionParams
from qkov.analyses.induction.schema import HEADS, LOSSES, SUMMED_OV
from qkov.analyses.induction.weights import weight_rows
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.models.run.model import Model
from qkov.store.table import Rows

PREVIOUS_TOKEN_HEADS = 2  # that are ablated


def _to_ablate(table: pd.DataFrame, count: int) -> list[int]:
    """Row numbers: the best previous-token heads, then induction heads, then other candidates."""
    if not table["layer"].any():  # induction takes two layers
        return []
    before_last_layer = table[table["layer"] < table["layer"].max()]
    previous = before_last_layer.nlargest(PREVIOUS_TOKEN_HEADS, "previous_token")
    real = table[table["is_induction"]].sort_values("induction", ascending=False, kind="stable")
    others = table[table["is_candidate"]].sort_values("qk_score", ascending=False, kind="stable")
    return list(dict.fromkeys([*previous.index, *real.index, *others.index]))[:count]


def _summed_ov(factors: Factors, heads: list[Head], eigen: EigenParams) -> dict[str, object]:
    first, *others = map(factors.ov, heads)
    circuit = sum(others, start=first)
    measures = circuit.copying(torch.tensor(eigen.token_ids(factors.arch.vocab)), eigen.self_k)
    return {"heads": "+".join(map(str, heads)), "copy_score": circuit.copy_score(), **measures}


def analyse(
    model: Model,
    factors: Factors,
    composition: pd.DataFrame,
    params: InductionParams,
    eigen: EigenParams,
) -> Iterator[Rows]:
    heads = model.arch.heads()
    repeats = RepeatedTokens(model, params.length, params.sequences)
    from_weights = weight_rows(model, factors, composition, repeats.scores["previous_token"])
    table = pd.DataFrame(from_weights, columns=list(HEADS.columns))
    for name, scores in repeats.scores.items():
        table[name] = scores.ravel().numpy(force=True)
    table["is_induction"] = (table["induction"] >= params.threshold) & (table["layer"] > 0)
    weaker_score = table[["ov_score", "qk_score"]].min(axis=1, skipna=False)
    table["is_candidate"] = weaker_score >= params.weights_threshold

    # Some heads are ablated one by one, and then the induction heads all at once.
    chosen = _to_ablate(table, model.arch.resolve_auto("induction.ablations", params.ablations))
    induction_heads = list(compress(heads, table["is_induction"]))
    groups = [[heads[row]] for row in chosen]
    if induction_heads:
        groups.append(induction_heads)
    losses = repeats.ablated_losses(groups)
    all_ablated = losses.pop() if induction_heads else math.nan
    table["ablated_loss"] = pd.Series(losses, index=chosen, dtype=float)
    yield HEADS.rows(table, length=repeats.length)

    by_copy = {"first_copy": repeats.first_copy, "second_copy": repeats.second_copy}
    yield LOSSES.rows([by_copy | {"all_ablated": all_ablated}], length=repeats.length)

    sums = [_summed_ov(factors, [head], eigen) for head in induction_heads]
    if len(induction_heads) > 1:
        sums.append(_summed_ov(factors, induction_heads, eigen))
    yield SUMMED_OV.rows(sums, length=repeats.length)
