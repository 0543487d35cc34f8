"""The words and thresholds in which neurons are described."""

from pathlib import Path

SURVEY = Path("data/neurons/survey.safetensors")
TABLES = ("token", "previous", "earlier")  # that a neuron reads, in the order of their maps
TRUSTED = 0.5  # from which those are shown as what it reads
FIRING = 0.3  # the activation above which a neuron fires
CONTEXT = "depends on the context"
# A passage has so many tokens before its strongest, and so many after.
BEFORE = 9
AFTER = 2
