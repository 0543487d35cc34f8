"""Q-, K- and V-composition for every pair of heads."""

from pathlib import Path

import numpy as np

from qkov.analyses.composition.maths import composition_scores, random_scores
from qkov.analyses.composition.params import CompositionParams
from qkov.core.stage import run_stage
from qkov.core.table import streaming
from qkov.core.weights import Weights

OUT = Path("data/composition/scores.parquet")
PLACES = ("from_layer", "from_head", "to_layer", "to_head")
COLUMNS = f"kind:text {' '.join(f'{name}:int' for name in PLACES)} score:float baseline:float"


def main(params: CompositionParams) -> None:
    w = Weights.load()
    random = random_scores(w.arch.d_model, w.arch.d_head, params.random_heads)
    origin = w.arch.origin(composition=params) | {
        "baseline_deviation": round(float(random.std()), 5)
    }
    with streaming(OUT, COLUMNS, origin) as append:
        for kind in "QKV" if w.arch.n_layers > 1 else "":
            scores = composition_scores(kind, w.W_Q, w.W_K, w.W_V, w.W_O).numpy()
            index = np.indices(scores.shape)
            later = index[0] < index[2]
            count = later.sum()
            append(
                dict(zip(PLACES, index[:, later], strict=True))
                | {"kind": [kind] * count, "score": scores[later]}
                | {"baseline": np.full(count, random.mean().item(), np.float32)}
            )


if __name__ == "__main__":
    run_stage("composition", CompositionParams, main)
