"""Finding one's way in the explorer: links, search, the keyboard and a phone."""

from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from qkov.report.tokens import visible
from tests.browsing import assert_entries, of_head, rewrite, shown_rows
from tests.projects import by_head, run_stages, table

MARKUP = "</script><script>window.ran=1</script>\n\"'&amp;#%+ <b>\u202e"
HOLD_FILES = """() => {
    const released = new Promise((resolve) => (window.releaseFiles = resolve));
    const loadNow = load;
    load = (name) => released.then(() => loadNow(name));
}"""


def test_any_token_has_rows_and_a_link_lands_on_the_one_that_was_clicked(site, visit):
    rows = by_head(site, "tokens/ov")
    assert rows.groupby("source_id").size().reindex(range(600)).min() >= 3 * 4
    untabulated = rows[~rows["source"].isin(table(site, "tables/ov")["source"])]["source"].iloc[-1]
    page = visit(site, token=untabulated)
    shown = shown_rows(page, "source")
    assert sorted(cells[0][0][0] for cells in shown) == sorted(
        {*rows.index[rows["source"] == untabulated]}
    )
    for cells in shown:
        for cell, side in zip(cells[1:], ("qk", "ov"), strict=True):
            assert_entries(
                cell, of_head(site, f"tokens/{side}", cells[0][0][0]), untabulated, 4, 0.051
            )
    page.locator("#source td a").first.click()
    expect(page.locator("h1")).to_have_text(shown[0][0][0][0])
    assert shown_rows(page, "rows")[0] == [[[visible(untabulated)], []], *shown[0][1:]]
    expect(page.locator("#rows tbody tr").first).to_be_in_viewport()
    output = of_head(site, "tables/skip_trigrams")["out"].iloc[0]
    assert ["L1H1"] in [cells[0][0] for cells in shown_rows(visit(site, token=output), "output")]


def test_rows_that_arrive_late_leave_the_focus_where_it_is(site, visit):
    source = of_head(site, "tables/qk")["source"].iloc[-1]
    page = visit(site, head="L1H1")
    page.evaluate(HOLD_FILES)
    page.locator("#filter").fill(visible(source))
    for key in ("Tab", "ArrowRight"):
        page.keyboard.press(key)
    focused = page.locator("#rows a:focus")
    destination = focused.element_handle()
    page.evaluate("releaseFiles()")
    destination.wait_for_element_state("hidden")  # the table has been drawn again
    expect(focused).to_have_text(destination.text_content())
    page.keyboard.press("Home")
    expect(focused).to_have_text(visible(source))


def test_the_keyboard_reaches_a_row_and_its_link_can_be_shared(site, visit):
    page = visit(site)
    for key in ("Tab", "Tab", "ArrowDown", "Enter"):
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
    page.keyboard.type("l0h1\n")
    expect(page.locator("h1")).to_have_text("L0H1")
    page.locator("#rows").get_by_role("button", name="Show more").press("Enter")
    assert len(shown_rows(page, "rows")) >= 200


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


def search(page, text):
    page.locator("#go input").fill(text)
    page.keyboard.press("Enter")
    page.wait_for_function("document.querySelector('main').dataset.address === location.hash")
    return page.inner_text("h1")


def test_ordinary_searches_find_rows_or_say_why_not(site, visit):
    page, labels = visit(site), table(site, "factor/vocabulary")["token"]
    for typed, found in (
        ("the", " the"),
        ('"and"', " and"),
        ("␣of", " of"),
        ("id 599", labels[599]),
        ("#5", labels[5]),
    ):
        assert search(page, typed) == visible(found)
        assert len(shown_rows(page, "source")) >= 3
    search(page, "of the")
    assert page.locator("#pieces a").all_text_contents() == ["␣of", "␣the"]
    for typed, cause in (
        ("L12H0", "from L0H0 to L1H2"),
        ("600", "those end at 599"),
        ("zq", "not one token"),
    ):
        search(page, typed)
        assert cause in page.inner_text(".warning")


def test_an_address_that_names_no_token_is_read_as_a_search(site, visit):
    labels = table(site, "factor/vocabulary")["token"]
    for written, meant in (("599", labels[599]), ("␣of", " of"), ("5", "5")):
        assert visit(site, token=written).inner_text("h1") == visible(meant)
    assert "those end at 599" in visit(site, token="600").inner_text(".warning")


def test_back_keeps_the_reader_s_place(site, visit):
    page = visit(site, head="L1H1")
    page.locator("#rows").get_by_role("button", name="Show more").click()
    link = page.locator("#rows tbody tr").nth(120).locator("a").first
    link.scroll_into_view_if_needed()
    text, top = link.inner_text(), page.evaluate("scrollY")
    link.click()
    expect(page.locator("h1")).to_have_text(text)
    page.go_back()
    expect(page.locator(":focus")).to_have_text(text)
    expect(page.locator("h1")).to_have_text("L1H1")
    assert page.evaluate("scrollY") == pytest.approx(top, abs=1)
    assert len(shown_rows(page, "rows")) >= 200

    cell = visit(site, prompt="ralph").locator(".map a").last
    cell.scroll_into_view_if_needed()
    before = cell.bounding_box()
    cell.click()
    assert cell.bounding_box() == before


UNLINKED = r"""() => [...document.querySelectorAll('main :not(a, a *, h1, option, .warning)')]
    .flatMap(x => [...x.childNodes]).filter(x => x.nodeType === 3 && /L\d+H\d+/.test(x.data))
    .map(x => x.data)"""
BROKEN = """() => [...document.querySelectorAll('.token, dd')].filter(x =>
    x.getClientRects().length > 1 || (x.matches('dd') && x.scrollWidth > x.clientWidth)).length"""


def test_every_kind_of_page_fits_a_phone_and_links_every_head(tiny, visit):
    places = [{}, {"head": "L0H1"}, {"token": " king"}, {"prompt": "ralph"}, {"task": "repetition"}]
    places += [
        {"relation": "plurals"},
        *({name: ""} for name in ("tasks", "relations", "prompts", "bigrams")),
    ]
    for place in places:
        page = visit(tiny(2), **place)
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 375, place
        assert (page.evaluate(UNLINKED), page.evaluate(BROKEN)) == ([], 0), place
    expect(visit(tiny(2)).locator(".map th[scope=row]").first).to_have_css("position", "sticky")


def test_text_is_text_first_and_its_other_meanings_are_offered(tiny, visit):
    offered = {"1.2": "L1H2", "1776": "id is 1776", "induction": "L1H2", "successor": "relation"}
    for typed, offer in offered.items():
        page = visit(tiny(2))
        page.fill("#go input", typed)
        page.keyboard.press("Enter")
        expect(page.locator("#offer")).to_contain_text(offer)
        assert page.inner_text("h1").lstrip("␣") == typed


def test_a_typed_filter_gives_what_its_address_does(site, visit):
    word = next(
        token
        for token in table(site, "tokens/ov")["source"][::-1]
        if token[1:].isalpha() and token[0] == " "
    )
    head = by_head(site, "tokens/ov").query("source == @word").index[0]
    loaded = shown_rows(visit(site, head=head, q=word[1:]), "rows")
    assert loaded[0][0][0] == [visible(word)]
    page = visit(site, head=head)
    page.fill("#filter", word[1:])
    expect(page.locator("#rows tbody .token").first).to_have_text(visible(word))
    assert shown_rows(page, "rows") == loaded


def test_the_ranking_turns_round(site, visit):
    page = visit(site, by="copy_score")
    highest_first = shown_rows(page, "ranked")
    page.click("#reverse")
    assert shown_rows(page, "ranked") == highest_first[::-1]
