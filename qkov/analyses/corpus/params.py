from pathlib import Path
from typing import Annotated, Literal

from qkov.inputs.documents import check_corpus_size, corpus_size
from qkov.inputs.text import text_files
from qkov.params.values import Section, Text, auto_or, whole

KEY = "params.yaml: corpus.path"


class CorpusParams(Section):
    path: Text  # no default: dvc.yaml reads it too
    column: Text | None = None
    run_tokens: Annotated[Literal["auto"] | int, auto_or(whole(16, 1_000_000))] = "auto"
    window: Annotated[int, whole(8, 1024)] = 256

    def files(self) -> list[Path]:
        files = text_files(Path(self.path), KEY)
        check_corpus_size(sum(file.stat().st_size for file in files), KEY)
        return files

    def size(self) -> int:
        return corpus_size(self.files(), self.column, KEY)
