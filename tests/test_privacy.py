"""Text that git lacks stays out of it. The oracle is what git's objects hold."""

import shutil
import subprocess

import pytest
import torch
from pandas.testing import assert_frame_equal

from qkov.analyses.describe.examples import sampled_examples
from qkov.analyses.describe.text import CorpusReader, LayerInputs
from qkov.models.run.model import Model
from qkov.report.markdown import phrase
from tests.projects import call, figures_unpainted, run_stages, table

SECRET = "quokka"
TASK = f"text,contrast,answer,versus\nthe {SECRET} and the,the {SECRET} and a, the, a\n"


def test_neither_a_sweep_nor_an_experiment_commits_untracked_inputs(project):
    project = project.rename(project.with_name("project"))  # DVC's copies need an ASCII path
    untracked = ["data/corpus/story.txt", "data/tasks/ioi.yaml", "data/pairs/plurals.csv", "models"]
    call(project, "git", "rm", "-r", "--cached", *untracked, "data/corpus/news.txt")
    call(project, "git", "commit", "--amend", "--no-edit")
    call(project, "git", "add", "data/corpus/news.txt")  # which the user thus means to commit
    status = call(project, "git", "status", "--short", "--", "data", "models").stdout

    sweep = ["sweep", "roles.copying", "0.5", "--stage", "report", "--out", "../out"]
    call(project, "python", "-m", "qkov", *sweep)
    call(project, "dvc", "exp", "run", "-S", "roles.copying=0.6", "report")

    reachable = call(project, "git", "rev-list", "--all", "--objects").stdout
    assert [path for path in untracked if f" {path}" in reachable] == []
    experiments = call(project, "dvc", "exp", "list", "--sha-only").stdout.split()
    assert len(experiments) == 2
    for commit in experiments:
        call(project, "git", "cat-file", "-e", f"{commit}:data/corpus/news.txt")
        report = call(project, "git", "show", f"{commit}:reports/report.md").stdout
        assert "Task `pronoun`" in report
        assert "`ioi`" not in report and "`plurals`" not in report
    after = call(project, "git", "status", "--short", "--", *untracked).stdout
    assert set(after.splitlines()) == {line for line in status.splitlines() if "??" in line}


@pytest.mark.slow
@figures_unpainted()
def test_the_report_leaves_out_ignored_tasks_and_pairs_and_quotes_the_others(scratch):
    call(scratch, "git", "init")
    (scratch / "data/tasks/mine.csv").write_text(TASK)
    shutil.copy(scratch / "data/pairs/capitals.csv", scratch / "data/pairs/abbeys.csv")
    report = run_stages(scratch, ["patching", "relations", "report"]) / "reports/report.md"
    before = report.read_text("utf-8")
    assert SECRET in before and "abbeys" in before and "private" not in before

    (scratch / ".gitignore").write_text("mine.csv\nabbeys.csv\n")
    run_stages(scratch, ["report"])
    call(scratch, "git", "add", "reports/report.md", "reports/figures", "reports/metrics")
    every_object = ["git", "cat-file", "--batch-all-objects", "--batch"]
    assert SECRET.encode() not in subprocess.check_output(every_object, cwd=scratch)
    after = report.read_text("utf-8")
    assert "abbeys" not in after and "capitals" in after and "Task `ioi`" in after
    assert "**Left out as private:** 2 files" in after


def test_the_report_quotes_what_the_model_wrote_and_not_the_corpus(small):
    report = (small / "reports/report.md").read_text("utf-8")
    assert any(phrase(text) in report for text in table(small, "describe/sampled_examples")["text"])
    assert not any(phrase(text) in report for text in table(small, "describe/examples")["text"])


def test_examples_in_the_model_s_text_are_measured_as_those_in_the_corpus_are(small):
    model = Model.load(small / "data/factor")
    windows = torch.randint(model.arch.vocab, (2, 32), generator=torch.Generator().manual_seed(0))
    reader = CorpusReader(model, windows.numel())
    for window in windows.split(1):
        reader.read(window, out=LayerInputs.empty(model.arch, *window.shape))
    expected = reader.examples.rows(per_head=3).data.to_pandas()
    assert not expected.empty
    assert_frame_equal(sampled_examples(model, windows, per_head=3).data.to_pandas(), expected)
    assert not len(sampled_examples(model, windows[:0], per_head=3).data)
