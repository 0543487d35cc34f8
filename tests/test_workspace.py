"""Installing, making a workspace, upgrading it, and sharing its results."""

import errno
import hashlib
import json
import os
import shutil
import sys

import pytest

from qkov import shipped
from qkov.catalogue import sections
from qkov.commands.workspace import install, manifest
from qkov.commands.workspace.manifest import Unfinished
from qkov.commands.workspace.params import merged_params
from qkov.params.reading import parse_section, read_yaml
from qkov.runtime.errors import QkovError
from qkov.store import atomic
from tests.made_models import ROOT
from tests.projects import (
    BRIEF,
    SMALL,
    STAGES,
    call,
    call_script,
    copy_samples,
    environment,
    outputs,
    recipe,
    set_params,
    stages_run,
)


def pip(folder, *arguments):
    """It never waits for an index."""
    alone = ("--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check")
    call(folder, sys.executable, "-m", "pip", *arguments, *alone)


def installed(requirement, folder):
    """The environment in which this copy of qkov, and not the checkout, is the `qkov` command."""
    pip(folder, "install", "--no-compile", "--target", "site", requirement)
    env = {
        "PYTHONPATH": str(folder / "site"),
        "PATH": f"{folder / 'site/bin'}{os.pathsep}{environment()['PATH']}",
    }
    assert (
        str(folder) in call(folder, sys.executable, "-c", "import qkov; print(qkov)", **env).stdout
    )
    return env


def tracked(folder):
    return {
        name: (folder / name).read_bytes()
        for name in call(folder, "git", "ls-files").stdout.split()
    }


IN_ONE_PROCESS = """
import runpy, sys
for stage in sys.argv[1:]:
    runpy.run_module(f"stages.{stage}", run_name="__main__")
"""


def test_both_installs_make_a_workspace_that_runs(tmp_path, warm_folder):
    source = tmp_path / "source"
    skipped = shutil.ignore_patterns(
        ".git", ".venv", "cache", ".*_cache", "__pycache__", "node_modules", "reports", "data"
    )
    shutil.copytree(ROOT, source, ignore=skipped, symlinks=True)
    copy_samples(source)
    for command in (("init",), ("add", "-A"), ("commit", "-m", "Source")):
        call(source, "git", *command)
    pip(tmp_path, "wheel", "./source")

    made = []
    for name, requirement in (
        ("git", f"git+{source.as_uri()}"),
        ("wheel", str(next(tmp_path.glob("*.whl")))),
    ):
        (tmp_path / name).mkdir()
        env = installed(requirement, tmp_path / name)
        _, init, (_, folder), run, upgrade, rerun = recipe("install")
        call(tmp_path / name, *init, **env)
        made.append(tmp_path / name / folder)
    assert tracked(made[0]) == tracked(made[1])
    committed = int(call(source, "git", "log", "-1", "--format=%ct").stdout)
    assert json.loads((made[1] / install.MANIFEST).read_text())["commit_time"] == committed
    assert not call(made[1], "git", "status", "--porcelain").stdout

    set_params(made[1], SMALL | BRIEF)
    # The workspace's own code runs every stage. To spare imports, only two start from cold.
    warm = env | {"PATH": f"{warm_folder}{os.pathsep}{env['PATH']}"}
    *analyses, report, explorer = STAGES
    call_script(made[1], IN_ONE_PROCESS, tmp_path, *analyses, **warm)
    call(made[1], "dvc", "commit", "--force", *analyses, **warm)
    assert stages_run(call(made[1], *run, **env).stdout) == {report, explorer}
    assert "models/tiny-1l" in (made[1] / "reports/report.md").read_text("utf-8")
    call(made[1], *upgrade, **env)
    assert stages_run(call(made[1], *rerun, **warm).stdout) == set()


@pytest.fixture
def workspace(once, tmp_path):
    new = once("workspace", lambda folder: install.create(folder, "distilgpt2"))
    return shutil.copytree(new, tmp_path / "work")


def as_if_from_an_older_release(workspace, name, text):
    recorded = json.loads((workspace / install.MANIFEST).read_text())
    (workspace / name).write_text(text)
    recorded["files"][name] = hashlib.sha256(text.encode()).hexdigest()
    (workspace / install.MANIFEST).write_text(json.dumps(recorded))


def test_an_upgrade_refreshes_code_and_keeps_what_is_the_user_s(workspace):
    as_if_from_an_older_release(workspace, "stages/eigen.py", "# older\n")
    as_if_from_an_older_release(workspace, "stages/gone.py", "# older\n")
    (workspace / "stages/roles.py").write_text("# the user's edit\n")
    (workspace / "data/corpus/story.txt").unlink()
    (workspace / "params.yaml").write_text(
        "model:\n  name: mine  # my note\ntables:\n  top_k: 3\nprompts: {}\n"
    )
    (workspace / ".gitignore").write_text(
        "secret\n/data/*\n!/data/corpus/\n!/data/tasks/\n!/data/pairs/\n"
    )
    install.upgrade(workspace)
    assert (workspace / ".gitignore").read_text() == "secret\n" + (ROOT / ".gitignore").read_text()
    assert (workspace / "stages/eigen.py").read_bytes() == (ROOT / "stages/eigen.py").read_bytes()
    assert not (workspace / "stages/gone.py").exists()
    assert not (workspace / "data/corpus/story.txt").exists()
    assert (workspace / "stages/roles.py").read_text() == "# the user's edit\n"
    params, defaults = read_yaml(workspace / "params.yaml"), read_yaml(ROOT / "params.yaml")
    assert params == defaults | {
        "model": {"name": "mine", "revision": "main"},
        "prompts": {},
        "tables": defaults["tables"] | {"top_k": 3, "bigrams": "all"},
    }
    assert "# my note" in (workspace / "params.yaml").read_text()


def test_an_upgrade_gives_absent_keys_their_old_values_and_drops_a_retired_one(tmp_path):
    old = tmp_path / "params.yaml"
    old.write_text("examples:\nbugs: {}\npatching:\n  path: mine\n  circuit_heads: 5\n")
    old.write_bytes(merged_params(old, ROOT / "params.yaml", None))
    params = {name: parse_section(read_yaml(old), name, kind) for name, kind in sections().items()}
    assert params["examples"].tokens == []
    assert (params["bugs"].search, params["bugs"].cases) == ("always", {})
    assert (params["patching"].rows, params["patching"].negligible) == (2000, 0)


def test_an_upgrade_writes_a_linked_params_file_where_it_lies(workspace, tmp_path):
    shared = tmp_path / "shared.yaml"
    shared.write_text("model:\n  name: mine\n")
    (workspace / "params.yaml").unlink()
    (workspace / "params.yaml").symlink_to(shared)
    install.upgrade(workspace)
    assert (workspace / "params.yaml").is_symlink()
    assert read_yaml(shared)["model"] == {"name": "mine", "revision": "main"}


def test_an_upgrade_stops_at_a_file_that_both_sides_changed(workspace):
    as_if_from_an_older_release(workspace, "stages/eigen.py", "# older\n")
    (workspace / "stages/eigen.py").write_text("# the user's edit\n")
    before = tracked(workspace)
    with pytest.raises(QkovError, match=r"overwrite your stages/eigen\.py"):
        install.upgrade(workspace)
    assert tracked(workspace) == before


@pytest.mark.parametrize("known_from", ["dvc.yaml", "dvc.lock"])
def test_an_upgrade_stops_at_a_user_s_file_where_a_new_stage_would_write(workspace, known_from):
    older = "stages: {fetch: {outs: [data/model]}}"
    as_if_from_an_older_release(workspace, "dvc.yaml", older)
    if known_from == "dvc.lock":
        (workspace / "dvc.yaml").unlink()
        (workspace / "dvc.lock").write_text("stages: {fetch: {outs: [{path: data/model}]}}")
    for name in ("data/model/config.json", "data/graph/mine.txt", "reports/metrics/summary.json"):
        (workspace / name).parent.mkdir(parents=True)
        (workspace / name).write_text("mine")
    before = files_in(workspace)
    with pytest.raises(QkovError, match=r"overwrite your data/graph, reports/metrics/summary"):
        install.upgrade(workspace)
    assert files_in(workspace) == before
    for name in ("data/graph", "reports"):
        shutil.rmtree(workspace / name)
    install.upgrade(workspace)


def test_what_git_ignored_is_still_ignored_after_an_upgrade(workspace):
    (workspace / ".gitignore").write_text("/data/*\n!/data/corpus/\n!/data/tasks/\n!/data/pairs/\n")
    for name in ("diary [1].txt", "corpus/new.txt"):
        (workspace / "data" / name).write_text("text")
    install.upgrade(workspace)
    (workspace / "data/later.txt").write_text("text")
    seen = call(workspace, "git", "ls-files", "--others", "--exclude-standard").stdout
    assert seen.splitlines() == ["data/corpus/new.txt", "data/later.txt"]


@pytest.mark.parametrize(("time", "message"), [(1999, "newer qkov"), (None, "may be older")])
def test_an_older_qkov_does_not_downgrade_a_workspace(workspace, monkeypatch, time, message):
    (workspace / install.MANIFEST).write_text('{"format_version": 1, "files": {}}')
    monkeypatch.setattr(manifest, "commit_time", lambda: 2000)
    install.upgrade(workspace)
    # The releases that know no commit time refuse any format but 1.
    assert json.loads((workspace / install.MANIFEST).read_text())["format_version"] > 1
    as_if_from_an_older_release(workspace, "stages/eigen.py", "# in fact newer\n")
    before = files_in(workspace)
    monkeypatch.setattr(manifest, "commit_time", lambda: time)
    with pytest.raises(QkovError, match=message):
        install.upgrade(workspace)
    assert files_in(workspace) == before
    monkeypatch.setattr(manifest, "commit_time", lambda: 2001)
    install.upgrade(workspace)


def test_a_clone_an_archive_and_a_workspace_know_when_their_code_was_committed(
    tmp_path, monkeypatch
):
    clone = tmp_path / "clone"
    (clone / "tools").mkdir(parents=True)
    shutil.copy(ROOT / "tools/.gitattributes", clone / "tools")
    (clone / shipped.COMMIT_TIME).write_text("$Format:%ct$\n")
    shutil.copytree(clone, tmp_path / "copy")
    for command in ("init", "add -A", "commit -m Code", "archive -o ../archive.zip HEAD"):
        call(clone, "git", *command.split(), GIT_COMMITTER_DATE="1700000000 +0000")
    shutil.unpack_archive(tmp_path / "archive.zip", tmp_path / "archive")
    shutil.copytree(clone, tmp_path / "workspace")
    (tmp_path / "workspace" / install.MANIFEST).write_text('{"commit_time": 5}')
    times = {"clone": 1_700_000_000, "archive": 1_700_000_000, "workspace": 5, "copy": None}
    for name, time in times.items():
        monkeypatch.setattr(shipped, "PACKAGE", tmp_path / name / "qkov")
        assert shipped.commit_time() == time


def test_init_never_overwrites(tmp_path):
    own = {"README.md": "mine", "notes.txt": "mine", ".gitignore": "secret\n", "Makefile": "mine"}
    for name, text in own.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(QkovError, match="overwrite your Makefile"):
        install.create(tmp_path, None)
    assert {file.name for file in tmp_path.iterdir()} == set(own)
    (tmp_path / "Makefile").unlink()
    install.create(tmp_path, None)
    assert (tmp_path / "README.md").read_text() == "mine"
    assert (tmp_path / ".gitignore").read_text().startswith("secret\n")
    assert "notes.txt" not in tracked(tmp_path)


def files_in(folder):
    files = [file for file in folder.rglob("*") if file.is_file() and ".git" not in file.parts]
    return {file.relative_to(folder): file.read_bytes() for file in files}


def cut_short(command, *arguments, at):
    """Run it on a disk that is full once it comes to the file `at`."""

    def write(path, data, real=atomic.Path.write_bytes):
        if path.match(f"{at}.*.partial"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, data)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(atomic.Path, "write_bytes", write)
        command(*arguments)


@pytest.mark.slow
def test_an_init_that_is_cut_short_again_and_again_is_finished(workspace, tmp_path):
    folder = tmp_path / "new"
    for file in ("stages/eigen.py", "data/corpus/news.txt", ".dvcignore", install.MANIFEST):
        cut_short(install.create, folder, "distilgpt2", at=file)
    call(folder, "git", "init")
    (folder / ".git/index.lock").touch()
    with pytest.raises(QkovError, match="run the same command again"):
        install.create(folder, "distilgpt2")
    with pytest.raises(QkovError, match="was cut short"):
        install.upgrade(folder)
    (folder / ".git/index.lock").unlink()
    install.create(folder, "distilgpt2")
    assert files_in(folder) == files_in(workspace)
    assert tracked(folder) == tracked(workspace)
    assert not call(folder, "git", "status", "--porcelain").stdout

    Unfinished(folder, "init").add(["params.yaml"])  # as if it was killed just after its commit
    install.create(folder, "distilgpt2")
    assert call(folder, "git", "rev-list", "--count", "HEAD").stdout == "1\n"
    with pytest.raises(QkovError, match="is a workspace already"):
        install.create(folder, "distilgpt2")


def test_an_upgrade_that_is_cut_short_is_finished(workspace, tmp_path):
    (workspace / "params.yaml").write_text("model:\n  name: mine\n")
    shutil.rmtree(workspace / "data")
    (workspace / "qkov/retired").mkdir()
    as_if_from_an_older_release(workspace, "qkov/retired/gone.py", "# older\n")
    in_one_go = shutil.copytree(workspace, tmp_path / "in one go")
    install.upgrade(in_one_go)

    cut_short(install.upgrade, workspace, at="data/pairs/plurals.csv")
    (workspace / "qkov/retired/gone.py").unlink()  # as if it was killed before the folder went too
    install.upgrade(workspace)
    assert files_in(workspace) == files_in(in_one_go)
    assert (workspace / "data/pairs/plurals.csv").is_file()
    assert not (workspace / "qkov/retired").exists()


def make(folder, *arguments):
    """`make` in this environment, which stands in for the one that it would create."""
    commands = folder / ".venv/bin"
    commands.mkdir(parents=True)
    for name in ("python", "dvc", "qkov"):
        (commands / name).symlink_to(shutil.which(name, path=environment()["PATH"]))
    try:
        return call(folder, "make", "-f", ROOT / "Makefile", "-o", "setup", *arguments).stdout
    finally:
        shutil.rmtree(folder / ".venv")


def test_a_second_clone_pulls_the_results_and_computes_nothing(project, tmp_path):
    *share, pull, run = recipe("sharing")
    for command in share:
        call(
            project,
            *(str(tmp_path / "storage") if part.startswith("/") else part for part in command),
        )
    call(tmp_path, "git", "clone", project, "clone")
    clone = tmp_path / "clone"
    call(clone, *pull)
    assert stages_run(call(clone, *run).stdout) == set()
    assert outputs(clone) == outputs(project)

    # The workflow's steps.
    set_params(clone, {"roles.copying": 0.01})
    pull, rebuild, summary = recipe("ci")
    shutil.rmtree(clone / "data/tables")
    shutil.rmtree(clone / ".dvc/cache")
    make(clone, *pull[1:])
    assert stages_run(make(clone, *rebuild[1:])) == {"roles", "report", "explorer"}
    shutil.rmtree(clone / ".dvc/cache")  # so the base's tables are in the remote alone
    make(clone, *summary[1:])
    comparison = (clone / "summary.md").read_text("utf-8")
    assert "roles.copying" in comparison
    assert "are missing" not in comparison


def test_an_archive_with_no_git_repository_runs(project):
    shutil.rmtree(project / ".git")
    with (project / "stages/roles.py").open("a") as script:
        script.write("# An edit that changes no result, so that no later stage reruns.\n")
    assert stages_run(make(project, "report")) == {"roles"}


def test_init_leaves_files_where_the_stages_would_write(tmp_path):
    (tmp_path / "data/tables").mkdir(parents=True)
    with pytest.raises(QkovError, match="overwrite your data/tables"):
        install.create(tmp_path, None)


@pytest.mark.slow
def test_a_workspace_cannot_upgrade_itself_from_its_own_copy(workspace):
    done = call(workspace, sys.executable, "-m", "qkov", "init", "--upgrade", check=False)
    assert done.returncode == 1
    assert "has nothing newer" in done.stdout
