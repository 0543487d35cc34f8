"""What a model makes of one prompt."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from qkov.analyses.prompts.params import Encoded, Prompt
from qkov.core.vocabulary import Vocabulary
from qkov.models.run.model import Runner, logits
from qkov.models.run.pushes import Pushes, pushes

COLUMNS = {
    "summary": "prompt:text text:text answer:text probability:double logit:double contrast:text "
    "contrast_probability:double versus:text versus_probability:double explained:double "
    "top_token:text top_probability:double retokenized:bool",
    "attribution": "prompt:text component:text layer:int head:int position:int attention:float "
    "push:float",
    "tokens": "prompt:text part:text position:int token_id:int token:text",
}


def _probability(run: Runner, text: list[int], answer: list[int]) -> float | None:
    """The product of the probabilities of the answer's pieces."""
    if not text or not answer:
        return None
    final = run(text + answer[:-1]).residual[-1][len(text) - 1 :]
    log_p = logits(run.weights, final).double().log_softmax(-1)
    return float(log_p[torch.arange(len(answer)), answer].sum().exp())


def _attribution(found: Pushes) -> pd.DataFrame:
    layer, head, position = np.indices(found.heads.shape).reshape(3, -1)
    heads = pd.DataFrame({"component": "head", "layer": layer, "head": head, "position": position})
    heads = heads.assign(
        attention=found.attention.numpy().ravel(), push=found.heads.numpy().ravel()
    )
    last = found.heads.shape[-1] - 1
    others = [
        {"component": "direct", "position": last, "push": found.direct},
        *(
            {"component": "mlp", "layer": n, "position": last, "push": x}
            for n, x in enumerate(found.mlp)
        ),
        {"component": "bias", "push": found.bias},
    ]
    return pd.concat([heads, pd.DataFrame(others)])


def explain(run: Runner, vocabulary: Vocabulary, prompt: Prompt, ids: Encoded) -> dict[str, Any]:
    """The prompt's rows in each table of COLUMNS."""
    trace = run(ids.text)
    scores = logits(run.weights, trace.residual[-1][-1]).double()
    p, first, versus = scores.softmax(-1), ids.answer[0], next(iter(ids.versus), None)
    together = vocabulary.encode(prompt.text + prompt.answer)
    single = len(ids.answer) == 1
    summary = prompt.model_dump() | {
        "probability": float(p[first]) if single else _probability(run, ids.text, ids.answer),
        "logit": float(scores[first]),
        "contrast_probability": _probability(run, ids.contrast, ids.answer),
        "versus_probability": _probability(run, ids.text, ids.versus),
        "explained": float(scores[first] - (0 if versus is None else scores[versus])),
        "top_token": vocabulary.labels[int(p.argmax())],
        "top_probability": float(p.max()),
        "retokenized": together != vocabulary.encode(prompt.text) + ids.answer,
    }
    tokens = [
        {"part": part, "position": n, "token_id": token, "token": vocabulary.labels[token]}
        for part, sequence in vars(ids).items()
        for n, token in enumerate(sequence)
    ]
    return {
        "summary": pd.DataFrame([summary]),
        "attribution": _attribution(pushes(run.weights, trace, first, versus)),
        "tokens": pd.DataFrame(tokens),
    }
