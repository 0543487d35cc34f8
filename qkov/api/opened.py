"""A project's model as it was when it was opened, whatever becomes of its files afterwards.

Everything that a later call may need is mapped at once. That reads nothing, and a mapping outlives
its file's name. It does not outlive a write into the file itself, which is therefore an error.
"""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from weakref import WeakSet

from qkov.catalogue import folder_of
from qkov.circuits.architecture import FACTORS
from qkov.circuits.arrays import Array
from qkov.circuits.factors import Factors
from qkov.circuits.mlp_files import MlpFiles
from qkov.measures.corpus import MEANS
from qkov.measures.description import DESCRIPTION, Description, load_description, required
from qkov.runtime.errors import QkovError
from qkov.store import migration
from qkov.store.digest import quick_digest, unchanged
from qkov.store.parquet import DATA, read_origin
from qkov.store.record import RECORD, read_records
from qkov.store.stored import read_stored
from qkov.store.tensors import load_tensors

MODEL = DATA / "model"
REOPEN = "Open the project again."
# Those whose MLPs only transformers can run, which reads them from their folder on first use.
NEED_THEIR_FOLDER: "WeakSet[Opened]" = WeakSet()


class Opened:
    def __init__(self, project: Path) -> None:
        self.project = project.resolve()
        self._mapped: dict[Path, os.stat_result] = {}
        self._description: Description | None = None
        self._means: dict[str, Array] = {}

        with unchanged(self._factor_files, f"The files in {project / FACTORS}"):
            self.factors = Factors.load(project / FACTORS, numpy=True)
            self._digests = self._factor_digests()
            self._watch(FACTORS / "weights.safetensors")
            self._watch(FACTORS / "factors.safetensors")
            # What cannot be had now is tried again by the call that needs it, which says why not.
            with suppress(QkovError, OSError):
                self.description("")
            with suppress(QkovError, OSError):
                _ = self.mlp_files
            with suppress(QkovError, OSError):
                self.means()

        self.has_modules = any(layer.mlp == "module" for layer in self.factors.arch.layers)
        if self.has_modules:
            NEED_THEIR_FOLDER.add(self)

    def _factor_files(self) -> list[Path]:
        return sorted((self.project / FACTORS).glob("[!.]*.*"))

    def _factor_digests(self) -> dict[str, str]:
        """By path, as a record has them."""
        return {
            (FACTORS / file.name).as_posix(): quick_digest(file) for file in self._factor_files()
        }

    def _watch(self, path: Path) -> None:
        self._mapped[self.project / path] = (self.project / path).stat()

    def require_intact(self) -> None:
        """DVC and qkov put a new file in an old one's place, but `cp` writes into it."""
        for path, before in self._mapped.items():
            with suppress(OSError):  # it is gone, which does no harm
                now = path.stat()
                is_written = (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns)
                if is_written and os.path.samestat(now, before):
                    raise QkovError(f"{path} was overwritten while it was open. {REOPEN}")

    def require_same_factors(self) -> None:
        """Before more is read from the project's folder."""
        if self._factor_digests() != self._digests:
            raise QkovError(
                f"{self.project / FACTORS} no longer holds the factors that were opened. {REOPEN}"
            )

    def require_same_model(self) -> None:
        """Before the published files are read."""
        if read_stored(self.project / MODEL / "source.json") != self.factors.arch.source:
            raise QkovError(
                f"{self.project / MODEL} holds another model than the factors that were opened. "
                "Run `dvc repro factor`, and open the project again."
            )

    def _is_from_other_factors(self, folder: Path) -> bool:
        for record in read_records([folder / RECORD]):
            shared = record.inputs.keys() & self._digests.keys()
            return any(record.inputs[path] != self._digests[path] for path in shared)
        origins = map(read_origin, folder.glob("*.parquet"))
        model = self.factors.arch.source
        return migration.is_from_other_factors(origins, model, self.factors.params)

    def require_own_results(self, stage: str) -> None:
        """Before a stage's outputs are used together with the factors."""
        folder = folder_of(stage)
        if self._is_from_other_factors(self.project / folder):
            self.require_same_factors()  # or running the stage would not help
            raise QkovError(
                f"{folder} was made from other factors than those in {FACTORS}. "
                f"Run `dvc repro {stage}`."
            )

    def description(self, needed_by: str) -> Description:
        if self._description is None:
            self.require_own_results("describe")
            stored = load_description(self.project / DESCRIPTION, numpy=True)
            self._description = required(stored, needed_by)
            self._watch(DESCRIPTION)
        return self._description

    def means(self) -> dict[str, Array]:
        """Empty if the corpus stage has stored none."""
        if not self._means and (self.project / MEANS).is_file():
            self.require_own_results("corpus")
            self._means = load_tensors(self.project / MEANS, numpy=True)
            self._watch(MEANS)
        return self._means

    @cached_property
    def mlp_files(self) -> MlpFiles:
        if not self.factors.arch.attention_only:
            self.require_same_factors()
        files = MlpFiles.open(self.project / FACTORS, self.factors.arch)
        for file in filter(None, (files.own, *files.mapped.values())):
            self._watch(file.path)
        return files
