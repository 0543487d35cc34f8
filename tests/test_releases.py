"""What earlier releases stored still opens, and what they offered is still there."""

import shutil

import pytest
from pandas.testing import assert_frame_equal

from qkov.api import Circuits
from qkov.commands.comparing.comparison import compare_runs
from qkov.commands.comparing.snapshot import Snapshot, files_under
from qkov.commands.workspace import install
from qkov.core.corpus import Corpus
from qkov.models.run.model import Model
from tests.made_models import ROOT
from tests.projects import call, run_stages, table
from tests.releases import interface

RECORDS = ROOT / "tests/data"


@pytest.fixture(scope="module", params=sorted(path.name for path in RECORDS.glob("format-*")))
def stored(request):
    return RECORDS / request.param


@pytest.fixture(scope="module")
def upgraded(stored, tmp_path_factory):
    """The stored parameters and model, run by the present code."""
    folder = tmp_path_factory.mktemp("upgraded")
    shutil.copytree(stored, folder, ignore=shutil.ignore_patterns("data"), dirs_exist_ok=True)
    shutil.copytree(ROOT / "data/corpus", folder / "data/corpus")
    for inputs in ("data/tasks", "data/pairs"):
        if (stored / inputs).exists():
            shutil.copytree(stored / inputs, folder / inputs)
    install.upgrade(folder)
    call(folder, "qkov", "check")
    return run_stages(folder)


def test_no_public_name_is_gone(stored, upgraded):
    promised = set((stored / "interface.txt").read_text("utf-8").splitlines())
    assert promised - interface(upgraded) == set()


@pytest.mark.parametrize("name", ["eigen/heads", "prompts/attribution", "composition/scores"])
def test_a_stored_model_gives_the_stored_results(stored, upgraded, name):
    before = table(stored, name)
    after = table(upgraded, name)[before.columns]
    assert_frame_equal(after, before, rtol=1e-3, atol=1e-4)


def test_stored_tables_open_whole_and_compare_with_new_ones(stored, upgraded, monkeypatch):
    """Through the code that reads them for users, so that a column it now needs would show."""
    monkeypatch.setattr(Snapshot, "same_file", lambda *_: False)  # equal files would not be read
    old, new = (Snapshot(f.name, {}, {}, files_under(f / "data")) for f in (stored, upgraded))
    details = compare_runs(old, new).details
    assert details.kin.same_model
    kept = {one.title: one.total.kept for one in details.rows if one.heads}
    assert kept["OV"] == len(table(stored, "tables/ov"))
    assert Corpus.load(stored / "data/corpus_stats").windows.size == 512
    assert Model.load(stored / "data/factor")([0, 5]).isfinite().all()


def test_stored_factors_answer_as_their_tables_do(stored):
    rows = table(stored, "tables/ov").head(3)
    answer = Circuits(stored).by_source(int(rows["source_id"][0]), "L0H0", 3)
    answer = answer[answer["circuit"] == "ov"]
    assert list(answer["token"]) == list(rows["token"])
    assert list(answer["score"]) == pytest.approx(list(rows["score"]), abs=1e-5)
