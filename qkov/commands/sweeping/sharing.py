"""A sweep on several machines, which share finished stages through DVC's default remote."""

import shlex
from collections.abc import Collection
from pathlib import Path

from dvc.config_schema import RelPath
from dvc.exceptions import UploadError
from dvc.repo import Repo
from dvc_data.hashfile.hash_info import HashInfo

from qkov.commands.comparing.project import Project
from qkov.commands.comparing.snapshot import Snapshot
from qkov.runtime.errors import QkovError


def check_remote(repo: Repo) -> None:
    """Refuse a missing or unusable remote, before work is done that could not be shared."""
    name = repo.config["core"].get("remote")
    if name not in repo.config["remote"]:
        raise QkovError(
            "--share needs a default DVC remote. Add one with `dvc remote add --default`, as "
            "docs/sharing.md shows."
        )
    url = repo.config["remote"][name]["url"]
    local_settings = repo.config.read("local")["remote"].get(name, {})  # which the copy gets whole
    if isinstance(url, RelPath) and "url" not in local_settings:
        fix = shlex.join(["dvc", "remote", "modify", "--local", name, "url", url])
        raise QkovError(
            f"--share: the remote {name} has a relative path, which leads nowhere from an "
            f"experiment's temporary copy. Run `{fix}`."
        )


def _push_records(repo: Repo, folder_digests: Collection[str]) -> None:
    """Push DVC's records of the stages that gave these outputs, and no others.

    Its run cache has one for every stage that ever ran here, with the parameters, and so with the
    text of prompts that were never committed. Parsing them all would take minutes.
    """
    remote = repo.cloud.get_remote_odb(hash_name="md5-dos2unix")  # the root, as DVC's own push has
    for record in Path(repo.stage_cache.cache_dir).glob("*/*/*"):
        _, _, outputs = record.read_text("utf-8").partition("\nouts:")
        if any(digest in outputs for digest in folder_digests):
            parts = record.relative_to(repo.cache.legacy.path).parts
            remote.fs.put_file(str(record), remote.fs.join(remote.path, *parts))


def push_outputs(project: Project, run: Snapshot, folders: Collection[str]) -> None:
    """Push these folders of the run, and then DVC's records of the stages that gave them.

    They go by their hashes: given a stage and a commit, DVC's own push can leave that stage out.
    """
    folder_digests = [digest for folder, digest in run.outputs.items() if folder in folders]
    digests = list(folder_digests)
    for digest in folder_digests:
        digests += project.listing(digest).values()
    try:
        failed = project.repo.cloud.push([HashInfo("md5", digest) for digest in digests]).failed
        if failed:
            raise UploadError(len(failed))
        _push_records(project.repo, folder_digests)
    except Exception as error:  # each kind of remote has errors of its own
        raise QkovError(
            f"it ran, but DVC's remote did not take its results ({error}). Check the remote, and "
            "repeat the command."
        ) from None
