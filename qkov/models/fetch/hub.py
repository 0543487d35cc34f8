"""Downloads from the Hugging Face hub, with a message for each way that they fail."""

import errno
import hashlib
import os
import re
import sys
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import HfApi, constants, errors, get_token, hf_hub_download
from huggingface_hub.utils import parse_ratelimit_headers

from qkov.models.fetch.layout import LAST_FILE, Chooser, files_in, tokenizer_files
from qkov.runtime.errors import QkovError

NAME_ADVICE = "Give a hub id such as gpt2, a TransformerLens alias, or a folder that exists."
LOG_IN = "run `hf auth login` or set HF_TOKEN"
PATIENT_SECONDS = 30
BRIEF_SECONDS = 5
SHORT_COMMIT = 12  # digits


class Snapshot(NamedTuple):
    """Files of one commit, in the hub's cache."""

    commit: str
    files: dict[str, Path]


class Unavailable(NamedTuple):
    """Why a download failed. The fix is shown only if no earlier copy can serve."""

    cause: str
    fix: str


def _unreachable(reason: str) -> Unavailable:
    cause = f"the hub cannot be reached, or the download was cut off ({reason})"
    return Unavailable(cause, "Check the network and run again, or give a folder.")


def _rate_limited(error: errors.HfHubHTTPError) -> Unavailable:
    headers = error.response.headers
    limit = parse_ratelimit_headers(headers)
    cause = "the hub's limit on requests is used up (HTTP 429)"
    if limit and limit.limit and limit.window_seconds:
        cause += f": it allows {limit.limit:,} in {limit.window_seconds} seconds"
    seconds = str(limit.reset_in_seconds) if limit else headers.get("Retry-After", "")
    wait = f"{seconds} seconds" if seconds.isdigit() else "a few minutes"
    higher = "" if get_token() else f" For a higher limit, {LOG_IN}."
    return Unavailable(cause, f"Wait {wait}, and run again.{higher}")


def _refused(error: errors.HfHubHTTPError, repo: str) -> Unavailable:
    status = error.response.status_code
    said = f"{error.response.headers.get('X-Error-Message', '')} {error.server_message}".lower()
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return _rate_limited(error)
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return _unreachable(f"the hub answered HTTP {status}")
    if isinstance(error, errors.GatedRepoError):
        fix = "Accept its terms on the hub, then run `hf auth login`."
        return Unavailable(f"{repo} is gated", fix)
    blames_token = "credentials" in said or "token" in said  # a wrong name has this status too
    if status == HTTPStatus.UNAUTHORIZED and get_token() and blames_token:
        fix = "Renew or unset HF_TOKEN, or run `hf auth login`."
        return Unavailable("the hub does not accept your token, which may have expired", fix)
    if isinstance(error, errors.RepositoryNotFoundError):  # as the hub also says of a private one
        fix = f"{NAME_ADVICE} If it is private, {LOG_IN}, with an account that may read it."
        return Unavailable(f"{repo} is no folder, and no model on the hub that you can see", fix)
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
    if error.__cause__:
        return _failed(error.__cause__, repo)
    return _unreachable(type(error).__name__)


def _cache_of(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE) / f"models--{repo.replace('/', '--')}"


def _note(file: Path, text: str = "") -> None:
    with suppress(OSError):  # a shared cache may be read-only
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)


def _absence_note(repo: str, commit: str) -> Path:
    """Where the hub's client, too, notes that a commit has no such file."""
    return _cache_of(repo) / ".no_exist" / commit / LAST_FILE


def _note_commit(repo: str, revision: str, commit: str) -> None:
    """A download by commit leaves no note of its branch or tag, which an offline run needs."""
    if ".." in revision or os.path.isabs(revision):  # it would lead out of the cache
        return
    _note(_cache_of(repo) / "refs" / revision, commit)


def _is_damaged(file: Path) -> bool:
    """The hub's cache links to a file under its hash: git's, or SHA-256 for a large one."""
    name = file.readlink().name if file.is_symlink() else ""
    if re.fullmatch("[0-9a-f]{64}", name):
        start = hashlib.sha256()
    elif re.fullmatch("[0-9a-f]{40}", name):
        start = hashlib.sha1(b"blob %d\0" % file.stat().st_size)
    else:
        return False
    with file.open("rb") as content:
        return hashlib.file_digest(content, lambda: start).hexdigest() != name


def _from_hub(repo: str, revision: str, choose: Chooser) -> Snapshot:
    info = HfApi().model_info(repo, revision=revision, timeout=PATIENT_SECONDS)
    commit = str(info.sha)

    def get(name: str) -> Path:
        file = Path(hf_hub_download(repo, name, revision=commit))
        if _is_damaged(file):
            hf_hub_download(repo, name, revision=commit, force_download=True)
        return file

    on_hub = [file.rfilename for file in info.siblings or ()]
    snapshot = Snapshot(commit, {name: get(name) for name in choose(on_hub, get)})
    if LAST_FILE not in on_hub:
        _note(_absence_note(repo, commit))
    if revision != commit:
        _note_commit(repo, revision, commit)
    return snapshot


def cached_snapshot(repo: str, revision: str) -> Path:
    """Where an earlier download of this revision would be. The folder is named for its commit."""
    reference = _cache_of(repo) / "refs" / revision
    commit = reference.read_text().strip() if reference.is_file() else revision
    return _cache_of(repo) / "snapshots" / commit


def _from_cache(repo: str, revision: str, choose: Chooser) -> Snapshot | None:
    folder = cached_snapshot(repo, revision)
    try:
        files = files_in(folder, choose)
    except (QkovError, OSError):
        return None
    needed = list(files.values())
    # A tokenizer loads without its settings, but then it may lose its BOS.
    if tokenizer_files(list(files)) and not _absence_note(repo, folder.name).exists():
        needed.append(folder / LAST_FILE)
    is_whole = all(file.is_file() and not _is_damaged(file) for file in needed)
    return Snapshot(commit=folder.name, files=files) if is_whole else None


def _note_earlier_copy(repo: str, commit: str, problem: Unavailable) -> None:
    print(f"{repo} is the copy at {commit[:SHORT_COMMIT]}, since {problem.cause}.", file=sys.stderr)


def has_moved(repo: str, revision: str, commit: str) -> bool:
    """Whether a branch or tag has left this commit. If the hub does not say, a note does."""
    try:
        return HfApi().model_info(repo, revision=revision, timeout=BRIEF_SECONDS).sha != commit
    except errors.RevisionNotFoundError:
        return True
    except Exception as error:
        _note_earlier_copy(repo, commit, _failed(error, repo))
        return False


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
        raise QkovError(
            f"{key}: {repo} is no folder, and no model on the hub. {NAME_ADVICE}"
        ) from None
    except QkovError:
        raise
    except Exception as error:
        problem = _failed(error, repo)
    if snapshot := _from_cache(repo, revision, choose):
        _note_earlier_copy(repo, snapshot.commit, problem)
        return snapshot
    raise QkovError(f"{key}: {problem.cause}. {problem.fix}")


def peek(repo: str, revision: str, file_name: str) -> Path | None:
    """One small file alone, if the hub gives it at once. `download` is the one to say why not."""
    try:
        HfApi().model_info(repo, revision=revision, timeout=BRIEF_SECONDS)
        return Path(hf_hub_download(repo, file_name, revision=revision))
    except Exception:
        return None
