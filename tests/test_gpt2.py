"""GPT-2 small against published figures, and against dense products from TransformerLens 3.9.

The published figures are from TransformerLens's demos. `make published` checks those that are slow.
"""

import io
from unittest.mock import patch

import pandas as pd
import pytest
import torch

from qkov.analyses.describe import fit
from qkov.analyses.describe.fit import Regression
from qkov.analyses.describe.weighing import draw_queries, term_weights
from qkov.analyses.factor.params import FactorParams
from qkov.analyses.factor.work import factorise
from qkov.analyses.patching.batch import HeadSite, PatchBatch
from qkov.analyses.patching.edges import HeadEdge, edge_patch
from qkov.analyses.patching.measure import Measurements
from qkov.analyses.prompts import explanation
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.circuits.vocabulary import Vocabulary
from qkov.inputs.tasks import encode_row
from qkov.measures.distances import attention_from_positions
from qkov.measures.resting import RestingRule
from qkov.measures.surrogate import Surrogate
from qkov.models.run.model import Model
from tests.projects import ROOT, by_head, call, run_stages, shipped_prompts, table

MILK = "After John and Mary went to the store, John gave a bottle of milk to"


@pytest.fixture(scope="module")
def factors(gpt2):
    return Factors.load(gpt2 / "data/factor")


@pytest.fixture(scope="module")
def model(gpt2):
    return Model.load(gpt2 / "data/factor")


@pytest.fixture(scope="module")
def corpus(gpt2):
    run_stages(gpt2, ["corpus"], {"corpus.run_tokens": 256})


@pytest.fixture(scope="module")
def prompts(gpt2, corpus):
    prompts = shipped_prompts() | {
        "milk": {"text": MILK, "answer": " Mary", "trace": False},
        "split": {"text": "It is per", "answer": "fect", "trace": False},
        "two": {"text": "His name is\n", "answer": "Ralph", "trace": False},
    }
    with patch.object(explanation, "ablations", lambda *_: {}):  # no test here reads an effect
        run_stages(gpt2, ["prompts"], {"prompts": prompts})
    return table(gpt2, "prompts/summary").set_index("prompt")


@pytest.mark.parametrize(
    ("kind", "scores"),
    [
        ("raw", {(11, 11): 0.9974, (9, 9): 0.2551, (10, 7): -0.1083, (1, 11): -0.9986}),
        ("mlp0", {(9, 9): 0.9942, (10, 7): -0.9990, (11, 10): -0.9957}),
    ],
)
def test_copy_scores(model, factors, kind, scores):
    factors = factorise(model, FactorParams(embedding="raw")) if kind == "raw" else factors
    found = {head: factors.ov(Head(*head)).copy_score() for head in scores}
    assert found == pytest.approx(scores, abs=1e-4)


def test_the_ralph_skip_trigram(gpt2):
    run_stages(gpt2, ["examples"], {"examples.tokens": [" Ralph"], "tables.ranking": "raw"})
    for side, best in (
        ("qk", {"R": 6.92, "Back": 6.10}),
        ("ov", {" Ralph": 184.49, "alph": 112.60}),
    ):
        rows = by_head(gpt2, f"examples/{side}").loc["L9H9"].head(2)
        assert dict(zip(rows["token"], rows["score"], strict=True)) == pytest.approx(best, abs=0.01)


def test_a_notable_source_is_listed_with_the_pair_that_spells_it(gpt2, corpus):
    changes = {
        "tables.ranking": "raw",
        "tables.heads": "L9H9",
        "tables.sources": [" Ralph"],
    }
    run_stages(gpt2, ["tables"], changes)
    (row,) = table(gpt2, "tables/skip_trigrams").itertuples()
    assert (row.dest, row.out, row.pattern) == ("R", "alph", "rest of word")
    assert (row.qk, row.ov) == pytest.approx((6.92, 112.60), abs=0.01)


def test_probabilities(prompts):
    expected = {"ralph": 0.9692, "keep_in_mind": 0.9155, "keep_at_bay": 0.1798, "milk": 0.7007}
    assert prompts["probability"][list(expected)].to_dict() == pytest.approx(expected, abs=1e-4)
    assert prompts["contrast_probability"]["ralph"] == pytest.approx(0.0285, abs=1e-4)
    assert prompts["logit"]["milk"] == pytest.approx(18.09, abs=0.005)


def test_other_heads_stand_in_when_ralph_s_is_cut(gpt2, prompts):
    step = table(gpt2, "prompts/skip_trigram").set_index("prompt").loc["visit"]
    assert step["probability_cut"] == pytest.approx(0.9701, abs=1e-4)
    assert step["stand_ins"][0] == "L10H0"
    assert step["probability_all_cut"] < 0.5


def test_pushes(gpt2, prompts):
    parts = table(gpt2, "prompts/attribution")
    assert parts.groupby("prompt")["push"].sum().to_dict() == pytest.approx(
        prompts["explained"].to_dict(), abs=1e-3
    )
    largest = parts.query("prompt == 'ralph'").groupby(["layer", "head"])["push"].sum().nlargest(2)
    assert largest.to_dict() == pytest.approx({(9, 9): 3.646, (10, 0): 1.461}, abs=1e-3)


def test_split_answers_show_their_pieces(gpt2, prompts):
    answers = (
        table(gpt2, "prompts/tokens").query("part == 'answer'").groupby("prompt")["token"].agg(list)
    )
    assert (answers["split"], answers["two"]) == (["fect"], ["R", "alph"])
    assert prompts["retokenized"]["split"]
    assert not prompts["retokenized"]["ralph"]


def test_positions_alone(model, factors):
    profile = attention_from_positions(model, factors, 201, torch.zeros(50_257))[0]
    assert profile[3, :3].tolist() == pytest.approx([0.566, 0.238, 0.112], abs=1e-3)


def test_every_token_has_its_own_label(gpt2):
    labels = Vocabulary.load(gpt2 / "data/factor").labels
    assert [labels[token] for token in (8582, 97, 245)] == [r"\xf0\x9f", r"\xa4", r"\x97"]
    assert len(set(labels)) == 50_257


# From TransformerLens's exploratory analysis demo.
IOI = {
    "When John and Mary went to the shops,{} gave the bag to": (" John", " Mary"),
    "When Tom and James went to the park,{} gave the ball to": (" James", " Tom"),
    "When Dan and Sid went to the shops,{} gave an apple to": (" Sid", " Dan"),
    "After Martin and Amy went to the park,{} gave a drink to": (" Amy", " Martin"),
}
SITE_EFFECTS = {
    "output": {(5, 5): 0.343, (8, 6): 0.319, (8, 10): 0.278, (9, 9): 0.264, (3, 0): 0.116}
    | {(11, 10): -0.278, (10, 7): -0.480},
    "pattern": {(5, 5): 0.344, (9, 9): 0.277, (10, 7): -0.505},
    "value": {(8, 6): 0.317, (8, 10): 0.273, (7, 9): 0.208},
}
EDGE_EFFECTS = {
    HeadEdge("V", Head(5, 5), Head(8, 6)): 0.201,
    HeadEdge("Q", Head(8, 6), Head(9, 9)): 0.138,
    HeadEdge("Q", Head(9, 9), Head(10, 7)): -0.288,
}


def test_patching(model):
    fillings = [(text, *names[::way]) for text, names in IOI.items() for way in (1, -1)]
    cells = [[text.format(used), text.format(other), other, used] for text, used, other in fillings]
    measured = Measurements(model, [encode_row(row, model.vocabulary, 1024) for row in cells])
    assert [measured.performance.clean, measured.performance.contrast] == pytest.approx(
        [3.5519, -3.5519], abs=1e-3
    )
    for site, expected in SITE_EFFECTS.items():
        targets = [HeadSite(Head(*head), site) for head in expected]
        found = measured.patched("heads", targets, PatchBatch.site_patch)
        effects = {trial.head: result.effect for trial, result in found.items()}
        assert effects == pytest.approx(expected, abs=1e-3)
    found = measured.patched("edges", list(EDGE_EFFECTS), edge_patch)
    effects = {edge: result.effect for edge, result in found.items()}
    assert effects == pytest.approx(EDGE_EFFECTS, abs=1e-3)


def test_relations(warm, gpt2):
    in_order = (ROOT / "data/pairs/successor.csv").read_text().splitlines(keepends=True)
    (gpt2 / "data/pairs/next-day.csv").write_text("".join(in_order[:7]))  # Monday to Saturday
    heads = by_head(run_stages(gpt2, ["relations"]), "relations/heads")
    assert heads.query("relation == 'next-number'")["verdict"].isna().all()  # L6H1 is outdone
    days, capitals = (heads[heads["relation"] == name] for name in ("next-day", "capitals"))
    assert days.loc["L9H1", ["accuracy", "reversed", "verdict"]].tolist() == [1, 0, "one way"]
    assert days.loc["L10H3", ["accuracy", "reversed"]].tolist() == pytest.approx([1 / 3, 0])
    best = capitals.loc[["L11H2", "L10H0", "L9H8", "L8H11"], ["accuracy", "reversed", "verdict"]]
    assert best.drop_duplicates().values.tolist() == [[1, 1, "both ways"]]
    assert heads.query("relation == 'successor' and verdict == 'one way'").index[0] == "L9H1"
    asked = call(gpt2, "qkov", "query", "--pairs", "data/pairs/next-day.csv", "-k", "2", "--csv")
    rows = pd.read_csv(io.StringIO(asked.stdout), skiprows=1)
    assert len(rows) == 12
    assert rows.loc[0, ["layer", "head", "accuracy", "source"]].tolist() == [9, 1, 1, " Monday"]


def test_every_head_of_layer_5_is_fitted_to_within_a_nat(model, factors):
    """Its heads mostly rest on BOS, which is the hard case for Newton's method."""
    text = "".join(file.read_text("utf-8") for file in sorted(ROOT.glob("data/corpus/*.txt")))
    windows = torch.tensor(model.vocabulary.encode(text)).unfold(0, 127, 127)[::5][:12]
    ids = torch.nn.functional.pad(windows, (1, 0), value=model.arch.bos)
    stream = model.embed(ids)
    for layer in range(5):
        stream = model.run_layer(layer, stream)
    layer_input = model.norm(stream)

    rule = RestingRule(positions=torch.tensor([0]), markers=torch.zeros(0, dtype=torch.int64))
    kinds = rule.kinds(ids)
    resting = kinds[0]
    description = fit._blank(model.arch, torch.rand(50_257).softmax(0), rule, torch.ones(12, 1) > 0)
    fit._fill_means(description, 5, kinds[:, 4:], resting[4:], layer_input[4:])
    regression = Regression(factors.E(5).vectors, ids[4:], resting[4:])
    fit._fill_maps(description, 5, regression, layer_input[4:])
    surrogate = Surrogate(model, factors, description)
    queries = draw_queries(surrogate, 5, ids[:4], kinds[:, :4], layer_input[:4])
    description.weights[5] = term_weights(queries)

    real = []
    model.run_layer(5, stream[:4], pattern=lambda _, pattern: real.append(pattern))
    ours = surrogate.patterns(5, ids[:4])[-1].clamp(min=1e-12)
    divergence = torch.xlogy(real[0], real[0] / ours).sum(-1).mean((0, 2))
    assert divergence.max() < 1
