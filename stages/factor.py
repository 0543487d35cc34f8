"""Compact QK and OV factors for every head, checked against the running model."""

from pathlib import Path

import torch

from qkov.analyses.factor.params import FactorParams
from qkov.analyses.factor.work import embedding
from qkov.core.architecture import FACTORS
from qkov.core.atomic import write_json, write_text
from qkov.core.digest import digest_of
from qkov.core.errors import QkovError
from qkov.core.stage import run_stage
from qkov.core.table import FORMAT_VERSION, write_table
from qkov.core.weights import save_tensors
from qkov.models.fetch.layout import is_legacy, read_json
from qkov.models.load.huggingface import load_huggingface
from qkov.models.load.legacy import load_legacy
from qkov.models.run.attention import rotate
from qkov.models.run.model import MODEL
from qkov.models.run.runners import open_runner


@torch.no_grad()
def main(params: FactorParams, model: Path = MODEL, out: Path = FACTORS) -> None:
    load = load_legacy if is_legacy(read_json(model / "config.json")) else load_huggingface
    weights, vocabulary, errors = load(model)
    arch = weights.arch
    by_layer = params.by_layer(arch.n_layers, arch.attention_only)
    if weights.frequencies is not None and params.rotary_distance >= arch.context:
        raise QkovError(
            f"params.yaml: factor.rotary_distance is {params.rotary_distance}, but must be from 0 "
            f"to {arch.context - 1:,}, the farthest that this model looks back."
        )
    runner = open_runner(weights, model)
    embeddings = {kind: embedding(runner, kind) for kind in sorted({"normed", *by_layer})}

    # These do not depend on the parameters, so stages that read only them are spared a rerun.
    weights.save(out)
    write_text(out / "tokenizer.json", vocabulary.tokenizer.to_str())
    labels = {"token_id": range(arch.vocab), "token": vocabulary.labels}
    write_table(out / "vocabulary.parquet", "token_id:int token:text", labels, arch.origin())

    W_query = weights.W_Q * torch.tensor(arch.score_scales).view(-1, 1, 1, 1)
    if weights.frequencies is not None:
        W_query = rotate(W_query, weights.frequencies * params.rotary_distance)
    save_tensors(out / "factors.safetensors", embeddings | {"W_query": W_query})
    sizes = {
        "weights": arch.weight_count,
        "one_circuit": arch.vocab**2,
        "all_circuits": 2 * len(arch.heads()) * arch.vocab**2,
    }
    about: dict[str, object] = {
        "params": params.model_dump(),
        "layer_embedding": by_layer,
        "sizes": sizes,
    }
    about |= {"format_version": FORMAT_VERSION, "digest": digest_of(out.glob("*.safetensors"))}
    rebuild = {name: float(f"{error:.0e}") for name, error in errors.items()}
    write_json(out / "factors.json", {**about, "rebuild_error": rebuild})


if __name__ == "__main__":
    run_stage("factor", FactorParams, main)
