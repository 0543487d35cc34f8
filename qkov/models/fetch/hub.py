"""Downloads from the Hugging Face hub, with a message for each way that they fail."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import HfApi, constants, errors, get_token, hf_hub_download

from qkov.runtime.errors import QkovError

Chooser = Callable[[list[str], Callable[[str], Path]], list[str]]
NAMES = "Give a hub id such as gpt2, a TransformerLens alias, or a folder that exists."


@dataclass(frozen=True)
class Snapshot:
    commit: str
    files: dict[str, Path]


class Unavailable(NamedTuple):
    cause: str
    fix: str


def _unreachable(reason: str) -> Unavailable:
    cause = f"the hub cannot be reached, or the download was cut off ({reason})"
    return Unavailable(cause, "Check the network and run again, or give a folder.")


def _refused(error: errors.HfHubHTTPError, repo: str) -> Unavailable:
    status = error.response.status_code
    said = f"{error.response.headers.get('X-Error-Message', '')} {error.server_message}".lower()
    if status >= 500 or status == 429:
        return _unreachable(f"the hub answered HTTP {status}")
    if isinstance(error, errors.GatedRepoError):
        fix = "Accept its terms on the hub, then run `hf auth login`."
        return Unavailable(f"{repo} is gated", fix)
    if status == 401 and get_token() and ("credentials" in said or "token" in said):
        fix = "Renew or unset HF_TOKEN, or run `hf auth login`."
        return Unavailable("the hub does not accept your token, which may have expired", fix)
    if isinstance(error, errors.RepositoryNotFoundError):
        return Unavailable(f"{repo} is no folder, and no model on the hub", NAMES)
    fix = "Your account, a mirror or a proxy does not allow it. Get access, or give a folder."
    return Unavailable(f"the hub refused {repo} (HTTP {status})", fix)


def _failed(error: BaseException, repo: str) -> Unavailable:
    """The hub's client wraps the real cause in errors of its own, which differ by version."""
    cache = constants.HF_HUB_CACHE
    if isinstance(error, errors.HfHubHTTPError):
        return _refused(error, repo)
    if "no space left" in str(error).lower() or "quota exceeded" in str(error).lower():
        return Unavailable(f"the disk of {cache} is full", "Free some space, or set HF_HOME.")
    if isinstance(error, PermissionError) or getattr(error, "errno", None) == errno.EROFS:
        return Unavailable(f"{cache} cannot be written to", "Set HF_HOME to a folder that can.")
    return _failed(error.__cause__, repo) if error.__cause__ else _unreachable(type(error).__name__)


def _cache_of(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE) / f"models--{repo.replace('/', '--')}"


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
        with suppress(OSError):  # a shared cache may be read-only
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
    """The files that `choose` picks, all from one commit. If that fails, an earlier copy serves."""
    try:
        return _from_hub(repo, revision, choose)
    except errors.RevisionNotFoundError:
        raise QkovError(
            f"params.yaml: model.revision: {repo} has no revision {revision!r}. "
            "Give a branch, a tag or a commit, such as main."
        ) from None
    except errors.HFValidationError:
        raise QkovError(f"{key}: {repo} is no folder, and no model on the hub. {NAMES}") from None
    except QkovError:
        raise
    except Exception as error:
        problem = _failed(error, repo)
    if snapshot := _from_cache(repo, revision, choose):
        print(f"{repo} is the copy at {snapshot.commit[:12]}, since {problem.cause}.")
        return snapshot
    raise QkovError(f"{key}: {problem.cause}. {problem.fix}")


def peek_config(repo: str, revision: str) -> Path | None:
    """config.json alone, if the hub gives it at once. `download` is the one to say why not."""
    try:
        HfApi().model_info(repo, revision=revision, timeout=5)
        return Path(hf_hub_download(repo, "config.json", revision=revision))
    except Exception:
        return None
