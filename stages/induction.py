"""Previous-token, duplicate-token and induction heads: from weights, behaviour and ablation."""

from pathlib import Path

import pandas as pd
import torch

from qkov.analyses.induction.behaviour import RepeatedTokens
from qkov.analyses.induction.params import InductionParams
from qkov.analyses.induction.weights import WeightScores, weight_rows
from qkov.core.architecture import FACTORS
from qkov.core.factors import Factors
from qkov.core.heads import Head
from qkov.core.progress import progress
from qkov.core.stage import run_stage
from qkov.core.table import read_table, write_table
from qkov.core.vocabulary import Vocabulary
from qkov.models.run.runners import open_runner

OUT = Path("data/induction")
HEADS = (
    "layer:int head:int previous_token:float duplicate_token:float induction:float "
    "is_induction:bool previous_weights:float through_layer:int through_head:int "
    "k_composition:float ov_score:float qk_score:float is_candidate:bool ablated_loss:float"
)
SUMMED = "heads:text copy_score:float diagonal_positive:float top1_self:float topk_self:float"


def _to_ablate(table: pd.DataFrame, count: int) -> list[int]:
    """The best previous-token heads, then induction heads, then the other candidates."""
    if not table["layer"].any():
        return []
    previous = table[table["layer"] < table["layer"].max()].nlargest(2, "previous_token")
    real = table[table["is_induction"]].sort_values("induction", ascending=False, kind="stable")
    others = table[table["is_candidate"]].sort_values("qk_score", ascending=False, kind="stable")
    return list(dict.fromkeys([*previous.index, *real.index, *others.index]))[:count]


@torch.no_grad()
def main(params: InductionParams) -> None:
    factors = Factors.load()
    heads, scores = factors.weights.arch.heads(), WeightScores(factors)
    run = open_runner(factors.weights)
    test = RepeatedTokens(run, Vocabulary.load(FACTORS), params.length, params.sequences)
    table = pd.DataFrame(weight_rows(scores, read_table(Path("data/composition/scores.parquet"))))
    found: list[Head] = []
    if heads:
        table = table.assign(**{name: x.ravel().numpy() for name, x in test.scores.items()})
        table["is_induction"] = (table["induction"] >= params.threshold) & (table["layer"] > 0)
        table["is_candidate"] = (table[["ov_score", "qk_score"]] >= params.weights_threshold).all(
            axis=1
        )
        table["ablated_loss"] = float("nan")
        found = [heads[n] for n in table.index[table["is_induction"]]]
        chosen = _to_ablate(table, params.ablations)
        with progress("ablation", len(chosen), "head") as bar:
            for n in chosen:
                table.loc[n, "ablated_loss"] = test.ablated_loss([heads[n]])
                bar.update()

    origin = factors.origin(induction=params) | {"length": test.length}
    write_table(OUT / "heads.parquet", HEADS, table, origin)
    losses = {
        "first_copy": test.losses[:, 0].mean().item(),
        "second_copy": test.losses[:, 1].mean().item(),
    }
    losses["all_ablated"] = test.ablated_loss(found) if found else float("nan")
    write_table(
        OUT / "losses.parquet",
        "first_copy:float second_copy:float all_ablated:float",
        [losses],
        origin,
    )
    groups = [[head] for head in found] + [found] * (len(found) > 1)
    write_table(
        OUT / "summed_ov.parquet", SUMMED, [scores.summed_ov(group) for group in groups], origin
    )


if __name__ == "__main__":
    run_stage("induction", InductionParams, main)
