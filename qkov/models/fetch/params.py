"""The section `model` of params.yaml."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from qkov.models.fetch.layout import ADAPTER_CONFIG, files_in, model_files
from qkov.params.values import Section, Text
from qkov.runtime.errors import QkovError
from qkov.store.digest import checksum, digest_of
from qkov.store.stored import read_json


class ModelParams(Section):
    name: Text
    revision: Text = "main"

    def recorded(self, project: Path = Path()) -> dict[str, str]:
        """As results give them, which hold no absolute path."""
        folder = Path(self.name).expanduser()
        if folder.is_absolute():
            return {"name": folder.name}
        if (project / folder).is_dir():
            return {"name": folder.as_posix()}
        return {"name": self.name, "revision": self.revision}

    def differs_from_copy(self, project: Path) -> bool:
        """Whether a folder has other bytes than were fetched. DVC goes by sizes and dates."""
        folder = project / Path(self.name).expanduser()
        if (folder / ADAPTER_CONFIG).is_file():  # whose copy is merged, and so is no guide
            with suppress(QkovError, OSError):
                files = files_in(folder, partial(model_files, self.name))
                fetched = read_json(project / "data/model/source.json").get("sha256")
                return bool(digest_of(files.values()) != fetched)
            return False
        copies = [
            copy
            for copy in (project / "data/model").glob("[!.]*")
            if copy.name not in ("source.json", "record.json") and (folder / copy.name).is_file()
        ]
        return checksum(copies) != checksum(folder / copy.name for copy in copies)
