"""From a model's files to a folder of factors."""

from pathlib import Path

from torch import Tensor

from qkov.analyses.factor.params import FactorParams
from qkov.analyses.factor.work import factorise
from qkov.models.load.checked import load_model
from qkov.models.run.model import Model
from qkov.models.run.norms import centre
from qkov.runtime.device import on_device
from qkov.runtime.settings import plain_settings


@on_device
def _store_embeddings(folder: Path, params: FactorParams, errors: dict[str, float]) -> None:
    factorise(Model.load(folder), params).save(folder, errors)


@plain_settings()
def store_factors(
    files: Path, folder: Path, params: FactorParams, logit_bias: Tensor | None = None
) -> None:
    """No parameter changes the model's own files, so stages that read only them do not rerun.

    `logit_bias` is one that those files have no place for.
    """
    model, errors = load_model(files)
    if logit_bias is not None:
        model.weights.b_U.add_(centre(logit_bias[: model.arch.vocab]))
    model.save(folder)
    del model  # read back, it takes memory only for the parts that the embeddings need
    _store_embeddings(folder, params, errors)
