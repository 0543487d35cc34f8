"""The runner that suits a model."""

from pathlib import Path

from qkov.core.weights import Weights
from qkov.models.run.model import MODEL, Runner


def open_runner(weights: Weights, folder: Path = MODEL) -> Runner:
    if weights.arch.attention_only:
        return Runner(weights)
    from qkov.models.run.huggingface import (
        HuggingFaceRunner,  # seconds that other models need not pay
    )

    return HuggingFaceRunner(weights, folder)
