"""From a model's name to its files, and a record of exactly which files they are."""

import shutil
import sys
from difflib import get_close_matches
from functools import partial
from pathlib import Path

from qkov.models.fetch import hub
from qkov.models.fetch.layout import model_files, read_json, resolve_alias, tokenizer_files
from qkov.models.fetch.params import ModelParams
from qkov.runtime.errors import QkovError
from qkov.store.atomic import replacing, write_json
from qkov.store.digest import digest_of

KEY = "params.yaml: model.name"
WATCHED = Path("models")
LINKS = WATCHED / ".links-safe-to-delete"
LFS_POINTER = b"version https://git-lfs"


def local_folder(name: str) -> Path | None:
    """None for a hub id. A name that can only be a path must exist."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if name.startswith(("models/", ".", "/", "~")):
        known = [file.parent.as_posix() for file in WATCHED.glob("*/config.json")]
        hint = f"Did you mean {close[0]}? " if (close := get_close_matches(name, known, 1)) else ""
        raise QkovError(
            f"{KEY}: there is no folder {name}. {hint}A queued or temporary experiment has only "
            "the files that are in git."
        )
    return None


def _from_folder(folder: Path, choose: hub.Chooser) -> dict[str, Path]:
    names = choose([file.name for file in folder.iterdir()], folder.joinpath)
    read, other = folder / "model.safetensors", folder / "pytorch_model.bin"
    if read.name in names and other.exists() and other.stat().st_mtime > read.stat().st_mtime:
        print(f"{read} is read, though {other.name} is newer. Remove one.", file=sys.stderr)
    return {name: folder / name for name in names}


def _check_real(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise QkovError(
                f"{KEY}: {path} is a Git LFS pointer, and not the file itself. Run `git lfs pull` "
                "in that folder."
            )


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
    folder = local_folder(name)
    source = ModelParams(name=name, revision=revision).recorded()
    choose = partial(model_files, name)
    local: dict[str, Path] = {}
    if folder:
        local = _from_folder(folder, choose)
        files = dict(local)
        source["sha256"] = digest_of(files.values())
    else:
        repo = resolve_alias(name)
        snapshot = hub.download(repo, revision, choose, KEY)
        files = snapshot.files
        source |= {"repository": repo, "commit": snapshot.commit}

    if not tokenizer_files(list(files)):
        other = str(read_json(files["config.json"])["tokenizer_name"])

        def choose_tokenizer(names: list[str], _: object) -> list[str]:
            if found := tokenizer_files(names):
                return found
            raise QkovError(f"{KEY}: its tokenizer_name, {other}, has no tokenizer.json.")

        if folder and (folder / other).is_dir():
            local |= _from_folder(folder / other, choose_tokenizer)
            files = local
            source["sha256"] = digest_of(files.values())
        else:
            snapshot = hub.download(other, "main", choose_tokenizer, f"{KEY}: its tokenizer")
            files |= snapshot.files
            source |= {"tokenizer": other, "tokenizer_commit": snapshot.commit}

    for path in files.values():
        _check_real(path)
    for file_name, path in files.items():
        with replacing(out / file_name) as copy:
            shutil.copyfile(path, copy)
    write_json(out / "source.json", source)
    return local
