"""qkov init"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qkov.runtime.errors import QkovError


def _seen_from_workspace(model: str) -> str:
    """A folder's path becomes absolute, unless the workspace gets its own copy of that model."""
    is_copied = model.startswith("models/tiny-")
    if Path(model).is_dir() and not is_copied:
        return str(Path(model).resolve())
    return model


def init(
    folder: Annotated[Path, Argument(help="Where the project goes.")] = Path(),
    model: Annotated[str | None, Option(help="Its model.name.")] = None,
    upgrade: Annotated[
        bool, Option("--upgrade", help="Refresh a workspace's code, and add new parameters.")
    ] = False,
) -> None:
    """Make a DVC project that is ready to run. It never overwrites your files."""
    from qkov.commands.workspace import install

    if upgrade and model is not None:
        raise QkovError("--upgrade keeps your parameters. Set model.name in params.yaml instead.")
    if upgrade:
        install.upgrade(folder)
        print("The code is up to date. Run `dvc repro` to bring the results up to date too.")
    else:
        install.create(folder, _seen_from_workspace(model) if model else model)
        print(f"Ready. In {folder}, run `dvc repro` and read reports/report.md.")
