"""The explorer's pages, against the tables that they show."""

import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from qkov.api import Circuits
from qkov.report.explorer import rows
from qkov.report.figures.heads import ROLES
from qkov.report.reliability import without_noisy_outputs
from qkov.report.tokens import visible
from qkov.store.run import Run
from tests.browsing import assert_entries, chromium, of_head, rewrite, shown_rows
from tests.made_models import legacy_state, write_legacy
from tests.projects import SMALL, STAGES, by_head, outputs, run_stages, table


def test_missing_chromium_is_a_failure_that_says_how_to_get_it(playwright, monkeypatch):
    monkeypatch.setenv("QKOV_CHROMIUM", "nope")
    with pytest.raises(pytest.fail.Exception, match=r"apt-get install chromium.*QKOV_CHROMIUM"):
        chromium(playwright)


def test_the_map_shows_each_role_and_loads_no_rows(scratch, visit):
    rewrite(scratch, "roles/heads", "role", lambda old: np.resize(list(ROLES), len(old)))
    page = visit(run_stages(scratch, ["explorer"]))
    roles = table(scratch, "roles/heads")["role"]
    assert page.locator(".map a").all_text_contents() == [ROLES[role][0] for role in roles]
    expect(page.locator(".map a").first).to_have_css("background-color", "rgb(0, 158, 115)")
    assert page.locator("script[src^='data/']:not([src$='live.js'])").count() == 1


def test_a_head_matches_its_tables(site, visit):
    page = visit(site, head="L1H1")
    notable = of_head(site, "tables/skip_trigrams")["source"]
    named = table(site, "examples/tokens")["source"].unique()
    for section, name, sources, top in (
        ("rows", "tables", notable, 5),
        ("examples", "examples", named, 10),
    ):
        qk, ov = (of_head(site, f"{name}/{side}") for side in ("qk", "ov"))
        shown = shown_rows(page, section)[: len(sources)]
        for source, cells in zip(sources, shown, strict=True):
            assert cells[0][0] == [visible(source)]
            assert_entries(cells[1], qk, source, top)
            assert_entries(cells[2], ov, source, top)
    assert "fewer rows than the Parquet: the top 5 for 200" in page.inner_text("#rows .coverage")
    assert "every row" in page.inner_text("#examples .coverage")

    head = by_head(site, "roles/heads").loc["L1H1"]
    assert head["role"] in page.inner_text("#role")
    assert page.inner_text("#sentence") == head["sentence"]
    scores = ["effect", "direct_share", "trust", "qk_trust", "ov_trust", "copy_score", "induction"]
    shown = [float(page.inner_text(f"#{score}")) for score in scores]
    assert shown == pytest.approx(head[scores].tolist(), abs=0.0051)
    values = of_head(site, "eigen/eigenvalues")
    dots = page.eval_on_selector_all("#disc [cx]", "dots => dots.map(d => d.cx.baseVal.value / 80)")
    radius = np.hypot(values["real"], values["imag"]).max()
    np.testing.assert_allclose(dots, values["real"] / radius, atol=1e-3)
    profile = of_head(site, "positional/attention").query("basis == 'text'")["attention"]
    bars = [float(text.split()[-1]) for text in page.locator("rect.up").all_text_contents()]
    np.testing.assert_allclose(bars, profile[:16], atol=1e-3)


def test_a_large_table_keeps_the_notable_and_the_commonest(scratch, visit, monkeypatch):
    monkeypatch.setattr(rows, "SOURCES_IN_ONE", 7)
    page = visit(run_stages(scratch, ["explorer"]), head="L1H1")
    notable = of_head(scratch, "tables/skip_trigrams")["source"][:7]
    common = table(scratch, "corpus_stats/frequencies").nlargest(7, "p")["token"]
    wanted = [visible(source) for source in dict.fromkeys([*notable, *common])]
    assert [cells[0][0][0] for cells in shown_rows(page, "rows")][: len(wanted)] == wanted
    assert f"for {len(wanted)} sources" in page.inner_text("#rows .coverage")


@pytest.mark.parametrize("head", ["", "L1H1"])
def test_a_prompt_matches_its_attribution(site, visit, head):
    page = visit(site, prompt="ralph", head=head)
    tokens = table(site, "prompts/tokens").query("prompt == 'ralph' and part == 'text'")["token"]
    parts = table(site, "prompts/attribution").query("prompt == 'ralph' and component == 'head'")
    parts = (parts.query("layer == 1 and head == 1") if head else parts).groupby("position")
    for kind, wanted in (("attention", parts["attention"].mean()), ("push", parts["push"].sum())):
        assert page.locator(f"#{kind} a").all_text_contents() == [visible(t) for t in tokens]
        shown = [float(text) for text in page.locator(f"#{kind} small").all_text_contents()]
        np.testing.assert_allclose(shown, wanted, atol=0.0052)


def test_a_run_with_parts_left_out(scratch, visit):
    run_stages(scratch, ["explorer"])
    for column in ("qk_trust", "ov_trust", "copy_score"):
        rewrite(scratch, "roles/heads", column, lambda old: [None] * len(old))
    changes = {"tables.heads": ["L1H1"], "tables.top_k": 2, "examples.tokens": [], "prompts": {}}
    run_stages(scratch, ["tables", "examples", "prompts", "explorer"], changes)
    assert "L0H0 is not in the tables" in visit(scratch, head="L0H0").inner_text("#rows")
    page = visit(scratch, head="L1H1")
    assert page.locator("#qk_trust, #ov_trust").all_inner_texts() == ["n/a", "n/a"]
    assert "every row" in page.inner_text(".coverage")
    assert "no prompts" in visit(scratch, prompts="").inner_text("main")
    assert not list(scratch.glob("reports/explorer/data/prompt-*"))


def test_a_model_without_layers_shows_its_bigrams(tmp_path, visit):
    write_legacy(tmp_path / "models/flat", legacy_state(layers=0))
    stages = [stage for stage in STAGES if stage not in ("bugs", "report")]
    run_stages(tmp_path, stages, SMALL | {"model.name": "models/flat"})
    source = table(tmp_path, "corpus_stats/frequencies").nlargest(1, "p")["token"].item()
    first = shown_rows(visit(tmp_path), "rows")[0]
    assert_entries(first[1], table(tmp_path, "tables/bigram"), source, 5)
    assert "Direct path" in visit(tmp_path, prompt="ralph").inner_text("#totals")
    assert visit(tmp_path, token=source).locator("#direct .token").count() == 5


def test_the_map_is_coloured_and_sorted_by_any_score(site, visit):
    page, scores = visit(site), by_head(site, "roles/heads")["copy_score"]
    page.select_option("#by", "copy_score")
    shown = [float(text) for text in page.locator(".map a").all_text_contents()]
    np.testing.assert_allclose(shown, scores, atol=0.0051)
    order = list(scores.sort_values(ascending=False).index)
    assert [cells[0][0][0] for cells in shown_rows(page, "ranked")] == order
    assert page.url.endswith("#by=copy_score")


def test_a_head_s_passages_and_feeders_match_the_describe_stage(site, visit):
    page = visit(site, head="L1H1")
    passage = of_head(site, "describe/passages").query("rank == 1").tail(5)
    for n, column in enumerate(("attention", "described")):
        titles = (
            page.locator("#strongest .text")
            .nth(n)
            .locator("[title]")
            .evaluate_all("all => all.map(x => +x.title)")
        )
        np.testing.assert_allclose(titles[-5:], passage[column], atol=0.0056)
    keys = table(site, "describe/links").query("kind == 'K' and to_head == 1 and share >= 0.02")
    feeders = [f"L0H{n}" for n in keys.sort_values("share", ascending=False)["from_head"]]
    assert shown_rows(page, "links")[1][1][0] == feeders != []


def test_a_suppressing_head_shows_what_it_lowers(scratch, visit):
    for name in ("eigen/heads", "roles/heads"):
        rewrite(scratch, name, "copy_score", lambda old: [-1.0] * len(old))
    run_stages(scratch, ["tokens", "explorer"])
    first = shown_rows(visit(scratch, head="L1H1"), "lowered")[0]
    lowest = Circuits(scratch).ov("L1H1").top(first[0][0][0], 4, negative=True)
    assert_entries(first[2], lowest, lowest["source"][0], 4, 0.051)


@pytest.mark.parametrize(
    ("column", "value", "warning"),
    [
        ("row_trust", 0.1, "do not follow this head's OV rows"),
        ("copy_score", -0.95, "lowers what it reads"),
    ],
)
def test_noisy_outputs_are_left_out_of_every_page(site, scratch, visit, column, value, warning):
    output = of_head(site, "tables/skip_trigrams")["out"].iloc[0]
    assert visit(site, token=output).locator("#output").count() == 1
    assert visit(site, head="L1H1").locator("#work").count() == 1
    heads = Run(site / "data").table("roles/heads")
    assert not without_noisy_outputs(Run(site / "data"), heads).empty

    rewrite(scratch, "roles/heads", column, lambda old: [value] * len(old))
    run_stages(scratch, ["explorer"])
    assert visit(scratch, token=output).locator("#output").count() == 0
    page = visit(scratch, head="L1H1")
    assert page.locator("#work").count() == 0
    assert warning in page.inner_text("#rows .warning")
    assert without_noisy_outputs(Run(scratch / "data"), heads).empty


def test_a_long_versus_prompt_states_its_finding_on_one_scale_and_marks_its_contrast(
    scratch, visit
):
    start = " of the" * 25
    prompt = {
        "text": f"{start} in the",
        "contrast": f"{start} on the",
        "answer": " the cat",
        "versus": " and",
    }
    page = visit(
        run_stages(scratch, ["prompts", "explorer"], {"prompts": {"a": prompt}}),
        prompt="a",
        head="L1H1",
    )
    parts = table(scratch, "prompts/contrast_attribution").query("layer == 1 and head == 1")
    shown = page.locator("#contrast-push small").all_text_contents()
    np.testing.assert_allclose(list(map(float, shown)), parts["push"], atol=0.0052)
    assert page.locator("#push .changed a, #contrast-push .changed a").all_text_contents() == [
        "␣in",
        "␣on",
    ]
    pushes = (
        table(scratch, "prompts/parts").query("kind != 'biases'").set_index("component")["push"]
    )
    assert f"largest push is from {pushes.idxmax()} " in page.inner_text("#sentence")
    text = page.inner_text("main")
    assert "the product of theirs" in text and "+-" not in text
    largest = float(re.search(r"Full colour is ([\d.]+) for", text)[1])
    styles = page.locator("#contrast-push .strip > span").evaluate_all(
        "x => x.map(y => y.getAttribute('style'))"
    )
    strengths = [float(re.search(r"([\d.]+)%", style)[1]) for style in styles]
    np.testing.assert_allclose(strengths, 65 * abs(parts["push"]) / largest, atol=1)


def test_tasks_and_relations_match_their_tables(tiny, visit):
    folder = tiny(2)
    page = visit(folder, task="repetition", site="key")
    keys = table(folder, "patching/heads").query("task == 'repetition' and site == 'key'")
    cells = page.locator(".map a").all_text_contents()
    np.testing.assert_allclose([float(x.lstrip("≈")) for x in cells], keys["effect"], atol=0.0056)
    assert [not cell.startswith("≈") for cell in cells] == list(keys["exact"])
    outputs = by_head(folder, "patching/heads").query("task == 'repetition' and site == 'output'")
    name = outputs["effect"].abs().idxmax()
    places = by_head(folder, "patching/positions").query("task == 'repetition'").loc[[name]]
    token = places["token"].iloc[places["effect"].abs().argmax()]
    first = page.locator("#strongest tbody tr").first.locator("td").all_inner_texts()
    assert (first[0], first[3]) == (name, token.replace(" ", "␣"))
    assert float(first[2]) == pytest.approx(outputs["direct"][name], abs=0.0056)
    edges = table(folder, "patching/edges").query("task == 'repetition' and exact")
    shown = page.locator("#edges td:last-child").first.inner_text()
    assert abs(float(shown)) == pytest.approx(edges["effect"].abs().max(), abs=0.0056)
    page = visit(folder, relation="plurals")
    best = by_head(folder, "relations/heads").query("relation == 'plurals'").iloc[0]
    guesses = by_head(folder, "relations/guesses").query("relation == 'plurals'")
    leaders = list(guesses.index.unique())
    assert (len(leaders), leaders[0]) == (3, best.name)
    assert all(f"{name}'s guess" in page.inner_text("#pairs thead") for name in leaders)
    pairs = table(folder, "relations/pairs").query("relation == 'plurals'")
    right = guesses.loc[best.name].merge(pairs, on="source").query("guess_x == out")
    assert len(right) / len(guesses.loc[best.name]) == pytest.approx(best["accuracy"])
    assert page.locator("#heads td").all_inner_texts()[:2] == [best.name, f"{best['accuracy']:.0%}"]


def test_the_bigrams_of_a_model_with_mlps_come_with_a_warning(scratch, visit):
    file = scratch / "data/factor/weights.json"
    file.write_text(file.read_text().replace('"mlp": "none"', '"mlp": "plain"'))
    assert "noise" in visit(run_stages(scratch, ["explorer"]), bigrams="").inner_text(".warning")


def test_the_bytes_are_the_same_in_any_folder_and_for_any_row_groups(site, scratch):
    for file in scratch.glob("data/tables/*.parquet"):
        pq.write_table(pq.read_table(file), file, row_group_size=777)
    pages = {name: x for name, x in outputs(site).items() if name.startswith("reports")}
    assert pages.items() <= outputs(run_stages(scratch, ["explorer"])).items()
