"""What each step reads and writes: where the word's change reaches its head, and what it raises."""

from collections.abc import Iterator, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.prompts.trace.steps import Step
from qkov.analyses.prompts.trace.text import Texts, TracedText
from qkov.engine.edits import ALL, Spot
from qkov.engine.readout import NOTHING, tokens_along


def _spots(step: Step) -> list[Spot]:
    """Its attention, the values that it reads, and its output."""
    (layer, head), position = step
    return [
        Spot("pattern", layer, (..., head, position, ALL)),
        Spot("value", layer, (..., head, ALL, ALL)),
        Spot("output", layer, (..., head, position, ALL)),
    ]


def _change(values: Tensor) -> Tensor:
    """The first row is the text's, and the others are the replacements'."""
    return values[0] - values[1:].mean(0)


def _source(
    attention: Float[Tensor, "row source"],
    values: Float[Tensor, "row source d_head"],
    has_bos: bool,
) -> int:
    """The position that gives most of the change in the head's output.

    Attention sums to 1, so values may count from any origin. From BOS's, resting gives nothing.
    """
    by_source = _change(attention[..., None] * (values - has_bos * values[:, :1]))
    return int((by_source @ by_source.sum(0)).argmax())


def step_roles(
    text: TracedText, replaced: Texts, steps: Sequence[Step]
) -> Iterator[dict[str, object]]:
    """Only a step on the last token writes to the logits, and so raises or lowers tokens."""
    model = text.model
    spots = [spot for step in steps for spot in _spots(step)]
    texts = torch.cat([text.tokens, replaced]).split(text.rows_together(len(text.ids)))
    by_batch = [text.whole_run(some).read(spots) for some in texts]
    read = list(map(torch.cat, zip(*by_batch, strict=True)))
    attention, values, outputs = (dict(zip(steps, read[at::3], strict=True)) for at in range(3))
    has_bos = not text.own.is_word[0, 0]
    sources = {step: _source(attention[step], values[step], has_bos) for step in steps}

    writers = [step for step in steps if step.position == len(text.ids) - 1 and text.answers]
    directions = [_change(outputs[step]) @ model.weights.W_O[step.head] for step in writers]
    tokens = [text.ids[sources[step]] for step in writers]
    written = dict(zip(writers, tokens_along(model, directions, text.answers, tokens), strict=True))
    for step, source in sources.items():
        yield {
            "component": str(step.head),
            "position": step.position,
            "source": source,
            "attention": float(attention[step][0, source]),
            **written.get(step, NOTHING)._asdict(),
        }
