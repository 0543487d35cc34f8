"""Running a graph, against hooks on transformers, and its gradients against finite steps."""

import pytest
import torch
from torch.nn.functional import layer_norm, scaled_dot_product_attention

from qkov.analyses.graph.run import GraphRun, Plan, falls_without, scores
from qkov.analyses.graph.search import edge_gradients
from qkov.analyses.graph.wiring import Wiring
from qkov.analyses.graph.work import batches_of
from qkov.engine.line import midpoints
from qkov.models.run.model import Model
from tests.made_models import FAMILIES, legacy_state, write_huggingface, write_legacy
from tests.plain_graph import PlainGraph
from tests.test_other_models import factor, published
from tests.test_patching import ROWS


def random_graph(wiring, share, seed):
    draws = torch.rand(wiring.full.shape, generator=torch.Generator().manual_seed(seed))
    graph = wiring.full & (draws < share)
    graph[-1, -1] = True  # so that something reaches the logits
    return graph


def names(wiring, graph):
    edges = map(wiring.edge, graph.view(-1).nonzero().squeeze(1).tolist())
    return {(str(sender), str(receiver), kind) for sender, receiver, kind in edges}


def assert_equal_leads(model, their_logits):
    wiring = Wiring(model.arch)
    distances = []
    for seed, share in enumerate((0.3, 0.7)):
        graph = random_graph(wiring, share, seed)
        for batch in batches_of(model, ROWS):
            found = GraphRun(batch, Plan(wiring, graph), graph.float()).leads
            for row, lead in zip(batch.rows, found, strict=True):
                logits = their_logits(row.text, row.contrast, names(wiring, graph))
                expected = logits[row.answer[0]] - logits[row.versus[0]]
                assert float(lead) == pytest.approx(float(expected), abs=1e-4)
            ends = torch.stack([batch.text_leads, batch.contrast_leads])
            distances.append(float((found - ends).abs().min()))
    assert max(distances) > 0.01, "these graphs would pass as the text or the contrast"


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", ["gpt2", "gpt_neox", "llama", "mistral", "mixtral", "qwen3", "gemma2", "gemma3_text"]
)
def test_a_random_graph_is_a_plain_hook_and_rerun(made, family):
    model, real = made(family)
    assert_equal_leads(model, PlainGraph(real).logits)


@pytest.mark.slow
def test_so_it_is_where_one_norm_spans_a_layer_s_queries(tmp_path):
    files = write_huggingface(tmp_path / "m", "olmo2")
    model = Model.load(factor(tmp_path, files) / "data/factor")
    assert_equal_leads(model, PlainGraph(published(files)).logits)


@pytest.mark.parametrize("shortformer", [False, True])
def test_so_it_is_in_an_attention_only_model(tmp_path, shortformer):
    w = legacy_state()

    def normed(stream, name):
        return layer_norm(stream, [24], w[f"{name}.w"], w[f"{name}.b"])

    def their_logits(text, contrast, edges):
        positions = w["pos_embed.W_pos"][: len(text)]
        start = w["embed.W_E"][contrast] + (0 if shortformer else positions)
        changes = {"embedding": w["embed.W_E"][text] - w["embed.W_E"][contrast]}

        def stream(*receiver):
            return start + sum(changes[one] for one in changes if (one, *receiver) in edges)

        def written(block, head, streams):
            q, k, v = (
                (normed(own, f"{block}.ln1") + positions * (shortformer and kind != "V"))
                @ w[f"{block}.attn.W_{kind}"][head]
                + w[f"{block}.attn.b_{kind}"][head]
                for kind, own in zip("QKV", streams, strict=True)
            )
            mixed = scaled_dot_product_attention(q, k, v, is_causal=True)
            return mixed @ w[f"{block}.attn.W_O"][head]

        for layer, block in enumerate(["blocks.0", "blocks.1"]):
            before = [written(block, head, [start] * 3) for head in range(3)]
            for head in range(3):
                own = [stream(f"L{layer}H{head}", kind) for kind in "QKV"]
                changes[f"L{layer}H{head}"] = written(block, head, own) - before[head]
            start = start + sum(before) + w[f"{block}.attn.b_O"]
        final = normed(stream("logits", ""), "ln_final")[-1]
        return final @ w["unembed.W_U"] + w["unembed.b_U"]

    files = write_legacy(tmp_path / "m", shortformer_pos=shortformer)
    assert_equal_leads(Model.load(factor(tmp_path, files) / "data/factor"), their_logits)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_empty_graph_gives_the_contrast_and_the_full_one_the_text(made, family):
    model, real = made(family)
    wiring = Wiring(model.arch)
    for row in ROWS:
        (batch,) = batches_of(model, [row])
        for graph, ids in ((wiring.graph([]), row.contrast), (wiring.full, row.text)):
            logits = real(torch.tensor([ids])).logits[0, -1]
            (lead,) = GraphRun(batch, Plan(wiring, graph), graph.float()).leads
            assert abs(lead - logits[row.answer[0]] + logits[row.versus[0]]) < 1e-4
    _, full = scores(wiring, [wiring.graph([]), wiring.full], batches_of(model, ROWS))
    assert full == pytest.approx((1, 0), abs=1e-3)


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "olmo2"])
def test_leaving_an_edge_out_of_a_run_is_running_the_smaller_graph(made, family):
    model, _ = made(family)
    wiring = Wiring(model.arch)
    graph = wiring.without_dead_ends(random_graph(wiring, 0.4, seed=2))
    parts = [wiring.graph(place) for place in graph.view(-1).nonzero()[::3]]
    batches = list(batches_of(model, ROWS))
    whole, *smaller = scores(wiring, [graph, *(graph & ~part for part in parts)], batches)
    falls = falls_without(wiring, graph, parts, batches)
    assert falls == pytest.approx([whole.kept - one.kept for one in smaller], abs=1e-3)
    assert max(map(abs, falls)) > 0.01


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "gemma2", "olmo2"])
@pytest.mark.parametrize("share", [1, 0.1])  # of the masks that are not 0
def test_the_gradient_in_the_masks_is_the_slope_of_a_small_step(made, family, share):
    model, _ = made(family)
    wiring = Wiring(model.arch)
    plan = Plan(wiring, wiring.full)
    (batch,) = batches_of(model, ROWS[:1])
    generator = torch.Generator().manual_seed(0)
    masks = torch.rand(wiring.full.shape, generator=generator) * random_graph(wiring, share, 0)
    direction = torch.randn(wiring.full.shape, generator=generator) * wiring.full
    slopes = GraphRun(batch, plan, masks, with_gradients=True).gradients(torch.ones(1)).masks
    ahead, behind = (GraphRun(batch, plan, masks + s * direction).leads for s in (3e-3, -3e-3))
    expected = float(ahead - behind) / 6e-3
    assert float((slopes * direction).sum()) == pytest.approx(expected, rel=0.01, abs=5e-4)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_eap_ig_s_edges_out_of_the_embedding_sum_to_the_gap(made, family):
    model, real = made(family)
    row = ROWS[0]
    on_text, on_contrast = (real(torch.tensor([ids])).logits[0, -1] for ids in row[:2])
    rise = on_text - on_contrast
    (batch,) = batches_of(model, [row])
    found = edge_gradients(Wiring(model.arch), [(batch, midpoints(40))], whole_change=True)
    gap = float(rise[row.answer[0]] - rise[row.versus[0]])
    assert float(found[:, 0].sum()) == pytest.approx(gap, rel=0.01)
