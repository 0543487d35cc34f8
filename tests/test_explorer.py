"""The explorer, opened from disk in a headless browser and compared with the Parquet."""

import os
import shutil
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect, sync_playwright

from qkov.report.explorer import rows
from qkov.report.figures.heads import ROLES
from qkov.report.tokens import visible
from tests.made_models import legacy_state, write_legacy
from tests.projects import SMALL, STAGES, by_head, outputs, run_stages, table

FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
MARKUP = "</script><script>window.ran=1</script>\n\"'&amp;#%+ <b>\u202e"
READ_ROWS = """rows => rows.map(row => [...row.cells].map(cell => [
    [...cell.querySelectorAll('a')].map(a => a.textContent),
    [...cell.querySelectorAll('.entry small')].map(small => +small.textContent)]))"""


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    path = os.environ.get("QKOV_CHROMIUM") or next(filter(None, map(shutil.which, names)), None)
    if not path:
        (pytest.fail if "CI" in os.environ else pytest.skip)("No Chromium: set QKOV_CHROMIUM.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS.split())


@pytest.fixture(scope="module")
def site(small, tmp_path_factory):
    folder = shutil.copytree(small, tmp_path_factory.mktemp("explorer") / "mon projet #1")
    return run_stages(folder, ["explorer"])


@pytest.fixture
def visit(browser):
    """Opens a link afresh. A script error, or a request for anything but a file, fails the test."""
    page, problems = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda sent: sent.url.startswith("file:") or problems.append(sent.url))

    def open_link(folder, **place):
        page.goto("about:blank")
        page.goto(f"{(folder / 'reports/explorer/index.html').as_uri()}#{urlencode(place)}")
        page.wait_for_selector("main[aria-busy=false]")
        return page

    yield open_link
    page.close()
    assert not problems


def shown_rows(page, section):
    return page.eval_on_selector_all(f"#{section} tbody tr", READ_ROWS)


def of_head(folder, name, head="L1H1"):
    return by_head(folder, name).loc[[head]]


def assert_entries(cell, entries, source, top):
    wanted = entries[entries["source"] == source].head(top)
    assert cell[0] == [visible(token) for token in wanted["token"]]
    np.testing.assert_allclose(cell[1], wanted["score"], atol=0.0051)


def rewrite(folder, name, column, change):
    path = folder / f"data/{name}.parquet"
    old = pq.read_table(path)
    field = old.schema.field(column)
    values = pa.array(change(old[column].to_pylist()), field.type)
    pq.write_table(old.set_column(old.column_names.index(column), field, values), path)


def test_the_map_shows_each_role_and_loads_no_rows(scratch, visit):
    rewrite(scratch, "roles/heads", "role", lambda old: np.resize(list(ROLES), len(old)))
    page = visit(run_stages(scratch, ["explorer"]))
    roles = table(scratch, "roles/heads")["role"]
    assert page.locator(".map a").all_text_contents() == [ROLES[role][0] for role in roles]
    expect(page.locator(".map a").first).to_have_css("background-color", "rgb(0, 158, 115)")
    assert page.locator("script[src^='data/']").count() == 1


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
    trust = [float(text) for text in page.locator("#scores dd").all_inner_texts()[:2]]
    assert trust == pytest.approx([head["qk_trust"], head["ov_trust"]], abs=0.0051)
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
    assert [cells[0][0][0] for cells in shown_rows(page, "rows")] == wanted
    assert f"for {len(wanted)} sources" in page.inner_text("#rows .coverage")


def test_a_token_has_its_row_in_every_head(site, visit):
    source = of_head(site, "tables/skip_trigrams")["source"].iloc[0]
    shown = shown_rows(visit(site, token=source), "source")
    assert sorted(cells[0][0][0] for cells in shown) == list(by_head(site, "roles/heads").index)
    for cells in shown:
        assert_entries(cells[2], of_head(site, "tables/ov", cells[0][0][0]), source, 5)
    output = of_head(site, "tables/skip_trigrams")["out"].iloc[0]
    assert ["L1H1"] in [cells[0][0] for cells in shown_rows(visit(site, token=output), "output")]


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


def test_the_keyboard_reaches_a_row_and_its_link_can_be_shared(site, visit):
    page = visit(site)
    for key in ("Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("L1H0")
    source = of_head(site, "tables/qk")["source"].iloc[-1]
    page.keyboard.press("/")
    page.keyboard.type(visible(source))
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_text(visible(source))
    page.keyboard.press("]")
    expect(page.locator("h1")).to_have_text("L1H1")
    before = shown_rows(page, "rows")
    assert before[0][0][0] == [visible(source)]
    assert page.url.endswith(urlencode({"head": "L1H1", "q": source}))
    assert shown_rows(visit(site, head="L1H1", q=source), "rows") == before

    page = visit(site, prompt="ralph")
    page.keyboard.press("]")
    assert page.url.endswith("#prompt=ralph&head=L0H0")
    page.keyboard.press("/")
    page.keyboard.type("0.1\n")
    expect(page.locator("h1")).to_have_text("L0H1")
    page.get_by_role("button", name="Show more").press("Enter")
    assert len(shown_rows(page, "rows")) == 200


def test_text_stays_text(scratch, visit):
    first = of_head(scratch, "tables/skip_trigrams")["source"].iloc[0]
    swap = {first: MARKUP}
    rewrite(scratch, "corpus_stats/frequencies", "token", lambda old: [swap.get(t, t) for t in old])
    prompts = {"<i>a&b</i>": {"text": '<b>"a"\n</script>', "answer": "<", "versus": " the"}}
    run_stages(scratch, ["prompts", "explorer"], {"prompts": prompts})
    page = visit(scratch, head="L1H1")
    page.locator("#rows .token").first.click()
    expect(page.locator("h1")).to_have_text(visible(MARKUP))
    assert shown_rows(page, "source")
    assert page.evaluate("window.ran") is None
    page = visit(scratch, prompt="<i>a&b</i>")
    assert page.inner_text("h1") == "<i>a&b</i>"
    assert page.inner_text("blockquote") == '<b>"a"↵</script>'
    assert page.locator("main b, main i, main script").count() == 0


def test_wrong_links_and_missing_files_are_explained(scratch, visit):
    run_stages(scratch, ["explorer"])
    (scratch / "reports/explorer/data/L0H0.js").unlink()
    for place, message in (
        ({"head": "L99H0"}, "no head L99H0"),
        ({"prompt": "<b>"}, "no prompt called <b>"),
        ({"token": "no such token"}, "not one token"),
        ({"head": "L0H0"}, "data/L0H0.js could not be read"),
    ):
        assert message in visit(scratch, **place).inner_text(".warning")


def test_a_run_with_parts_left_out(scratch, visit):
    run_stages(scratch, ["explorer"])
    for column in ("qk_trust", "ov_trust", "copy_score"):
        rewrite(scratch, "roles/heads", column, lambda old: [None] * len(old))
    changes = {"tables.heads": ["L1H1"], "tables.top_k": 2, "examples.tokens": [], "prompts": {}}
    run_stages(scratch, ["tables", "examples", "prompts", "explorer"], changes)
    assert "L0H0 is not in the tables" in visit(scratch, head="L0H0").inner_text("#rows")
    page = visit(scratch, head="L1H1")
    assert page.locator("#scores dd").all_inner_texts()[:2] == ["n/a", "n/a"]
    assert "every row" in page.inner_text(".coverage")
    assert "no prompts" in visit(scratch, prompts="").inner_text("main")
    assert not list(scratch.glob("reports/explorer/data/prompt-*"))


def test_a_model_without_layers_shows_its_bigrams(tmp_path, visit):
    write_legacy(tmp_path / "models/flat", legacy_state(layers=0))
    stages = [stage for stage in STAGES if stage not in ("report", "explorer")]
    run_stages(tmp_path, [*stages, "explorer"], SMALL | {"model.name": "models/flat"})
    source = table(tmp_path, "corpus_stats/frequencies").nlargest(1, "p")["token"].item()
    first = shown_rows(visit(tmp_path), "rows")[0]
    assert_entries(first[1], table(tmp_path, "tables/bigram"), source, 5)
    assert "Direct path" in visit(tmp_path, prompt="ralph").inner_text("#totals")
    assert visit(tmp_path, token=source).locator("#direct .token").count() == 5


def test_the_bytes_are_the_same_in_any_folder_and_for_any_row_groups(site, scratch):
    for file in scratch.glob("data/tables/*.parquet"):
        pq.write_table(pq.read_table(file), file, row_group_size=777)
    pages = {name: x for name, x in outputs(site).items() if name.startswith("reports")}
    assert pages.items() <= outputs(run_stages(scratch, ["explorer"])).items()
