"""From a model's name to its files, and a record of exactly which files they are."""

import shutil
from functools import partial
from pathlib import Path

from qkov.core.atomic import replacing, write_json
from qkov.core.digest import digest_of
from qkov.core.errors import QkovError
from qkov.models.fetch import hub
from qkov.models.fetch.layout import model_files, read_json, resolve_alias, tokenizer_files

KEY = "params.yaml: model.name"
WATCHED = Path("models")
LINKS = WATCHED / ".links-safe-to-delete"


def _from_folder(folder: Path, choose: hub.Chooser) -> dict[str, Path]:
    names = choose([file.name for file in folder.iterdir()], folder.joinpath)
    return {name: folder / name for name in names}


def watch(files: dict[str, Path]) -> None:
    """Make DVC notice when a local model's files are overwritten.

    A stage cannot depend on a path that may be a hub id instead. So fetch depends on models/,
    and files from other folders are linked there.
    """
    shutil.rmtree(LINKS, ignore_errors=True)
    for name, path in files.items():
        if not (path.parent.resolve() / path.name).is_relative_to(WATCHED.resolve()):
            LINKS.mkdir(parents=True, exist_ok=True)
            try:
                (LINKS / name).symlink_to(path.absolute())
            except OSError:
                raise QkovError(
                    f"{KEY}: {path.parent} cannot be linked from {LINKS}, so changes to it would "
                    f"go unnoticed. Move the folder into {WATCHED}/."
                ) from None


def fetch(name: str, revision: str, out: Path) -> dict[str, Path]:
    """Copy the model to `out`, with source.json. Returns the files that came from a folder."""
    folder = Path(name).expanduser()
    choose = partial(model_files, name)
    local: dict[str, Path] = {}
    if folder.is_dir():
        local = _from_folder(folder, choose)
        files = dict(local)
        shown = folder.name if folder.is_absolute() else folder.as_posix()
        source = {"name": shown, "sha256": digest_of(files.values())}
    else:
        repo = resolve_alias(name)
        snapshot = hub.download(repo, revision, choose, KEY)
        files = snapshot.files
        source = {"name": name, "repository": repo, "commit": snapshot.commit}

    if not tokenizer_files(list(files)):
        other = str(read_json(files["config.json"])["tokenizer_name"])

        def choose_tokenizer(names: list[str], _: object) -> list[str]:
            if found := tokenizer_files(names):
                return found
            raise QkovError(f"{KEY}: its tokenizer_name, {other}, has no tokenizer.json.")

        if local and (folder / other).is_dir():
            local |= _from_folder(folder / other, choose_tokenizer)
            files = local
            source["sha256"] = digest_of(files.values())
        else:
            snapshot = hub.download(other, "main", choose_tokenizer, f"{KEY}: its tokenizer")
            files |= snapshot.files
            source |= {"tokenizer": other, "tokenizer_commit": snapshot.commit}

    for file_name, path in files.items():
        with replacing(out / file_name) as copy:
            shutil.copyfile(path, copy)
    write_json(out / "source.json", source)
    return local
