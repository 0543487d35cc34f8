"""Downloads from the Hugging Face hub, with a message for each way that they fail."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import HfApi, constants, errors, hf_hub_download

from qkov.core.errors import QkovError

Chooser = Callable[[list[str], Callable[[str], Path]], list[str]]


@dataclass(frozen=True)
class Snapshot:
    commit: str
    files: dict[str, Path]


class Unreachable(QkovError):
    pass


def _cache_of(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE) / f"models--{repo.replace('/', '--')}"


@contextmanager
def _explained(repo: str, revision: str, key: str) -> Iterator[None]:
    advice = "Give a hub id such as gpt2, a TransformerLens alias, or a folder that exists."
    try:
        yield
    except errors.GatedRepoError:
        raise QkovError(
            f"{key}: {repo} is gated. Accept its terms on the hub, then run `hf auth login`."
        ) from None
    except errors.RevisionNotFoundError:
        raise QkovError(
            f"params.yaml: model.revision: {repo} has no revision {revision!r}. "
            "Give a branch, a tag or a commit, such as main."
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise QkovError(f"{key}: {repo} is no folder, and no model on the hub. {advice}") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status >= 500 or status == 429:
            raise Unreachable(f"the hub answered HTTP {status}") from None
        raise QkovError(
            f"{key}: {repo} is no folder, and the hub refused it at revision {revision} "
            f"(HTTP {status}). Check the spelling, and that you have access. {advice}"
        ) from None
    except QkovError:
        raise
    except Exception as error:  # the hub's HTTP client, and so its errors, differ by version
        if isinstance(error, OSError) and error.filename:
            raise
        raise Unreachable(type(error).__name__) from None


def _from_hub(repo: str, revision: str, choose: Chooser) -> Snapshot:
    info = HfApi().model_info(repo, revision=revision, timeout=30)
    commit = str(info.sha)

    def get(name: str) -> Path:
        return Path(hf_hub_download(repo, name, revision=commit))

    names = choose([file.rfilename for file in info.siblings or ()], get)
    snapshot = Snapshot(commit, {name: get(name) for name in names})
    if revision != commit and ".." not in revision and not os.path.isabs(revision):
        # A download by commit leaves no note of the branch, which an offline run needs.
        reference = _cache_of(repo) / "refs" / revision
        reference.parent.mkdir(parents=True, exist_ok=True)
        reference.write_text(commit)
    return snapshot


def cached_snapshot(repo: str, revision: str) -> Path:
    """Where an earlier download of this revision would be. The folder is named for its commit."""
    reference = _cache_of(repo) / "refs" / revision
    commit = reference.read_text().strip() if reference.is_file() else revision
    return _cache_of(repo) / "snapshots" / commit


def _from_cache(repo: str, revision: str, choose: Chooser) -> Snapshot | None:
    folder = cached_snapshot(repo, revision)
    try:
        names = choose([file.name for file in folder.iterdir()], folder.joinpath)
    except (QkovError, OSError):
        return None
    files = {name: folder / name for name in names}
    return Snapshot(folder.name, files) if all(file.is_file() for file in files.values()) else None


def download(repo: str, revision: str, choose: Chooser, key: str) -> Snapshot:
    """The files that `choose` picks, all from one commit. Offline, an earlier download serves."""
    try:
        with _explained(repo, revision, key):
            return _from_hub(repo, revision, choose)
    except Unreachable as reason:
        if snapshot := _from_cache(repo, revision, choose):
            print(f"The hub cannot be reached, so {repo} is the copy at {snapshot.commit[:12]}.")
            return snapshot
        raise QkovError(
            f"{key}: the hub cannot be reached, or the download was cut off ({reason}), and there "
            f"is no whole copy of {repo} here. Check the network and run again, or give a folder."
        ) from None
