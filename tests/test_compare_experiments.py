"""`qkov compare` on real DVC experiments and git revisions."""

import re
import shutil
import sys
from contextlib import chdir
from hashlib import md5

import pytest

from qkov.commands.comparing.lock import Lock
from qkov.commands.comparing.project import open_project
from qkov.commands.comparing.snapshot import METRICS, WEIGHTS
from qkov.commands.main import compare
from qkov.runtime.errors import QkovError
from tests.projects import call, outputs, recipe, set_params


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")


@pytest.fixture
def run(capsys):
    """The command, without the cost of starting Python."""

    def command(folder, *names, **options):
        with chdir(folder):
            compare(*names, **options)
        return capsys.readouterr().out

    return command


def test_the_recipe_on_real_experiments(project, run):
    project = project.rename(project.with_name("my project"))  # `--temp` needs an ASCII path
    before = outputs(project)
    said = {}
    for command in recipe("compare"):
        python = ["python", "-m"] if command[0] == "qkov" else []
        said[" ".join(command[:3])] = call(project, *python, *command).stdout

    text = said["qkov compare loose"]
    assert re.search(r"roles\.copying +0\.01 +0\.9", text)
    assert re.search(r"L\dH\d +copying +none found", text)
    assert re.search(r"QK +12,000 +2,400 +0 +0", text)
    assert re.search(r"pets +␣cat +n/a .* only in B", text)
    assert "Warning" not in text
    markdown = (project / "comparison.md").read_text("utf-8")
    assert "| `prompts.pets.text` | `The dog, and the` | not set |" in markdown
    figures = re.findall(r"!\[.*\]\((.*)\)", markdown)
    assert figures and all((project / path).is_file() for path in figures)
    assert "No parameter differs" in (project / "summary.md").read_text("utf-8")
    assert outputs(project) == before

    assert all(word in said["dvc exp show"] for word in ("loose", "pets", "roles.copying"))
    assert ".dir" not in said["dvc exp show"]
    assert re.search(r"tables\.top_k +10 +12", said["dvc params diff"])
    assert "p.pets" in said["dvc metrics diff"]
    assert len(list(project.glob("dvc_plots/static/*roles.png"))) == 2

    with pytest.raises(QkovError, match="Did you mean loose"):
        run(project, "lose")
    call(project, "dvc", "exp", "apply", "pets")
    assert "No parameter differs" in run(project / "reports", "pets")
    call(project, "git", "checkout", "--", ".")
    assert "outputs of tables" in run(project, "main")


def test_old_results_are_not_passed_off_as_new(project, run):
    set_params(project, {"tables.top_k": 3})
    with (project / "data/corpus/news.txt").open("a") as file:
        file.write("More news.")
    text = run(project, "HEAD")
    assert "workspace: params.yaml has changed since the outputs were made (tables.top_k)" in text
    assert "the code or inputs of corpus have changed" in text
    assert "No parameter differs" in text
    call(project, "git", "commit", "-am", "Edit without running")
    assert "HEAD: params.yaml has changed" in run(project, "HEAD~1", "HEAD")


def test_a_run_saved_part_way():
    first = {"outs": [{"path": "x", "md5": "new"}]}
    second = {"deps": [{"path": "x", "md5": "old"}, {"path": "code", "md5": "any"}]}
    assert Lock({"stages": {"first": first, "second": second}}).behind == ["second"]


def test_outputs_that_were_made_from_an_earlier_version_of_another_are_inherited():
    def stage(output, *inputs):
        deps = [{"path": path, "md5": md5} for path, md5 in inputs]
        return {"deps": deps, "outs": [{"path": output, "md5": "new"}]}

    stages = {
        "last": stage("d", ("c/file", "any")),
        "first": stage("a"),
        "current": stage("b", ("a", "new"), ("a/file", "new")),
        "behind": stage("c", ("a/file", "old")),
    }
    assert Lock({"stages": stages}).inherited({"a/file": "new"}) == {"c", "d"}


def test_fetch_brings_the_weights_only_when_they_are_asked_for(project, run, tmp_path):
    remote = (project / ".dvc/cache").rename(tmp_path / "remote")
    with (project / ".dvc/config.local").open("a") as config:
        config.write(f"[core]\nremote = store\n['remote \"store\"']\nurl = {remote}\n")
    digest = md5((project / "data" / WEIGHTS).read_bytes()).hexdigest()
    in_cache = project / ".dvc/cache/files/md5" / digest[:2] / digest[2:]
    assert "The same in both runs: QK, OV" in run(project, "main", "HEAD", fetch=True)
    assert not in_cache.exists()
    with chdir(project), open_project(fetch=True) as opened:
        assert opened.snapshot("main").weights() == in_cache
    assert md5(in_cache.read_bytes()).hexdigest() == digest


def test_errors_name_the_fix_and_ci_falls_back_to_git(project, run, tmp_path):
    for name in ("HEAD~9", "", "main^{tree}", "no such\x1b[0m"):
        with pytest.raises(QkovError, match="dvc exp list"):
            run(project, name)
    with pytest.raises(QkovError, match="belongs to the report"):
        run(project, "main", markdown=project / "reports/report.md")
    shutil.rmtree(project / ".dvc/cache")
    with pytest.raises(QkovError, match=r"not in DVC's cache.*dvc fetch.*--allow-missing"):
        run(project, "main")
    (project / METRICS).write_text('{"loss": 1.5}')
    run(project, "main", markdown=tmp_path / "ci.md", figures=False, allow_missing=True)
    markdown = (tmp_path / "ci.md").read_text("utf-8")
    assert "only what git holds" in markdown and re.search(r"`loss` \| [\d.]+ \| 1.5", markdown)

    (project / ".git").rename(tmp_path / "moved")
    done = call(
        project, sys.executable, "-X", "importtime", "-m", "qkov", "compare", "x", check=False
    )
    assert done.returncode == 1 and "git init" in done.stdout and "Traceback" not in done.stdout
    assert not re.search(r"\| +torch$", done.stdout, re.MULTILINE)
    with pytest.raises(QkovError, match="qkov init"):
        run(tmp_path, "main")
