"""Patching against a plain hook and rerun, and tasks as people write them."""

import csv
import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qkov.analyses.patching.batch import PATCH_SITES
from qkov.analyses.patching.edges import edge_effects
from qkov.analyses.patching.measure import Measurements
from qkov.circuits.components import Head
from qkov.inputs.task_files import read_task
from qkov.inputs.tasks import COLUMNS, Row
from qkov.models.run.hooks import HOOK_SITES
from qkov.models.run.model import Model
from qkov.runtime.errors import QkovError
from tests.made_models import ROOT, write_legacy
from tests.projects import by_head, run_stages, table
from tests.test_other_models import factor

ROWS = [
    Row([0, 5, 6, 7, 8, 9], [0, 5, 60, 7, 8, 9], [10], [11]),
    Row(
        [0, 3, 4, 20, 21, 22, 23, 24, 25, 26, 27],
        [0, 3, 4, 20, 21, 22, 23, 94, 25, 96, 27],
        [12],
        [13],
    ),
    Row([0, 30, 31, 32], [0, 30, 31, 33], [14], [15]),
]


def lead(model, row, ids, **hooks):
    logits = model.logits(model(ids, **hooks))[-1]
    return float(logits[row.answer[0]] - logits[row.versus[0]])


def swapping(head, value):
    def swap(layer, own):
        if layer == head.layer:
            own[head.head] = value[head.head]

    return swap


def plainly(model, hooks_for):
    """The effect and its error, from whole runs of one row at a time."""
    leads = []
    for row in ROWS:
        text, contrast = (model.record(ids, *HOOK_SITES) for ids in row[:2])
        patched = lead(model, row, row.contrast, **hooks_for(text, contrast))
        leads.append([lead(model, row, row.text), lead(model, row, row.contrast), patched])
    clean, contrast, patched = torch.tensor(leads).T
    shares = (patched - contrast) / (clean - contrast).mean()
    return [float(shares.mean()), float(shares.std() / len(ROWS) ** 0.5)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["learned", "shortformer", "gpt2", "gpt_neox", "mistral"])
def test_every_site_and_edge_is_a_plain_hook_and_rerun(made, tmp_path, kind):
    if kind in ("learned", "shortformer"):
        files = write_legacy(tmp_path / "m", shortformer_pos=kind == "shortformer")
        model = Model.load(factor(tmp_path, files) / "data/factor")
    else:
        model, _ = made(kind)
    measured = Measurements(model, ROWS)
    for (head, site), found in measured.site_effects(PATCH_SITES, 10**6, 0).items():

        def patch_site(text, _, head=head, site=site):
            return {site: swapping(head, text.at(site)[head.layer])}

        assert found[:2] == pytest.approx(plainly(model, patch_site), abs=1e-4), (head, site)

    for edge in list(edge_effects(measured, 10**6).itertuples())[::5]:

        def patch_edge(text, contrast, edge=edge):
            moved = (text.output[0] - contrast.output[0]) @ model.weights.W_O[0]
            site = {"Q": "query", "K": "key", "V": "value"}[edge.kind]
            read = []
            stream = contrast.stream[1] + moved[edge.from_head]
            model.run_layer(1, stream, **{site: lambda _, vectors: read.append(vectors)})
            return {site: swapping(Head(1, edge.to_head), read[0])}

        assert edge.effect == pytest.approx(plainly(model, patch_edge)[0], abs=1e-4), edge


@pytest.mark.parametrize("answers", [([10], [11]), ([10, 12, 14], [11, 13])])
def test_estimates_are_the_limit_of_small_patches(small, answers):
    model = Model.load(small / "data/factor")
    model.weights.W_E[60] = model.weights.W_E[6] + 0.01 * model.weights.W_E[60]
    measured = Measurements(model, [Row(*ROWS[0][:2], *answers)])
    sites = [measured.site_effects(PATCH_SITES, budget, 0).values() for budget in (0, 10**6)]
    edges = [edge_effects(measured, budget).itertuples() for budget in (0, 10**6)]
    for guessed, exact in (sites, edges):
        pairs = list(zip(guessed, exact, strict=True))
        assert all(run.exact and not guess.exact for guess, run in pairs)
        largest = max(abs(guess.effect) for guess, _ in pairs)
        assert max(abs(guess.effect - run.effect) for guess, run in pairs) < 0.05 * largest


def test_tiny_2l_s_repetition_runs_through_its_induction_circuit(tiny):
    heads = by_head(tiny(2), "patching/heads").query("task == 'repetition' and site == 'output'")
    assert {"L0H1", "L1H1", "L1H2"} <= set(heads.index[heads["effect"] >= 0.05])
    edges = table(tiny(2), "patching/edges").query("task == 'repetition' and exact")
    assert edges.nlargest(1, "effect")[["kind", "from_head"]].values.tolist() == [["K", 1]]
    places = by_head(tiny(2), "patching/positions").query("task == 'repetition'").loc["L1H2"]
    assert places["effect"].tolist()[:2] == pytest.approx([heads["effect"]["L1H2"], 0], abs=1e-5)


def write_task(file, rows):
    with file.open("w", newline="", encoding="utf-8") as out:
        csv.writer(out).writerows([COLUMNS, *rows])


def test_a_budget_leaves_marked_estimates(scratch):
    write_task(scratch / "one.csv", [["one of the", "one in the", " the", " and"]])
    run_stages(
        scratch,
        ["patching"],
        {"patching.path": "one.csv", "patching.budget": 7, "patching.edges": 4},
    )
    assert [table(scratch, f"patching/{x}")["exact"].sum() for x in ("heads", "edges")] == [7, 4]


def test_only_negligible_sites_are_left_as_estimates(scratch):
    write_task(scratch / "one.csv", [["one of the", "one in the", " the", " and"]])

    def heads(negligible):
        changes = {"patching.path": "one.csv", "patching.negligible": negligible}
        return table(run_stages(scratch, ["patching"], changes), "patching/heads")

    every, some = heads(0), heads(0.1)
    assert every["exact"].all() and 0 < some["exact"].sum() < len(some)
    assert some.query("not exact")["effect"].abs().max() < 0.1
    was_run = some["exact"]
    assert list(some["effect"][was_run]) == pytest.approx(list(every["effect"][was_run]), abs=1e-4)


@pytest.mark.slow
def test_bad_rows_are_named_and_good_ones_run(scratch, capsys):
    rows = [
        ["one of the", "one in the", " the", " and"],
        [" of the", " of the and", " the", " and"],
        [" of the", " in the", " the cat", " the dog"],
        ["of the", "", " the", " and"],
    ]
    write_task(scratch / "data/tasks/mine.csv", rows)
    write_task(scratch / "data/tasks/flat.csv", [["of the", "of the", "the", " and"]])
    run_stages(scratch, ["patching", "report"])
    said = capsys.readouterr().err
    for message in (
        'mine.csv, line 3: left out: text has 2 tokens (" of" " the"), and contrast has 3',
        "mine.csv, line 4: left out: answer (",
        "mine.csv, line 5: left out: contrast is empty",
        'flat.csv, line 2: note: "the" is taken as typed. Did you mean " the"?',
    ):
        assert message in said
    summary = table(scratch, "patching/summary").set_index("task")
    assert summary["prompts"]["mine"] == 1
    assert "flat" not in set(table(scratch, "patching/heads")["task"])
    flat = (scratch / "reports/report.md").read_text("utf-8").split("**Task `flat`**")[1]
    assert "cannot do this task" in flat.partition("\n")[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "text,contrast,answer\na,b,c\n",
            "line 1: there must be one column called versus",
        ),
        ("a.csv", "text,contrast,answer,versus\n" + "a,b,c,d\n" * 2001, "from 1 to 2,000"),
        ("a.csv", "text,contrast,answer,versus\na, b,c,d,e\n", "line 2 has 5 cells"),
        ("a.jsonl", '{"text": "a"}\n[1]\n', "line 2 is not a JSON object"),
        ("a.yaml", "rowz: 3\ntemplates: []", "Did you mean rows"),
        ("a.yaml", "templates: [{text: '{x}', contrast: a, answer: b, versus: c}]", "words.x"),
    ],
    ids=range(6),
)
def test_bad_files(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(QkovError, match=f"{name}.*{message}"):
        read_task("a", tmp_path / name)


CELLS = st.text('ab ,;\t|"\n=é', max_size=5).map(lambda cell: f"{cell}x")


@given(
    st.lists(st.lists(CELLS, min_size=4, max_size=4), min_size=1, max_size=4),
    st.sampled_from(",;\t{"),
)
def test_cells_are_taken_as_typed_however_the_file_is_saved(tmp_path_factory, rows, separator):
    file = tmp_path_factory.getbasetemp() / ("task.JSONL" if separator == "{" else "task.csv")
    with file.open("w", newline="", encoding="utf-8-sig") as out:
        if separator == "{":
            out.writelines(json.dumps(dict(zip(COLUMNS, row, strict=True))) + "\n" for row in rows)
        else:
            lines = [["My task"], [], ["", *map(str.title, COLUMNS), "Notes"]]
            csv.writer(out, delimiter=separator).writerows(
                lines + [[n, *x, ""] for n, x in enumerate(rows)]
            )
    assert [list(line.cells) for line in read_task("a", file).lines] == rows


def test_the_manual_s_template(tmp_path):
    page = (ROOT / "docs/patching.md").read_text("utf-8")
    (tmp_path / "a.yaml").write_text(page.split("```yaml\n")[1].split("```")[0])
    lines = [list(line.cells) for line in read_task("a", tmp_path / "a.yaml").lines]
    assert len(lines) == 6
    assert [
        "Anna met Ben, and Ben waved to",
        "Anna met Ben, and Anna waved to",
        " Anna",
        " Ben",
    ] in lines
