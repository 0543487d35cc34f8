"""What is said of a head, against the model itself and against the evidence on its page."""

import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qkov.analyses.describe import row_trust
from qkov.analyses.describe.rules import Classes, Sources, k_means, source_kinds
from qkov.analyses.describe.scoring import Passages
from qkov.analyses.describe.text import split_corpus
from qkov.api import Circuits
from qkov.circuits.components import Head
from qkov.circuits.factors import Factors
from qkov.circuits.vocabulary import quote
from qkov.measures.corpus import Corpus
from qkov.measures.description import load_description
from qkov.measures.surrogate import Surrogate
from qkov.models.run.model import Model
from tests.projects import by_head, params_of, table


def held_out(folder):
    model = Model.load(folder / "data/factor")
    corpus = Corpus.load(folder / "data/corpus_stats")
    return model, split_corpus(model, corpus, params_of("describe")).held_out


@given(st.lists(st.integers(1, 5), min_size=2, max_size=9))
def test_each_kind_of_source_is_what_a_loop_finds(tokens):
    ids = [0, *tokens]
    of_token = torch.tensor([[0, 1 + token % 2] for token in range(6)])
    is_text = torch.tensor([ids]) > 0
    pattern = torch.rand(len(ids), len(ids), generator=torch.Generator().manual_seed(0)).tril()
    pattern[:, 0] = 0
    classes = Classes(of_token, list("abc"), torch.ones(6, dtype=torch.bool), list("abc"))
    sources = Sources(classes, torch.tensor([ids]), is_text)
    read = sources.read_by(pattern[None, None])
    by_class = torch.zeros(4, read.shape[-1])  # the last is any class
    for dest, token in enumerate(ids):
        earlier = range(1, dest)
        members = [[at for at in earlier if number in of_token[ids[at]]] for number in range(3)]
        copies = [at for at in earlier if ids[at] == token]
        kinds = [*members, *(own[-1:] for own in members)]
        kinds += [[at + 1 for at in own[-1:]] for own in members]
        kinds += [
            copies,
            [at + 1 for at in copies],
            [at for at in earlier if ids[at] % 2 == token % 2],
        ]
        expected = [sum(float(pattern[dest, at]) for at in own if at < dest) for own in kinds]
        assert read[0, dest, 0].tolist() == pytest.approx(expected, abs=1e-5)
        if dest:
            masks = (sources.of_kind(kind)[0, dest] for kind in source_kinds(3))
            by_mask = [float(pattern[dest] @ mask.float()) for mask in masks]
            assert by_mask == pytest.approx(expected, abs=1e-5)
        by_class[[*of_token[token].tolist(), -1]] += torch.tensor(expected)
    assert torch.allclose(sources.summed(read)[0], by_class, atol=1e-4)


def test_k_means_finds_clusters_that_are_far_apart():
    centres = 10 * torch.eye(3)
    noise = torch.randn(90, 3, generator=torch.Generator().manual_seed(0))
    found = k_means(
        centres[torch.arange(90) // 30][[0, *range(30, 60), *range(1, 30), *range(60, 90)]] + noise,
        3,
    )
    assert torch.cdist(centres, found).amin(1).max() < 0.6


def test_the_induction_rule_s_numbers_are_counted_from_the_attention(tiny):
    model, windows = held_out(tiny(2))
    circuits = Circuits(tiny(2))
    on_sources = on_text = in_all = queries = 0
    for ids in windows.tolist():
        pattern = circuits.attention(ids)[1, 2]
        for dest in range(1, len(ids)):
            sources = [at for at in range(2, dest) if ids[at - 1] == ids[dest]]
            in_all += pattern[dest, 1:].sum()
            if sources and model.vocabulary.labels[ids[dest]].strip():
                queries += 1
                on_sources += pattern[dest, sources].sum()
                on_text += pattern[dest, 1:].sum()
    rule = by_head(tiny(2), "describe/rules").loc[["L1H2"]].iloc[0]
    assert rule["text"] == "reads what followed an earlier copy of the current token"
    assert (rule["queries"], rule["holds"]) == (queries, True)
    assert [rule["attention"], rule["covers"]] == pytest.approx(
        [on_sources / on_text, on_sources / in_all], abs=1e-4
    )


def test_a_rule_s_example_is_a_pair_that_the_head_reads_in_the_model_s_own_text(tiny):
    dest, source = by_head(tiny(2), "describe/rules").loc[["L1H2"]].iloc[0]["example"]
    circuits = Circuits(tiny(2))
    written = table(tiny(2), "describe/windows").query("part == 'written'")
    seen = [0.0]
    for ids in written.groupby("window")["token_id"].agg(list):
        tokens = circuits.tokens(ids)
        if dest in tokens and source in tokens:
            pattern = circuits.attention(ids)[1, 2]
            places = [at for at in range(1, len(ids)) if tokens[at - 1 : at + 1] == [dest, source]]
            seen += list(pattern[np.array(tokens) == dest][:, places].ravel())
    assert max(seen) > 0.5


def test_a_head_that_goes_by_distance_alone_has_no_rule_that_holds(tiny):
    assert "L0H1" not in by_head(tiny(2), "describe/rules").query("holds").index


def test_row_trust_is_a_plain_addition_to_the_stream_and_a_rerun(small):
    model, windows = held_out(small)
    factors = Factors.load(small / "data/factor")
    surrogate = Surrogate(
        model, factors, load_description(small / "data/describe/description.safetensors")
    )
    ids = row_trust.passages_of(model, windows)
    common = surrogate.description.destinations
    head = Head(0, 1)
    correlations = []
    for source in row_trust.tried_sources(surrogate):
        value = factors.E(0).vectors[source] @ factors.W_V(head)

        def read_it(layer, outputs, value=value):
            if layer == head.layer:
                outputs[:, head.head, -1] += 0.3 * value

        moved = model.logits(model(ids, output=read_it)[:, -1]) - model.logits(model(ids)[:, -1])
        row = factors.ov(head).rows([source])[0]
        correlations.append(np.corrcoef(moved.mean(0)[common], row[common])[0, 1])
    assert by_head(small, "describe/heads")["row_trust"]["L0H1"] == pytest.approx(
        np.mean(correlations), abs=1e-3
    )


def test_a_head_made_to_read_its_word_moves_the_outputs_that_are_said(tiny):
    model, windows = held_out(tiny(2))
    factors = Factors.load(tiny(2) / "data/factor")
    ids = row_trust.passages_of(model, windows)
    plain = model.logits(model(ids)[:, -1])
    n_said = 0
    for row in table(tiny(2), "describe/heads").itertuples():
        word = model.vocabulary.one(row.tried_word, "")
        value = factors.E(row.layer).vectors[word] @ factors.W_V(Head(row.layer, row.head))

        def read_it(layer, outputs, row=row, value=value):
            if layer == row.layer:
                outputs[:, row.head, -1] += 0.3 * value

        moved = (model.logits(model(ids, output=read_it)[:, -1]) - plain).mean(0)
        for sign, outputs in ((1, row.raises), (-1, row.lowers)):
            for output in outputs:
                n_said += 1
                assert sign * moved[model.vocabulary.labels.index(output)] > 2.5 * moved.std()
    assert n_said >= 2


def test_whole_heads_replaced_is_the_api_s_model_with_every_head_described(small):
    model, windows = held_out(small)
    change = dict.fromkeys(map(str, model.arch.heads()), "described")
    losses = [Circuits(small).losses(ids, change) for ids in windows.tolist()]
    stored = table(small, "describe/substitution").set_index("terms")["loss"]
    assert stored["whole heads"] == pytest.approx(np.mean(losses), abs=1e-4)
    assert stored["values"] != pytest.approx(stored["whole heads"], abs=1e-3)


@pytest.mark.parametrize("layers", [1, 2])
def test_every_sentence_agrees_with_the_evidence_on_its_page(tiny, visit, layers):
    folder = tiny(layers)
    measured = by_head(folder, "describe/heads")
    for name, head in measured.iterrows():
        page = visit(folder, head=name)
        said = page.inner_text("#sentence")
        rules = [row.split("\t") for row in page.locator("#rules tbody tr").all_inner_texts()]
        holding = {
            (covers, text)
            for text, _, _, _, covers, verdict in rules
            if verdict == "holds" and int(covers[:-1]) >= 5
        }
        quoted = re.findall(
            r"spends (\d+%) .* on one rule: it (.*?)(?:, as when|\.(?: [A-Z]|$))", said
        )
        assert set(quoted) <= holding and len(quoted) == said.count("by distance"), name
        assert quoted or all(int(row[4][:-1]) <= 5 for row in rules if row[5] == "holds")
        is_near = head["on_last_three"] >= 0.5
        assert ("no broad rule holds" in said) == (not quoted and not is_near), name
        rests = f"Resting tokens get {head['on_resting']:.0%}" in said
        assert rests == (head["on_resting"] >= 0.5), name
        assert re.search(r"row trust (-?[\d.]+\d)", said)[1] == page.inner_text("#row_trust")
        assert ("table holds" in said) == (head["row_trust"] >= 0.5), name
        outputs = [*head["raises"], *head["lowers"]] if head["row_trust"] >= 0.5 else []
        assert ("Made to read" in said) == bool(outputs), name
        assert all(quote(output) in said.partition("Made to read")[2] for output in outputs)
        assert page.locator("#passages h3").all_inner_texts()[0].startswith("Typical")


def test_typical_passages_are_weaker_than_the_strongest(tiny):
    def peaks(name):
        rows = by_head(tiny(2), f"describe/{name}").loc["L1H2"].query("not resting")
        return rows.groupby("rank")["attention"].max()

    assert peaks("typical_passages").max() < peaks("passages").min()


def test_the_worked_step_is_cut_in_the_running_model(traced):
    text = "law fire horse stone tree gold law fire horse"
    folder = traced
    step = table(folder, "prompts/skip_trigram").iloc[0]
    assert (step["source"], step["out"]) == (" stone", " stone")  # the likeliest token
    model = Model.load(folder / "data/factor")

    def cut(layer, pattern):
        if layer == step["layer"]:
            pattern[step["head"], -1, 5] = 0

    p = model.logits(model(model.vocabulary.prompt(text, 64, ""), pattern=cut)[-1]).softmax(-1)
    assert step["probability_cut"] == pytest.approx(
        float(p[model.vocabulary.one(" stone", "")]), abs=1e-5
    )
    report = (folder / "reports/report.md").read_text("utf-8")
    assert f"can respond, leaves {step['probability_cut']:.4f}" in report


def test_typical_passages_come_from_the_middling_windows_in_which_the_head_does_not_rest(tiny):
    vocabulary = Model.load(tiny(2) / "data/factor").vocabulary
    word = next(filter(vocabulary.is_word, range(vocabulary.size)))
    on_previous = torch.tensor([0.95, 0.1, 0.8, 0.4, 0.2, 0.55, 0.6, 0.7, 0.9])  # in each window
    ids = torch.full((len(on_previous), 12), word)
    pattern = on_previous[:, None, None, None] * torch.ones(11).diag(-1)
    passages = Passages(vocabulary)
    passages.add(0, ids, torch.ones_like(ids, dtype=torch.bool), pattern, pattern)
    _, typical = passages.rows()
    peaks = typical.data.to_pandas().groupby("rank")["attention"].max()
    assert peaks.tolist() == pytest.approx([0.7, 0.8])
