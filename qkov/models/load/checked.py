"""A model from its files, in either layout, once it has passed the self-check."""

from pathlib import Path

import torch

from qkov.core.text import read_json
from qkov.models.load.selfcheck import check_rebuild
from qkov.models.run.model import Model


@torch.no_grad()
def load_model(folder: Path) -> tuple[Model, dict[str, float]]:
    """With the self-check's errors. Each layout's library takes seconds to import."""
    if "model_type" in read_json(folder / "config.json"):
        from qkov.models.load.huggingface import load_huggingface

        model, reference = load_huggingface(folder)
    else:
        from qkov.models.load.legacy import load_legacy

        model, reference = load_legacy(folder)
    return model, check_rebuild(model, reference)
