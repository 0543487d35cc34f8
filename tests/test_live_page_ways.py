"""The live page keeps the reader's place, words and bearings, by mouse and by keyboard."""

import re

import pytest
from playwright.sync_api import expect

from qkov.api import Circuits, QkovError, handout
from qkov.commands.explain import explain
from tests.browsing import either_way
from tests.serving import served
from tests.test_live_page import (  # noqa: F401
    TEXT,
    circuits,
    expect_probability,
    open_live,
    place_of,
    server,
)

OTHER = "sea king gold ship sea"


@pytest.mark.parametrize("size", [(1280, 720), (375, 667)])
def test_it_opens_on_an_answer_that_is_in_view_and_offers_texts_to_try(
    page, server, circuits, size
):
    page.set_viewport_size({"width": size[0], "height": size[1]})
    page.goto(f"{server.url}#live")
    for part in ("#sentence", "#guesses"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    expect(page.locator("#parts")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") == size[0]
    offered = page.inner_text("#try-0")
    page.click("#try-0")
    expect_probability(page, circuits, None, text=offered)


@either_way
def test_back_undoes_each_step_and_typing_is_one_step(page, server, circuits, press):
    open_live(page, server)
    press(page, "#typed")
    page.keyboard.press("Control+a")
    for piece, text in ((OTHER[:8], OTHER[:8]), (OTHER[8:], OTHER)):
        page.keyboard.type(piece)
        expect_probability(page, circuits, None, text=text)
    second = circuits.predict(OTHER)["token"][1]
    press(page, f'[id="answer-{second}"]')
    expect_probability(page, circuits, second, text=OTHER)
    page.go_back()
    expect_probability(page, circuits, None, text=OTHER)
    page.go_back()
    expect(page.locator("#typed")).to_have_value(TEXT)
    expect_probability(page, circuits, None)
    expect(page.locator("#parts")).to_be_visible()


@either_way
def test_a_switch_off_keeps_its_row_and_the_focus_and_shows_before_and_after(
    page, server, circuits, press
):
    page.set_viewport_size({"width": 1280, "height": 500})
    open_live(page, server)
    press(page, "#needed-L0H1")
    before, after = (
        circuits.explain(TEXT, " stone", change=one, effects=False).probability
        for one in (None, {"L0H1": 0})
    )
    expect(page.locator("#before-and-after")).to_have_text(f"␣stone {before:.4f} → {after:.4f}")
    expect(page.locator("#before-and-after")).to_be_in_viewport(ratio=1)
    expect(page.locator("#results")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#needed-L0H1")).to_be_focused()
    expect(page.locator("#needed-L0H1")).to_have_text("Restore")
    expect(page.locator("#needed-L0H1")).to_be_in_viewport()

    press(page, "#write")
    written = [circuits.generate(TEXT, change=one) for one in ({"L0H1": 0}, None)]
    assert written[0] != written[1]
    expect(page.locator("#written strong")).to_have_text(written)

    page.locator("#typed").fill(OTHER)  # whose own answer is then explained
    expect_probability(page, circuits, None, {"L0H1": 0}, OTHER)
    assert circuits.predict(OTHER, change={"L0H1": 0})["token"][0] != " stone"


@either_way
def test_what_is_typed_is_kept_and_an_error_leaves_the_last_results(page, server, circuits, press):
    second = circuits.predict(TEXT)["token"][1]
    open_live(page, server, versus=second)
    entries = {"#part": "L0H0", "#answer": "␣gold", "#contrast": "king"}
    for selector, text in entries.items():
        page.fill(selector, text)
    press(page, f'[id="answer-{second}"]')  # the rival, so the two turn round
    expect_probability(page, circuits, second)
    expect(page.locator("#versus")).to_have_value("␣stone")
    expect(page.locator("#results")).to_have_attribute("aria-busy", "false")
    assert {selector: page.input_value(selector) for selector in entries} == entries

    page.locator("#typed").fill(" the" * 400)
    expect(page.locator("#results [role=alert]")).to_contain_text("Shorten it")
    expect_probability(page, circuits, second)
    expect(page.locator("#needed table")).to_be_visible()


@either_way
def test_a_head_s_name_opens_its_attention_in_place_with_a_sentence(page, server, circuits, press):
    open_live(page, server, open="parts")
    press(page, "#pushing a:text('L1H2')")
    expect(page.locator("#score")).to_be_in_viewport()
    stone = circuits.tokens(TEXT).index(" stone")
    attention = circuits.attention(TEXT)[1, 2, -1]
    rival = max(set(range(1, len(attention))) - {stone}, key=attention.__getitem__)
    why = circuits.why(TEXT, "L1H2", stone, rival).query("side == 'key' and part != 'biases'")
    writer = why.loc[why["score"].idxmax(), "part"]
    expect(page.locator("#score")).to_contain_text(re.compile(f"L1H2 gives ␣stone.*from {writer}"))
    assert page.locator("#key td:first-child").all_inner_texts()[-1] == "biases"
    expect(page.locator("h1")).to_have_text("Live")
    page.go_back()
    expect(page.locator("#looks")).to_have_count(0)
    expect(page.locator("#pushing a:text('L1H2')")).to_be_in_viewport()


@either_way
def test_a_chat_s_reply_is_explained_at_any_token_with_its_template_folded(page, chatting, press):
    model = Circuits(chatting)
    chat = [{"role": "user", "content": "Who is it?"}]
    with served(model) as running:
        open_live(page, running, live="Who is it?")
        page.locator("#chat").press("Space")
        expect(page.locator("#reply strong")).to_have_text(model.generate(chat, 40))
        *before, chosen = (page.text_content(f"#reply-{place}") for place in range(3))
        press(page, "#reply-2")
        chat.append({"role": "assistant", "content": "".join(before)})
        expect_probability(page, model, chosen, text=chat)
        template = model._ids(chat).template
        shown = page.locator("#cut .token")
        expect(shown).to_have_count(len(model.tokens(chat)) - len(template))
        expect(page.locator("#results")).to_have_attribute("aria-busy", "false")
        while page.locator("#cut .folded").count():
            press(page, "#cut .folded >> nth=0")
        expect(shown).to_have_count(len(model.tokens(chat)))


@either_way
def test_several_texts_give_one_file_with_a_title_and_an_index(
    visit, site, tiny, circuits, tmp_path, monkeypatch, press
):
    monkeypatch.chdir(tiny(2))
    explain([TEXT, OTHER], html=tmp_path / "class.html", title="Week <b>3</b>", trace=False)
    page = visit(site)
    page.goto((tmp_path / "class.html").as_uri())
    expect(page.locator("h1")).to_have_text("Week <b>3</b>")
    expect(page.locator("#index a")).to_have_text([TEXT, OTHER])
    press(page, "#index a >> nth=1")
    expect_probability(page, circuits, None, text=OTHER)
    press(page, "a[rel=prev]")
    expect_probability(page, circuits, None)
    press(page, "a:text('Index')")
    expect(page.locator("#index")).to_be_visible()


def test_a_handout_is_of_one_model_and_words_with_no_quotes_are_no_texts(circuits, small):
    both = [one.explain("a", effects=False) for one in (circuits, Circuits(small))]
    for given, message in ((both, "one model"), ([], "one or more"), (both[0], "a list")):
        with pytest.raises(QkovError, match=message):
            handout(given)
    with pytest.raises(QkovError, match="Put one in quotes"):
        explain(["The", "nurse"])
