"""Sets of answers, and the share that needs no head, against transformers with plain hooks."""

import json
import re
import shutil
from contextlib import ExitStack
from functools import partial

import pandas as pd
import pytest
import torch

from qkov.analyses.patching.measure import Measurements
from qkov.api import Circuits
from qkov.inputs.tasks import Row
from qkov.models.run.model import Model
from tests.projects import figures_unpainted, run_stages, table

# The first two share a batch, with sets of different sizes that have tokens in common.
ROWS = [
    Row([0, 5, 6, 7, 8], [0, 5, 60, 7, 8], [10, 11, 12], [13]),
    Row([0, 3, 4, 20, 21, 22], [0, 3, 4, 90, 21, 22], [13, 40], list(range(100, 160))),
    Row([0, 30, 31, 32], [0, 30, 31, 33], [14], [15, 10]),
]


def lead_of(logits, row):
    probabilities = logits.softmax(-1)
    return probabilities[row.answer].sum().log() - probabilities[row.versus].sum().log()


def run(real, ids, change=lambda layer, outputs: outputs):
    """The last position's logits and final stream, and each layer's heads, side by side."""
    heads = []
    final = []

    def hook(layer, _, inputs):
        heads.append(inputs[0])
        return change(layer, inputs[0])

    with ExitStack() as hooks, torch.no_grad():
        for layer, block in enumerate(real.model.layers):
            projection = block.self_attn.o_proj
            hooks.enter_context(projection.register_forward_pre_hook(partial(hook, layer)))
        norm = real.model.norm
        hooks.enter_context(norm.register_forward_pre_hook(lambda _, given: final.extend(given)))
        logits = real(torch.tensor([ids])).logits[0, -1]
    return logits, final[0][0, -1], heads


def mean_lead(real, ids_of, change_of=None):
    leads = []
    for row in ROWS:
        change = [change_of(row)] if change_of else []
        logits, _, _ = run(real, ids_of(row), *change)
        leads.append(lead_of(logits, row))
    return float(torch.stack(leads).mean())


def columns_of(head, model):
    width = model.arch.d_head
    return slice(head.head * width, (head.head + 1) * width)


@pytest.mark.parametrize("family", ["llama", "gemma2"])  # the second caps its logits
def test_leads_and_patches(made, family):
    model, real = made(family)
    measured = Measurements(model, ROWS)
    on_text = mean_lead(real, lambda row: row.text)
    on_contrast = mean_lead(real, lambda row: row.contrast)
    gap = on_text - on_contrast
    assert measured.performance.clean == pytest.approx(on_text, abs=1e-4)
    assert measured.performance.contrast == pytest.approx(on_contrast, abs=1e-4)

    def one_head_from_text(head, row):
        _, _, from_text = run(real, row.text)

        def change(layer, outputs):
            patched = outputs.clone()
            if layer == head.layer:
                own = columns_of(head, model)
                patched[..., own] = from_text[layer][..., own]
            return patched

        return change

    for head, found in measured.output_effects(model.arch.heads()).items():
        patched = mean_lead(real, lambda row: row.contrast, partial(one_head_from_text, head))
        assert found.effect * gap == pytest.approx(patched - on_contrast, abs=1e-4), head


def test_direct_pushes_follow_the_lead_s_mean_slope_between_the_runs(made):
    model, real = made("llama")
    measured = Measurements(model, ROWS)
    gain = real.model.norm.weight.detach()
    pushes = dict.fromkeys(model.arch.heads(), 0.0)
    for row in ROWS:
        runs = {1: run(real, row.text), -1: run(real, row.contrast)}
        steps = torch.linspace(0.0025, 0.9975, 200)[:, None]
        line = runs[-1][0].lerp(runs[1][0], steps)
        with torch.enable_grad():
            line.requires_grad_()
            (slopes,) = torch.autograd.grad(sum(lead_of(logits, row) for logits in line), line)
        direction = slopes.mean(0) @ real.lm_head.weight.detach() * gain
        for sign, (_, final, heads) in runs.items():
            scale = (final.square().mean() + real.config.rms_norm_eps).sqrt()
            for head in pushes:
                own = columns_of(head, model)
                W_O = real.model.layers[head.layer].self_attn.o_proj.weight.detach()[:, own]
                written = W_O @ heads[head.layer][0, -1, own]
                pushes[head] += sign * float(written @ direction / scale) / len(ROWS)
    found = {head: measured.direct_shares[head] * measured.gap for head in pushes}
    assert found == pytest.approx(pushes, abs=1e-3)
    assert max(map(abs, pushes.values())) > 0.05


def test_python_takes_sets_and_ids_as_files_do(small):
    circuits = Circuits(small)
    words = [" the", " of", " and"]
    ids = Model.load(small / "data/factor").vocabulary.encode("".join(words))
    texts = ("one of the", "one in the")
    expected = circuits.patch([(*texts, words[:2], words[2])], "output")
    eap_ig = {"clean": texts[0], "corrupted": texts[1], "correct_idx": [str(ids[:2])]}
    auto_circuit = {"clean": texts[0], "corrupt": texts[1], "answers": words[:2]}
    for rows in (
        [(*texts, ids[:2], ids[2])],
        pd.DataFrame(eap_ig | {"incorrect_idx": ids[2]}),
        [auto_circuit | {"wrong_answers": words[2:]}],
    ):
        pd.testing.assert_frame_equal(circuits.patch(rows, "output"), expected)


@pytest.fixture(scope="module")
def shown(small, once):
    """Tasks whose answers are the small model's own favourites, so that it can do them."""

    def fill(folder):
        shutil.copytree(small, folder, dirs_exist_ok=True)
        model = Model.load(folder / "data/factor")
        (folder / "mine").mkdir()

        def last_logits(text):
            return model.logits(model(model.vocabulary.prompt(text, 64, "text")))[-1]

        def write(name, text, contrast, **answers):
            record = {"text": text, "contrast": contrast, **answers}
            (folder / f"mine/{name}.jsonl").write_text(json.dumps(record))

        on_text = last_logits("one of")
        ranked = (on_text - last_logits("one in")).argsort(descending=True)
        write("last", "one of", "one in", answer_id=ranked[:3].tolist(), versus_id=int(ranked[-1]))
        write("fails", "one of", "one of", answer="the", versus=" and")
        on_text = last_logits("one of the")
        ranked = (on_text - last_logits("one in the")).argsort()
        is_beaten = on_text[ranked] < on_text[model.vocabulary.pieces("the")[0]]
        weakest = int(ranked[is_beaten][0])
        write("works", "one of the", "one in the", answer="the", versus_id=weakest)
        with figures_unpainted():
            run_stages(
                folder,
                ["patching", "graph", "report", "explorer"],
                {"patching.path": "mine", "graph.edges": 128},
            )

    return once("shown-tasks", fill)


@pytest.mark.slow
def test_the_report_gives_sets_the_graphs_and_the_notes_that_explain_a_failure(shown):
    summary = table(shown, "graph/summary").set_index("task")
    report = (shown / "reports/report.md").read_text("utf-8")
    parts = re.split(r"\n(?:### |\*\*)Task `", report)[1:]
    by_task = {part.partition("`")[0]: part.split("\n## ")[0] for part in parts}
    fails, last, works = (by_task[name] for name in ("fails", "last", "works"))
    assert "cannot do this task" in fails
    assert 'Did you mean " the"?' in fails
    assert table(shown, "patching/problems")["task"].tolist() == ["fails"]
    assert f"keeps {summary['kept']['works']:.0%}** of the gap" in works
    assert "too few rows to hold any out" in works
    assert "(with 2 others) should beat" in last
    assert f"keeps {summary['kept']['last']:.0%}** of the gap" in last


def test_the_explorer_gives_sets(shown, visit):
    assert "(with 2 others) should beat" in visit(shown, task="last").inner_text("main")
