"""The shipped IOI task, as token ids for a peer and as text for qkov's public calls."""

from pathlib import Path

from qkov.circuits.architecture import FACTORS, Architecture
from qkov.circuits.vocabulary import Vocabulary
from qkov.inputs.task_files import read_task
from qkov.inputs.tasks import Row, encode_task

TASK = Path("data/tasks/ioi.yaml")
Cells = list[str]  # text, contrast, answer and versus


def ioi_rows() -> list[Row]:
    rows, _ = encode_task(
        read_task("ioi", TASK), Vocabulary.load(FACTORS), Architecture.load().context
    )
    return rows


def as_cells(rows: list[Row]) -> list[Cells]:
    decode = Vocabulary.load(FACTORS).tokenizer.decode
    return [
        [decode(ids) for ids in (row.text, row.contrast, row.answer, row.versus)] for row in rows
    ]
