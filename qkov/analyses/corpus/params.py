from pathlib import Path
from typing import Annotated

from pydantic import Field, StrictInt

from qkov.inputs.documents import check_corpus_size, corpus_size
from qkov.inputs.text import text_files
from qkov.params.values import Auto, Section, Text
from qkov.runtime.errors import QkovError

KEY = "params.yaml: corpus.path"
HELD_OUT = "held-out"  # a folder in the corpus, whose documents only test what the others fit


class CorpusParams(Section):
    path: Text
    column: Text | None
    run_tokens: Annotated[StrictInt, Field(ge=16, le=1_000_000)] | Auto
    window: Annotated[StrictInt, Field(ge=8, le=1024)]

    def files(self) -> list[Path]:
        files = text_files(Path(self.path), KEY)
        check_corpus_size(sum(file.stat().st_size for file in files), KEY)
        return files

    def held_out_files(self) -> list[Path]:
        return [file for file in self.files() if file.is_relative_to(Path(self.path, HELD_OUT))]

    def fitted_files(self) -> list[Path]:
        held_out = set(self.held_out_files())
        files = [file for file in self.files() if file not in held_out]
        if not files:
            raise QkovError(f"{KEY}: all its text is in {HELD_OUT}/. Put most of it beside that.")
        return files

    def size(self) -> int:
        return corpus_size(self.fitted_files() + self.held_out_files(), self.column, KEY)
