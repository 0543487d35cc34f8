"""python -m tools.other_prose FILE: judge this project's descriptions on text of another kind.

The file has one story to a line. Heads are fitted as the describe stage fits them, and the stories
take the place of its held-out windows.
"""

from pathlib import Path

import torch
import typer

from qkov.analyses.describe.params import DescribeParams
from qkov.analyses.describe.schema import HEADS, RULES, SUBSTITUTION
from qkov.analyses.describe.text import split_corpus
from qkov.analyses.describe.work import analyse
from qkov.circuits.factors import Factors
from qkov.circuits.vocabulary import Vocabulary
from qkov.inputs.text import read_text
from qkov.measures.corpus import Corpus
from qkov.measures.terms import RUNGS, TOP_RUNG, WHOLE_HEADS
from qkov.measures.thresholds import DESCRIBED, NEAR
from qkov.models.run.model import Model
from qkov.models.run.shapes import Windows
from qkov.params.reading import parse_section, read_yaml
from qkov.runtime.device import on_device
from qkov.runtime.errors import QkovError, plain_errors
from qkov.store.table import Rows

STORIES = 24


def story_windows(file: Path, vocabulary: Vocabulary, length: int) -> Windows:
    """The start of each of the first stories that are so long."""
    stories = (vocabulary.start + vocabulary.encode(line) for line in read_text(file).splitlines())
    windows = [ids[:length] for ids in stories if len(ids) >= length]
    if not windows:
        raise QkovError(f"{file} has no line of {length} tokens. Put a whole story on each line.")
    return torch.tensor(windows[:STORIES])


def _figures(tables: list[Rows]) -> dict[str, float]:
    frames = {rows.table: rows.data.to_pandas() for rows in tables}
    heads = frames[HEADS].set_index(["layer", "head"])
    holding = frames[RULES].query("holds").set_index(["layer", "head"])
    has_rule = heads.index.isin(holding.index)
    stays_near = heads["on_last_three"] >= NEAR
    all_replaced = frames[SUBSTITUTION].query(f"heads == {len(heads)}").set_index("terms")
    rises = all_replaced["loss"] - all_replaced["model_loss"]
    return {
        f"Heads with a trust of {DESCRIBED} or more": (heads["trust"] >= DESCRIBED).sum(),
        "Heads with a rule that holds, or that stay near": (has_rule | stays_near).sum(),
        f"Heads with a row trust of {DESCRIBED} or more": (heads["row_trust"] >= DESCRIBED).sum(),
        "Rise in loss with all patterns replaced": rises[RUNGS[TOP_RUNG]],
        "With all whole heads replaced": rises[WHOLE_HEADS],
    }


@on_device
def judge(file: Path) -> dict[str, float]:
    params = parse_section(read_yaml(), "describe", DescribeParams)
    factors = Factors.load()
    model = Model.sharing(factors)
    split = split_corpus(model, Corpus.load(), params)
    stories = story_windows(file, model.vocabulary, length=split.fitted.shape[1])
    description, tables = analyse(model, factors, split._replace(held_out=stories), params)
    if description is None:
        raise QkovError("No head is described, so there is nothing to judge.")
    return _figures(tables)


def main(file: Path) -> None:
    with plain_errors():
        for name, value in judge(file).items():
            print(f"{name}: {value:.3g}")


if __name__ == "__main__":
    typer.run(main)
