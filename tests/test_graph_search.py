"""The parts of the search that need no model."""

from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qkov.analyses.graph.nodes import LAST, ByPlace, named_places, verdict
from qkov.analyses.graph.search import split
from qkov.analyses.graph.sentence import sentence
from qkov.analyses.graph.wiring import Wiring
from qkov.circuits.architecture import Architecture, Layer
from qkov.circuits.components import End
from qkov.engine.search import soft_top
from qkov.inputs.tasks import Row

LAYER = Layer(scale=1, window=8, mlp="plain")
SIZES = {"d_model": 4, "d_head": 2, "context": 8, "vocab": 9, "bos": 0, "weight_count": 1}
KINDS = {"source": {}, "family": "", "norm": "layer", "eps": 0, "positions": "learned"}
ARCH = Architecture(n_heads=2, layers=[LAYER] * 3, **SIZES, **KINDS)
SEEDS = st.integers(0, 10**6)


def test_gpt2_has_the_edges_that_mib_counts():
    assert Wiring(replace(ARCH, n_heads=12, layers=[LAYER] * 12)).full.sum() == 32_491


@given(SEEDS, st.floats(0.02, 0.4))
def test_dead_ends_are_the_edges_that_no_walk_from_end_to_end_takes(seed, share):
    wiring = Wiring(ARCH)
    draws = torch.rand(wiring.full.shape, generator=torch.Generator().manual_seed(seed))
    graph = wiring.full & (draws < share)
    edges = {place: wiring.edge(place) for place in graph.view(-1).nonzero().squeeze(1).tolist()}
    fed = {End.EMBEDDING}
    read = {End.LOGITS}
    for _ in edges:
        fed |= {edge.receiver for edge in edges.values() if edge.sender in fed}
        read |= {edge.sender for edge in edges.values() if edge.receiver in read}
    live = [place for place, edge in edges.items() if edge.sender in fed and edge.receiver in read]
    assert torch.equal(wiring.without_dead_ends(graph), wiring.graph(live))


@given(SEEDS, st.integers(1, 30))
def test_soft_masks_sum_to_the_size_whatever_the_scores_do(seed, size):
    scores = 5 * torch.randn(60, generator=torch.Generator().manual_seed(seed))
    with torch.enable_grad():
        masks = soft_top(scores.requires_grad_(), size)
        (slopes,) = torch.autograd.grad(masks.sum(), scores)
    assert float(masks.detach().sum()) == pytest.approx(size, abs=1e-3)
    assert slopes.abs().max() < 1e-5
    assert (masks[scores.argsort()].diff() >= 0).all()


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 9)), min_size=1))
def test_no_held_out_text_was_searched_on(triples):
    rows = [Row([0, first, word], [0, first, other], [1], [2]) for first, word, other in triples]
    searched, held_out = split(rows)
    assert searched[0] is rows[0]
    assert sorted(searched + held_out) == sorted(rows)
    assert not {tuple(row.text) for row in searched} & {tuple(row.text) for row in held_out}


def test_a_row_and_its_mirror_stay_together_and_a_third_is_held_out():
    rows = [Row([0, n, 1], [0, n, 2], [3], [4]) for n in range(72)]
    mirrors = [Row(row.contrast, row.text, row.versus, row.answer) for row in rows]
    searched, held_out = split(rows + mirrors)
    assert (len(searched), len(held_out)) == (96, 48)
    assert not {row.text[1] for row in searched} & {row.text[1] for row in held_out}
    assert split(rows[:11]) == (rows[:11], [])


def test_a_place_is_followed_by_what_it_is_from_row_to_row():
    # <s> John and Mary went , John gave; and <s> When Mary and John went , John gave
    rows = [
        Row([0, 1, 2, 3, 4, 5, 1, 6], [0, 1, 2, 3, 4, 5, 3, 6], [3], [1]),
        Row([0, 7, 3, 2, 1, 4, 5, 1, 6], [0, 7, 3, 2, 1, 4, 5, 3, 6], [3], [1]),
    ]
    on_mary = ByPlace(rows[0])
    for row in rows:
        on_mary.add(named_places(row), [0.9 * (token == 3) for token in row.text])
    assert on_mary.ranked(range(8))[0] == ("the earlier copy of the answer", 3, 0.9)


@pytest.mark.parametrize(
    ("tests", "helps", "said"),
    [
        ((-0.04, 0.2, -0.04), None, "tests disagree: -0.04 of the gap in the model, and +0.20 in"),
        ((0.1, -0.3, 0.1), None, "tests disagree: +0.10 of the gap in the model, and -0.30 in"),
        ((-0.001, 0.2, 0), True, "It helps: +0.00 of the gap"),
        ((-0.3, -0.1, -0.2), False, "opposes the answer: -0.30 of the gap in the model (-0.20 on"),
    ],
)
def test_a_node_has_a_verdict_only_if_its_two_tests_agree(tests, helps, said):
    assert verdict(*tests[:2]) is helps
    numbers = dict(zip(("effect", "in_graph_effect", "position_effect"), tests, strict=True))
    node = SimpleNamespace(position_name=LAST, source=None, table_rank=None, helps=helps, **numbers)
    edges = pd.DataFrame({"receiver": ["logits"], "input": "", "effect": 0.1})
    assert said in sentence(node, edges, ["a"])
