from collections.abc import Iterator
from typing import Any

import pandas as pd
import torch

from qkov.analyses.eigen.params import EigenParams
from qkov.analyses.induction.behaviour import RepeatedTokens
from qkov.analyses.induction.params import InductionParams
from qkov.analyses.induction.tables import HEADS, LOSSES, SUMMED_OV
from qkov.analyses.induction.weights import weight_rows
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.models.run.model import Model
from qkov.store.table import Rows


def _to_ablate(table: pd.DataFrame, count: int) -> list[int]:
    """The best previous-token heads, then induction heads, then the other candidates."""
    if not table["layer"].any():
        return []
    previous = table[table["layer"] < table["layer"].max()].nlargest(2, "previous_token")
    real = table[table["is_induction"]].sort_values("induction", ascending=False, kind="stable")
    others = table[table["is_candidate"]].sort_values("qk_score", ascending=False, kind="stable")
    return list(dict.fromkeys([*previous.index, *real.index, *others.index]))[:count]


def _summed_ov(factors: Factors, heads: list[Head], eigen: EigenParams) -> dict[str, Any]:
    circuit = sum(map(factors.ov, heads[1:]), start=factors.ov(heads[0]))
    measures = circuit.copying(torch.tensor(eigen.token_ids(factors.arch.vocab)), eigen.self_k)
    return {"heads": "+".join(map(str, heads)), "copy_score": circuit.copy_score(), **measures}


def analyse(
    model: Model,
    factors: Factors,
    composition: pd.DataFrame,
    params: InductionParams,
    eigen: EigenParams,
) -> Iterator[Rows]:
    heads, test = model.arch.heads(), RepeatedTokens(model, params.length, params.sequences)
    rows = weight_rows(model, factors, composition, test.scores["previous_token"])
    table = pd.DataFrame(rows, columns=list(HEADS.columns))
    table = table.assign(**{name: x.ravel().numpy(force=True) for name, x in test.scores.items()})
    table["is_induction"] = (table["induction"] >= params.threshold) & (table["layer"] > 0)
    weaker_score = table[["ov_score", "qk_score"]].min(axis=1, skipna=False)
    table["is_candidate"] = weaker_score >= params.weights_threshold
    chosen = _to_ablate(table, model.arch.amount("induction.ablations", params.ablations))
    losses = test.ablated_losses([[heads[n]] for n in chosen])
    table["ablated_loss"] = pd.Series(losses, chosen, float)
    yield HEADS.rows(table, length=test.length)

    found = [heads[n] for n in table.index[table["is_induction"]]]
    copies = {"first_copy": test.first_copy, "second_copy": test.second_copy}
    all_ablated = test.ablated_losses([found])[0] if found else torch.nan
    yield LOSSES.rows([copies | {"all_ablated": all_ablated}], length=test.length)
    groups = [[head] for head in found] + [found] * (len(found) > 1)
    yield SUMMED_OV.rows(
        [_summed_ov(factors, group, eigen) for group in groups], length=test.length
    )
