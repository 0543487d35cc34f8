"""A model from its files, in either layout, once it has passed the self-check."""

from pathlib import Path

import torch

from qkov.models.load.checkpoint import ENDINGS
from qkov.models.load.selfcheck import check_rebuild
from qkov.models.run.model import Model
from qkov.runtime.errors import QkovError, is_out_of_gpu_memory, is_out_of_memory
from qkov.runtime.progress import quiet_transformers
from qkov.store.stored import read_json

# The memory that loading takes.
LIBRARY_BYTES = 1e9
BYTES_PER_STORED_BYTE = 1.5


@torch.no_grad()
@quiet_transformers()
def load_model(folder: Path) -> tuple[Model, dict[str, float]]:
    """The model, and its self-check's errors. Each layout's library takes seconds to import."""
    try:
        if "model_type" in read_json(folder / "config.json"):
            from qkov.models.load.huggingface import load_huggingface

            model, reference = load_huggingface(folder)
        else:
            from qkov.models.load.legacy import load_legacy

            model, reference = load_legacy(folder)
        return model, check_rebuild(model, reference)
    except Exception as error:
        if not is_out_of_memory(error) or is_out_of_gpu_memory(error):  # then the CPU gets a turn
            raise
        stored = sum(file.stat().st_size for file in folder.iterdir() if file.suffix in ENDINGS)
        needed = LIBRARY_BYTES + BYTES_PER_STORED_BYTE * stored
        raise QkovError(
            "params.yaml: model.name: memory ran out while loading it, which takes about "
            f"{needed / 1e9:.1f} GB. Free some, or choose a smaller model."
        ) from None
