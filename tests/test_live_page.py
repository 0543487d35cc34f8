"""The live page in a browser, and the file of `qkov explain --html`."""

import re
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from qkov.api import Circuits, Set
from tests.browsing import either_way
from tests.serving import served

TEXT = "law fire horse stone tree gold law fire horse"
MARKUP = '<img src=x onerror="window.ran=1"></script>'
OPEN = "answer,change,parts,trace"


@pytest.fixture(scope="module")
def circuits(tiny):
    return Circuits(tiny(2))


@pytest.fixture(scope="module")
def server(circuits):
    with served(circuits) as running:
        yield running


def open_live(page, server, **place):
    page.goto("about:blank")
    page.goto(f"{server.url}#{urlencode({'live': TEXT, 'open': OPEN} | place)}")
    expect(page.locator("#needed table")).to_be_visible()


def place_of(page):
    return {key: value for key, (value,) in parse_qs(urlsplit(page.url).fragment).items()}


def expect_probability(page, circuits, token, change=None, text=TEXT):
    p = circuits.explain(text, token, change=change, effects=False).probability
    expect(page.locator("#sentence")).to_contain_text(f"probability of {p:.4f}")


@either_way
def test_a_lesson_from_typing_to_generating_and_its_address(page, server, circuits, press):
    open_live(page, server, live="a")
    press(page, "#typed")
    page.keyboard.press("Control+a")
    page.keyboard.type(TEXT)
    expect_probability(page, circuits, " stone")
    expect(page.locator("#needed table")).to_be_visible()

    second = circuits.predict(TEXT)["token"][1]
    press(page, f'[id="answer-{second}"]')
    expect_probability(page, circuits, second)
    press(page, '[id="answer- stone"]')
    expect_probability(page, circuits, " stone")
    expect(page.locator("#needed table")).to_be_visible()

    press(page, "#cell-L1H2")
    stone = circuits.tokens(TEXT).index(" stone")
    attention = circuits.attention(TEXT)[1, 2, -1, stone]
    expect(page.locator(f"#source-{stone} small")).to_have_text(f"{attention:.2f}")
    press(page, f"#source-{stone}")
    page.select_option("#against", "0")
    why = circuits.why(TEXT, "L1H2", stone, 0).query("side == 'key' and part != 'biases'")
    part, score = why.iloc[0][["part", "score"]]
    expect(page.locator("#key tbody tr").first).to_have_text(f"{part}{score:+.2f}")

    press(page, "#looks-L1H2")
    expect_probability(page, circuits, " stone", {"L1H2": 0})
    press(page, "#how-L1H2")
    page.keyboard.press("Control+a")
    page.keyboard.type("0.5\n")
    expect_probability(page, circuits, " stone", {"L1H2": 0.5})
    press(page, "#part")
    page.keyboard.type("l0h0\n")
    change = {"L1H2": 0.5, "L0H0": 0}
    expect_probability(page, circuits, " stone", change)
    expect(page.locator("#needed table")).to_be_visible()
    press(page, "#write")
    written = [circuits.generate(TEXT, 20, one) for one in (change, None)]
    expect(page.locator("#written strong")).to_have_text(written)

    open_live(page, server, **place_of(page))  # as a pupil would
    expect_probability(page, circuits, " stone", change)
    expect(page.locator("#written strong")).to_have_text(written)
    expect(page.locator("#score")).to_contain_text("L1H2 gives ␣stone")
    press(page, "#restore-L0H0")
    expect_probability(page, circuits, " stone", {"L1H2": 0.5})
    press(page, '#looks a:text("own page")')
    expect(page.locator("h1")).to_have_text("L1H2")


@either_way
def test_any_word_or_span_is_traced_and_a_step_opens_its_attention(page, server, circuits, press):
    def expect_trace(**choice):
        kept = circuits.trace(TEXT, **choice).kept
        expect(page.locator("#story")).to_contain_text(f"{kept:.0%} of what")

    open_live(page, server)
    stone = circuits.tokens(TEXT).index(" stone")
    press(page, f"#word-{stone + 1}")
    expect(page.locator("#story")).to_contain_text("tree is not traced")
    press(page, f"#word-{stone}")
    expect(page.locator("#story")).to_contain_text("of what stone gives")
    expect_trace(word=stone)
    press(page, "#trace-steps a >> nth=0")
    first = circuits.trace(TEXT, word=stone).steps["component"][0]
    expect(page.locator("#score")).to_contain_text(f"{first} gives ␣stone")

    page.locator("#contrast").fill("xyzzy")
    press(page, "#retrace")
    expect(page.locator("#trace [role=alert]")).to_contain_text("as many tokens")
    page.locator("#contrast").fill("king, water")
    press(page, "#retrace")
    expect(page.locator("#replacements .token")).to_have_text(["␣king", "␣water"])
    page.reload()
    expect_trace(word=stone, contrast=["king", "water"])
    page.locator(f"#word-{stone + 1}").click(modifiers=["Shift"])
    expect(page.locator("#story")).to_contain_text("of what stone␣tree gives")


def test_a_slow_answer_blocks_nothing_and_a_late_one_overwrites_nothing(page, server, circuits):
    held = []
    page.route("**/api/effects", lambda route: held.append(route))
    page.goto(f"{server.url}#{urlencode({'live': 'the king', 'open': 'parts'})}")
    with page.expect_request("**/api/effects"):
        expect(page.locator("#needed")).to_contain_text("Running")
    page.locator("#cell-L0H0").click()
    expect(page.locator("#source-0")).to_be_visible()

    with page.expect_request("**/api/effects"):
        page.locator("#typed").fill(TEXT)
    expect_probability(page, circuits, " stone")
    old, new = held
    new.continue_()
    expect(page.locator("#needed table")).to_be_visible()
    shown = page.inner_text("#detail")
    old.fulfill(json=server.ask("effects", text="the king"))
    page.wait_for_timeout(300)
    assert page.inner_text("#detail") == shown


def test_mistakes_on_the_page_are_said_and_can_be_undone(page, server, circuits):
    open_live(page, server)
    page.locator("#part").fill("MLP3")
    page.locator("#apply").click()
    expect(page.locator("#results [role=alert]")).to_contain_text("no MLP3")
    page.locator("#restore-MLP3").click()
    expect_probability(page, circuits, " stone")
    page.locator("#typed").fill(" the" * 400)
    expect(page.locator("#results [role=alert]")).to_contain_text("Shorten it")


def test_a_part_is_not_changed_twice_by_the_form_or_the_address(page, server, circuits):
    open_live(page, server, answer=" stone")
    page.select_option("#how", "2")
    page.locator("#part").fill("L1H2, l0h1")
    page.locator("#apply").click()
    expect_probability(page, circuits, " stone", {"L1H2": 2, "L0H1": 2})
    page.select_option("#how", "0")
    page.locator("#part").fill("1.2")
    page.locator("#apply").click()
    expect(page.locator("#refusal")).to_contain_text("L1H2 would be changed twice")
    assert place_of(page)["change"] == "L1H2:2,L0H1:2"

    page.goto(f"{server.url}#{urlencode({'live': TEXT, 'change': 'L1H2:0,L1H2:2'})}")
    expect(page.locator("#results [role=alert]")).to_contain_text("changes L1H2 twice")
    page.locator("#restore-L1H2").click()
    expect_probability(page, circuits, " stone")


def test_the_live_page_takes_positions_and_sets_a_number(page, server, circuits):
    open_live(page, server, answer=" stone")
    expect(page.locator("#amount")).to_be_hidden()
    page.locator("#part").fill("l0h1@4:6")
    page.locator("#apply").click()
    expect_probability(page, circuits, " stone", {"L0H1@4:6": 0})
    page.select_option("#how", "Set")
    page.locator("#amount").fill("0.5")
    page.locator("#part").fill("L1H1@-1")
    page.locator("#apply").click()
    page.reload()
    expect_probability(page, circuits, " stone", {"L0H1@4:6": 0, "L1H1@-1": Set(0.5)})
    assert place_of(page)["change"] == "L0H1@4:6:0,L1H1@-1:Set(0.5)"


# Not `pytest.warns`, which the server's threads can undo. test_explain_command.py has the warnings.
@pytest.mark.filterwarnings("ignore::qkov.api.input_notes.InputWarning")
def test_the_live_page_and_a_single_file_have_python_s_notes(page, server, circuits, tmp_path):
    text = f"\\n{TEXT}"
    explanation = circuits.explain(text, "stone", " <b>xyzzy")
    assert len(explanation.notes) == 3
    open_live(page, server, live=text, answer="stone", versus=" <b>xyzzy")
    expect(page.locator("#notes p")).to_have_text(explanation.notes)
    (tmp_path / "page.html").write_text(explanation.to_html(), "utf-8")
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator("main .warning")).to_have_text(explanation.notes)


def test_the_static_explorer_says_how_to_get_it_and_a_single_file_works_offline(
    visit, site, circuits, tmp_path
):
    page = visit(site, prompt="ralph")
    page.get_by_text("Change this text").click()
    expect(page.locator("main pre")).to_have_text("qkov serve")

    explanation = circuits.explain(MARKUP + TEXT, change={"L0H0": 2})
    (tmp_path / "page.html").write_text(explanation.to_html(), "utf-8")
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator("blockquote")).to_have_text(MARKUP + TEXT)
    expect(page.locator("#sentence")).to_contain_text(f"{explanation.probability:.4f}")
    page.locator("#cell-L1H2").click()
    expect(page).to_have_url(re.compile("head=L1H2"))
    assert page.evaluate("window.ran") is None
