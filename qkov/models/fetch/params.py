"""The section `model` of params.yaml."""

from pathlib import Path

from qkov.params.values import Section, Text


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
