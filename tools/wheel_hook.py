"""Bundle into the wheel what `qkov init` copies, so that the repository has each file once."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleTemplate(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        shipped = runpy.run_path(str(Path(self.root, "qkov/shipped.py")))
        entries = shipped["MANAGED"] + shipped["STARTERS"] + shipped["LINE_FILES"]
        for name, path in shipped["files_of"](entries).items():
            if not name.startswith("qkov/"):
                build_data["force_include"][str(path)] = f"qkov/_template/{name}"

        self.scratch = tempfile.TemporaryDirectory()  # removed once the build is over
        stamp = Path(self.scratch.name, "stamp")
        stamp.write_text(f"{shipped['commit_time']()}\n")
        build_data["force_include"][str(stamp)] = f"qkov/_template/{shipped['COMMIT_TIME']}"
