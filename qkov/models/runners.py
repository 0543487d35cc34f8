"""The runner that suits a model."""

from pathlib import Path

from qkov.io.weights import Weights
from qkov.models.running import MODEL, Runner


def open_runner(weights: Weights, folder: Path = MODEL) -> Runner:
    if weights.arch.attention_only:
        return Runner(weights)
    from qkov.models.huggingface import HuggingFaceRunner  # seconds that other models need not pay

    return HuggingFaceRunner(weights, folder)
