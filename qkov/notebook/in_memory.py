"""A model in memory, written out as a folder of the kind that qkov loads. It is only read."""

import copy
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from qkov.analyses.factor.params import FactorParams
from qkov.analyses.factor.store import store_factors
from qkov.circuits.architecture import FACTORS
from qkov.models.fetch.layout import model_files
from qkov.notebook.bridge import moved_bias, require_same_predictions, write_bridge
from qkov.notebook.opened import MODEL
from qkov.params.reading import parse
from qkov.runtime.errors import QkovError
from qkov.runtime.settings import plain_settings
from qkov.store.atomic import write_json
from qkov.store.digest import digest_of


def _own_tokenizer(model: Any) -> object:
    """TransformerLens keeps one. A transformers model knows only where it came from."""
    if getattr(model, "tokenizer", None) is not None:
        return model.tokenizer
    if origin := getattr(model, "name_or_path", ""):
        with suppress(OSError, ValueError):
            tokenizer = AutoTokenizer.from_pretrained(origin)
            if len(tokenizer) > len(tokenizer.all_special_ids):  # else it found no files
                return tokenizer
    raise QkovError("This model has no tokenizer that can be found. Give one as tokenizer=.")


def _write_tokenizer(tokenizer: Any, folder: Path) -> None:
    if isinstance(tokenizer, PreTrainedTokenizerBase):
        tokenizer.save_pretrained(folder)
    elif isinstance(tokenizer, Tokenizer):
        tokenizer.save(str(folder / "tokenizer.json"))
    else:
        raise QkovError(
            f"tokenizer is a {type(tokenizer).__name__}. Give one of transformers or tokenizers."
        )


def _write_transformers(model: Any, folder: Path) -> None:
    twin = copy.copy(model)  # which shares the weights. Saving writes into the config
    twin.config = copy.deepcopy(model.config)
    twin.save_pretrained(folder)


@plain_settings()
@torch.no_grad()
def store_model(model: Any, tokenizer: object, embedding: str, project: Path) -> None:
    params = parse({"embedding": embedding}, FactorParams, Path("from_model"))
    is_bridge = hasattr(model, "original_model") and hasattr(model, "cfg")
    if not is_bridge and not isinstance(model, PreTrainedModel):
        raise QkovError(
            f"from_model was given a {type(model).__name__}. Give a model's name or folder, a "
            "transformers model, or a TransformerLens bridge."
        )
    folder = project / MODEL
    folder.mkdir(parents=True)
    _write_tokenizer(_own_tokenizer(model) if tokenizer is None else tokenizer, folder)
    (write_bridge if is_bridge else _write_transformers)(model, folder)

    origin = model.cfg.model_name if is_bridge else model.name_or_path
    name = f"{Path(origin or type(model).__name__).name}, in memory"
    files = model_files(name, [file.name for file in folder.iterdir()], folder.joinpath)
    write_json(
        folder / "source.json", {"name": name, "sha256": digest_of(map(folder.joinpath, files))}
    )
    store_factors(folder, project / FACTORS, params, moved_bias(model) if is_bridge else None)
    if is_bridge:
        require_same_predictions(model, project / FACTORS)
