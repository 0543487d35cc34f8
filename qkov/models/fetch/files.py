"""From a model's name to its files, and a record of exactly which files they are."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from qkov.models.fetch.layout import (
    ADAPTER_CONFIG,
    files_in,
    model_files,
    resolve_alias,
    tokenizer_files,
)
from qkov.models.fetch.params import ModelParams
from qkov.runtime.errors import QkovError
from qkov.store.atomic import replacing, write_json
from qkov.store.digest import digest_of
from qkov.store.stored import read_json

KEY = "params.yaml: model.name"
WATCHED = Path("models")  # the fetch stage depends on it
LINKS = WATCHED / ".links-safe-to-delete"
LFS_POINTER = b"version https://git-lfs"


def local_folder(name: str) -> Path | None:
    """The folder of this name, or None for a hub id. A name that can only be a path must exist."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    if name.startswith(("models/", ".", "/", "~")):
        known = [file.parent.as_posix() for file in WATCHED.glob("*/config.json")]
        close = get_close_matches(name, known, n=1)
        hint = f"Did you mean {close[0]}? " if close else ""
        raise QkovError(
            f"{KEY}: there is no folder {name}. {hint}A queued or temporary experiment has only "
            "the files that are in git."
        )
    return None


def _note_newer_weights(files: dict[str, Path]) -> None:
    if chosen := files.get("model.safetensors"):
        other = chosen.with_name("pytorch_model.bin")
        if other.exists() and other.stat().st_mtime > chosen.stat().st_mtime:
            print(f"{chosen} is read, though {other.name} is newer. Remove one.", file=sys.stderr)


def _refuse_lfs_pointer(path: Path) -> None:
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
        place = path.parent.resolve() / path.name  # the file may itself be a link, into a cache
        if place.is_relative_to(WATCHED.resolve()):
            continue
        LINKS.mkdir(parents=True, exist_ok=True)
        try:
            (LINKS / name).symlink_to(path.absolute())
        except OSError:
            raise QkovError(
                f"{KEY}: {path.parent} cannot be linked from {LINKS}, so changes to it would "
                f"go unnoticed. Move the folder into {WATCHED}/."
            ) from None


def _tokenizer_name(files: dict[str, Path]) -> str:
    """The tokenizer that the config names. Empty if these files hold one."""
    if tokenizer_files(list(files)) or ADAPTER_CONFIG in files:
        return ""
    return str(read_json(files["config.json"])["tokenizer_name"])


def _named_tokenizer_files(tokenizer: str, names: list[str], _get: object) -> list[str]:
    if chosen := tokenizer_files(names):
        return chosen
    raise QkovError(f"{KEY}: its tokenizer_name, {tokenizer}, has no tokenizer.json.")


def _own_local_files(name: str) -> dict[str, Path]:
    folder = local_folder(name)
    if folder is None:
        return {}
    files = files_in(folder, partial(model_files, name))
    if (tokenizer := _tokenizer_name(files)) and (folder / tokenizer).is_dir():
        files |= files_in(folder / tokenizer, partial(_named_tokenizer_files, tokenizer))
    return files


@contextmanager
def _base_model(name: str, files: dict[str, Path]) -> Iterator[tuple[str, str]]:
    """The name and revision of an adapter's base model. Errors say where that name is from."""
    config = read_json(files[ADAPTER_CONFIG])
    base = str(config["base_model_name_or_path"])
    try:
        yield base, str(config.get("revision") or "main")
    except QkovError as error:
        raise QkovError(
            f"{error} {base} is the base_model_name_or_path in {name}/{ADAPTER_CONFIG}."
        ) from None


def local_files(name: str) -> list[Path]:
    """The files that `fetch` reads from the user's folders, and so no log beside them."""
    files = _own_local_files(name)
    if ADAPTER_CONFIG not in files:
        return list(files.values())
    with _base_model(name, files) as (base, _):
        return [*files.values(), *_own_local_files(base).values()]


def hub_has_moved_on(source: dict[str, str]) -> bool:
    """Whether `fetch` would now download another commit than this source.json names."""
    downloads = [
        (source.get("repository"), source.get("revision", "main"), source.get("commit", "")),
        (source.get("tokenizer"), "main", source.get("tokenizer_commit", "")),
        (
            source.get("base_repository"),
            source.get("base_revision", "main"),
            source.get("base_commit", ""),
        ),
    ]
    for repo, revision, commit in downloads:
        if repo and revision != commit:
            from qkov.models.fetch import hub

            if hub.has_moved(repo, revision, commit):
                return True
    return False


class Found(NamedTuple):
    files: dict[str, Path]
    source: dict[str, str]  # as source.json has it
    local: dict[str, Path]  # those of the files that came from a folder


def _find(name: str, revision: str) -> Found:
    local = _own_local_files(name)
    source = ModelParams(name=name, revision=revision).recorded()
    if local:
        files = dict(local)
        source["sha256"] = digest_of(local.values())
    else:
        from qkov.models.fetch import hub  # whose client is half of this stage's imports

        repo = resolve_alias(name)
        commit, files = hub.download(repo, revision, partial(model_files, name), KEY)
        source |= {"repository": repo, "commit": commit}
    if tokenizer := _tokenizer_name(files):
        from qkov.models.fetch import hub

        choose = partial(_named_tokenizer_files, tokenizer)
        snapshot = hub.download(tokenizer, "main", choose, f"{KEY}: its tokenizer")
        files |= snapshot.files
        source |= {"tokenizer": tokenizer, "tokenizer_commit": snapshot.commit}

    _note_newer_weights(local)
    for path in files.values():
        _refuse_lfs_pointer(path)
    return Found(files, source, local)


def _with_base(name: str, adapter: Found, scratch: Path) -> Found:
    """The adapter merged into its base model, whose source is recorded as base_name and so on."""
    with _base_model(name, adapter.files) as (base_name, revision):
        base = _find(base_name, revision)
        if ADAPTER_CONFIG in base.files:
            raise QkovError(f"{KEY}: its base model is an adapter too. Merge that one first.")
    from qkov.models.fetch.adapter import write_merged  # which imports torch

    folders = (base.files["config.json"].parent, adapter.files[ADAPTER_CONFIG].parent)
    write_merged(*folders, scratch, f"{KEY}: {name}")
    return Found(
        files_in(scratch, partial(model_files, name)),
        adapter.source | {f"base_{key}": value for key, value in base.source.items()},
        adapter.local | {f"base_{key}": file for key, file in base.local.items()},
    )


def fetch(name: str, revision: str, out: Path) -> dict[str, Path]:
    """Copy the model to `out`, with source.json. Returns the files that came from a folder."""
    found = _find(name, revision)
    with ExitStack() as stack:
        if ADAPTER_CONFIG in found.files:
            out.parent.mkdir(parents=True, exist_ok=True)
            scratch = stack.enter_context(TemporaryDirectory(prefix=".merging-", dir=out.parent))
            found = _with_base(name, found, Path(scratch))
        for file_name, path in found.files.items():
            with replacing(out / file_name) as copy:
                shutil.copyfile(path, copy)
    write_json(out / "source.json", found.source)
    return found.local
