"""What earlier releases stored still opens, and what they offered is still there."""

import shutil

import pytest
from pandas.testing import assert_frame_equal

from qkov.api import Circuits
from qkov.commands.workspace import install
from qkov.core.table import FORMAT_VERSION, read_table
from tests.made_models import ROOT
from tests.projects import call, run_stages, table
from tests.releases import interface

RECORDS = ROOT / "tests/data"


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def stored(request):
    return RECORDS / f"format-{request.param}"


@pytest.fixture(scope="module")
def upgraded(stored, tmp_path_factory):
    """The stored parameters and model, run by the present code."""
    folder = tmp_path_factory.mktemp("upgraded")
    shutil.copytree(stored, folder, ignore=shutil.ignore_patterns("data"), dirs_exist_ok=True)
    shutil.copytree(ROOT / "data/corpus", folder / "data/corpus")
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


def test_stored_tables_open_whole(stored):
    files = sorted((stored / "data").rglob("*.parquet"))
    assert len(files) > 20
    for file in files:
        name = file.relative_to(stored / "data").with_suffix("")
        before = table(stored, name)
        assert_frame_equal(read_table(file)[before.columns], before)


def test_stored_factors_answer_as_their_tables_do(stored):
    rows = table(stored, "tables/ov").head(3)
    answer = Circuits(stored).by_source(int(rows["source_id"][0]), "L0H0", 3)
    answer = answer[answer["circuit"] == "ov"]
    assert list(answer["token"]) == list(rows["token"])
    assert list(answer["score"]) == pytest.approx(list(rows["score"]), abs=1e-5)
