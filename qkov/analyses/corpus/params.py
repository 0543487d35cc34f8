from pathlib import Path
from typing import Annotated

from pydantic import Field, StrictInt

from qkov.inputs.documents import check_corpus_size, corpus_size
from qkov.inputs.text import text_files
from qkov.params.values import Auto, Section, Text

KEY = "params.yaml: corpus.path"


class CorpusParams(Section):
    path: Text
    column: Text | None
    run_tokens: Annotated[StrictInt, Field(ge=16, le=1_000_000)] | Auto
    window: Annotated[StrictInt, Field(ge=8, le=1024)]

    def files(self) -> list[Path]:
        files = text_files(Path(self.path), KEY)
        check_corpus_size(sum(file.stat().st_size for file in files), KEY)
        return files

    def size(self) -> int:
        return corpus_size(self.files(), self.column, KEY)
