"""A run's outputs in DVC's cache, where they can be read a row group at a time."""

import json
from pathlib import Path

from dvc.repo import Repo
from dvc_data.hashfile.hash import hash_file

from qkov.commands.comparing.lock import Lock
from qkov.commands.comparing.snapshot import is_always_compared
from qkov.runtime.errors import QkovError
from qkov.store.stored import reading


class DvcCache:
    """DVC's cache. With `fetch`, what a comparison needs and it lacks comes from the remote."""

    def __init__(self, repo: Repo, fetch: bool) -> None:
        self._repo = repo
        self._local = repo.cache.local
        self._may_fetch = fetch and bool(repo.config["core"].get("remote"))
        self._digests: dict[Path, str] = {}

    def at_hand(self, digest: str) -> Path | None:
        path = Path(self._local.oid_to_path(digest))
        if not path.is_file():
            return None
        self._digests[path] = digest
        return path

    def get(self, digest: str) -> Path | None:
        """The file, which is first fetched if that is needed and allowed."""
        if self._may_fetch and not self._local.exists(digest):
            try:
                remote = self._repo.cloud.get_remote_odb()
                if remote.exists(digest):
                    self._local.add(remote.oid_to_path(digest), remote.fs, digest)
            except Exception as error:  # each kind of remote has errors of its own
                raise QkovError(
                    f"DVC's remote cannot be read: {error}. Check .dvc/config."
                ) from None
        return self.at_hand(digest)

    def listing(self, folder_digest: str) -> dict[str, str]:
        """The hash of each file in an output folder. Empty if DVC's list of them is missing."""
        listing = self.get(folder_digest)
        if listing is None:
            return {}
        with reading(listing):
            return {file["relpath"]: file["md5"] for file in json.loads(listing.read_bytes())}

    def output_digests(self, lock: Lock) -> dict[str, str]:
        """The hash of each of a run's outputs, by its path under data/."""
        digests = {}
        for path, folder_digest in lock.outputs.items():
            if path.startswith("data/") and folder_digest.endswith(".dir"):
                folder = path.removeprefix("data/")
                for file, digest in self.listing(folder_digest).items():
                    digests[f"{folder}/{file}"] = digest
        return digests

    def files(self, digests: dict[str, str]) -> dict[str, Path]:
        """The outputs that are at hand, once the ones that are always compared are fetched."""
        files = {}
        for name, digest in digests.items():
            path = self.get(digest) if is_always_compared(name) else self.at_hand(digest)
            if path:
                files[name] = path
        return files

    def digest(self, path: Path) -> str:
        """DVC's hash. It remembers those of workspace files that have not been touched since."""
        if path not in self._digests:
            _, hashed = hash_file(str(path), self._repo.fs, "md5", state=self._repo.state)
            self._digests[path] = str(hashed.value)
        return self._digests[path]
