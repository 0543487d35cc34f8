"""What earlier releases stored still opens, and what their docs showed is still there."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from typer.testing import CliRunner

from qkov.api import Circuits, QkovError
from qkov.api.opened import Opened
from qkov.catalogue import ANALYSES
from qkov.circuits.weights import MATRICES
from qkov.commands.comparing.comparison import compare_runs
from qkov.commands.comparing.snapshot import Snapshot, files_under
from qkov.commands.main import app
from qkov.commands.workspace import install
from qkov.freshness import stale_results
from qkov.measures.corpus import Corpus
from qkov.models.run.model import Model
from qkov.params.reading import read_yaml
from qkov.store.atomic import write_json
from qkov.store.parquet import write_tables
from qkov.store.run import Run
from qkov.store.table import FLOAT, Table
from qkov.store.tensors import load_tensors, save_tensors
from tests.made_models import ROOT, write_huggingface
from tests.projects import BRIEF, call, figures_unpainted, run_stages, set_params, table
from tests.releases import interface, promised
from tests.test_other_models import factor

pytestmark = pytest.mark.slow
RECORDS = ROOT / "tests/data"


@pytest.fixture(scope="module", params=sorted(path.name for path in RECORDS.glob("format-*")))
def stored(request):
    return RECORDS / request.param


@pytest.fixture(scope="module")
def upgraded(stored, warm_folder, tmp_path_factory):
    """The stored parameters and model, checked by the present code, and then run briefly."""
    folder = tmp_path_factory.mktemp("upgraded")
    shutil.copytree(stored, folder, ignore=shutil.ignore_patterns("data"), dirs_exist_ok=True)
    shutil.copytree(ROOT / "data/corpus", folder / "data/corpus")
    for inputs in ("data/tasks", "data/pairs"):
        if (stored / inputs).exists():
            shutil.copytree(stored / inputs, folder / inputs)
    install.upgrade(folder)
    call(folder, f"{warm_folder}/qkov", "check")
    _, *others = read_yaml(folder / "params.yaml")["prompts"]
    one_trace = {f"prompts.{name}.trace": False for name in others}
    with figures_unpainted():
        return run_stages(folder, changes=BRIEF | one_trace)


def test_no_documented_name_is_gone(stored, upgraded):
    assert promised(stored) - interface(upgraded) == set()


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
    corpus = Corpus.load(stored / "data/corpus_stats")
    assert corpus.windows.size == corpus.params["run_tokens"]
    assert Model.load(stored / "data/factor")([0, 5]).isfinite().all()


def test_stored_factors_answer_as_their_tables_do(stored):
    rows = table(stored, "tables/ov").head(3)
    answer = Circuits(stored).by_source(int(rows["source_id"][0]), "L0H0", 3)
    answer = answer[answer["circuit"] == "ov"]
    assert list(answer["token"]) == list(rows["token"])
    assert list(answer["score"]) == pytest.approx(list(rows["score"]), abs=1e-5)


@pytest.mark.parametrize("name", [f"format-{n}" for n in (2, 3, 4, 5)])  # 1 had no figures()
def test_a_stored_project_gives_its_figures(name):
    figures = Circuits(RECORDS / name).figures()
    assert {"trust", "roles", "prompt_keep_in_mind"} <= set(figures)


def test_a_stored_neuron_s_effect_is_its_direct_part(tmp_path):
    neurons = Table("graph/neurons", "As it was.", {"effect": (FLOAT, "Its direct part")})
    write_tables([neurons.rows({"effect": [0.25]})], {}, tmp_path)
    assert Run(tmp_path).table("graph/neurons")["direct"].tolist() == [0.25]


def test_stored_results_count_as_their_own_factors_and_no_others(stored, tmp_path):
    opened = Opened(stored)
    for stage in ANALYSES:
        opened.require_own_results(stage)
    other = shutil.copytree(stored, tmp_path / "other")
    run_stages(other, ["factor"], {"factor.embedding": "raw"})
    for stage in ("eigen", "tables", "paths"):
        with pytest.raises(QkovError, match="other factors"):
            Opened(other).require_own_results(stage)


def test_stored_records_are_read_and_tell_a_stale_result(tmp_path):
    """Formats before 4 have none."""
    project = shutil.copytree(RECORDS / "format-4", tmp_path / "project")
    assert stale_results(project) == []
    set_params(project, {"tables.top_k": 7})
    ((stale, _),) = stale_results(project)
    assert (stale.stage, stale.what) == ("tables", "tables.top_k 3, not 7")


def test_stored_factors_with_no_value_biases_scale_a_head_as_new_ones_do(stored, upgraded):
    before, after = (Circuits(one).losses([0, 5, 9], {"L1H0": -3}) for one in (stored, upgraded))
    assert before.tolist() == pytest.approx(after.tolist(), abs=1e-5)


def test_a_stored_description_gives_its_stored_passages():
    """Formats before 4 were recorded with too little text for one."""
    stored = RECORDS / "format-4"
    passage = table(stored, "describe/passages").query("layer == 1 and head == 0 and rank == 1")
    patterns = Circuits(stored).attention(passage["token_id"].tolist(), described=True)
    assert list(patterns[1, 0, -1]) == pytest.approx(list(passage["described"]), abs=1e-5)


def test_queries_give_what_the_first_release_printed(tmp_path, monkeypatch):
    """answers-1.jsonl is that release's own output, on its own stored project."""
    monkeypatch.chdir(shutil.copytree(RECORDS / "format-1", tmp_path / "project"))
    Path("pairs.csv").write_text("source,output\nthe,a\na,the\n")
    for asked in map(json.loads, (RECORDS / "answers-1.jsonl").read_text().splitlines()):
        printed = CliRunner().invoke(app, ["query", *asked["arguments"], "--json"]).stdout
        before, after = pd.DataFrame(asked["rows"]), pd.DataFrame(json.loads(printed))
        if "--pairs" in asked["arguments"]:  # whose heads come best first
            order = ["layer", "head", "source_id"]
            before, after = (x.sort_values(order, ignore_index=True) for x in (before, after))
        assert_frame_equal(after[before.columns], before, atol=1e-5)


def test_rotary_factors_with_one_set_of_frequencies_for_all_layers_still_open(tmp_path):
    """Before format 3 they were stored so, with untransposed matrices and the MLPs beside them."""
    folder = factor(tmp_path, write_huggingface(tmp_path / "m", "gpt_neox")) / "data/factor"
    model, ids = Model.load(folder), [0, 5, 300]
    expected, answers = model(ids).clone(), Circuits(tmp_path).by_source(5)
    w = model.weights
    older = {name: getattr(w, name) for name in MATRICES} | {
        "frequencies": w.extras["frequencies"][0]
    }
    published = load_tensors(tmp_path / "m/model.safetensors")
    places = model.mlps.files.places
    mlps = model.mlps.tensors | {name: published[place.key] for name, place in places.items()}
    save_tensors(folder / "weights.safetensors", older)
    save_tensors(folder / "mlps.safetensors", mlps)
    write_json(folder / "weights.json", asdict(w.arch) | {"format_version": 2})
    shutil.rmtree(tmp_path / "data/model")
    assert Model.load(folder)(ids).allclose(expected, atol=1e-5)
    assert_frame_equal(Circuits(tmp_path).by_source(5), answers, atol=1e-5)
