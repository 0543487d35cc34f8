"""The server's answers and refusals, and the live page in a browser."""

import asyncio
import os
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlencode, urlsplit

import psutil
import pytest
from aiohttp import test_utils
from playwright.sync_api import expect

from qkov.api import Circuits, Set
from qkov.server.answers import SLOW
from qkov.server.app import application
from qkov.server.files import served_files
from tests.projects import call
from tests.serving import SERVE, proxying, serving

TEXT = "law fire horse stone tree gold law fire horse"
MARKUP = '<img src=x onerror="window.ran=1"></script>'
HUB = "hub.localhost"  # which a browser takes to be this machine
expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def server(tiny):
    with serving(tiny(2), "--no-browser", "--allow-host", f"https://{HUB}/user/ada/") as running:
        yield running


@pytest.fixture(scope="module")
def circuits(tiny):
    return Circuits(tiny(2))


def open_live(page, server, **place):
    page.goto("about:blank")
    page.goto(f"{server.url}#{urlencode({'live': TEXT} | place)}")
    expect(page.locator("#needed table")).to_be_visible()


def place_of(page):
    return {key: value for key, (value,) in parse_qs(urlsplit(page.url).fragment).items()}


def expect_probability(page, circuits, token, change=None, text=TEXT):
    p = circuits.explain(text, token, change=change, effects=False).probability
    expect(page.locator("#sentence")).to_contain_text(f"probability of {p:.4f}")


def test_thirty_requests_at_once_get_right_answers(server, circuits):
    texts = [f"{TEXT}{' the' * n}" for n in range(30)]
    routes = ["explain", "effects"] * 15

    def ask(route, text):
        return server.ask(route, text=text, change={"L0H1": str(len(text) / 100)})

    with ThreadPoolExecutor(30) as pool:
        answers = list(pool.map(ask, routes, texts))
    for text, answer in zip(texts, answers, strict=True):
        expected = circuits.predict(text, change={"L0H1": len(text) / 100})["probability"]
        assert [row["probability"] for row in answer["predictions"]] == pytest.approx(
            expected, abs=1e-5
        )


def test_slow_questions_take_turns_so_that_memory_holds_one(small, monkeypatch):
    running = []

    def count_those_running(question, _):
        running.append(question)
        time.sleep(0.05)
        count = len(running)
        running.pop()
        return count

    async def ask_at_once(routes):
        async with test_utils.TestClient(test_utils.TestServer(app)) as client:
            bodies = {route: {"text": "a"} for route in SLOW} | {"triggers": {"neuron": "MLP0N0"}}
            asked = [client.post(f"/api/{route}", json=bodies[route]) for route in routes]
            return [await answer.json() for answer in await asyncio.gather(*asked)]

    for kind in SLOW.values():
        monkeypatch.setattr(kind, "answer_from", count_those_running)
    app = application(Circuits(small))
    with ThreadPoolExecutor() as pool:  # Playwright may have an event loop in this thread
        assert pool.submit(asyncio.run, ask_at_once([*SLOW] * 3)).result() == [1] * 3 * len(SLOW)


def test_it_answers_only_its_own_page_on_loopback_and_gives_only_the_explorer(server):
    listening = psutil.Process(server.process.pid).net_connections()
    assert {one.laddr.ip for one in listening if one.status == "LISTEN"} == {"127.0.0.1"}
    assert server.send("/", Host=f"localhost:{server.port}")[0] == 200
    assert server.send("/", Host="elsewhere.example")[0] == 403
    for origin, status in {
        server.url[:-1]: 200,
        "http://elsewhere.example": 403,
        "null": 403,
        f"https://{HUB}": 200,
        f"https://{HUB}.elsewhere.example": 403,
    }.items():
        assert server.send("/api/explain", {"text": "a"}, Origin=origin)[0] == status
    assert server.send("/data/L1H2.js")[0] == 200
    for path in ("/../params.yaml", "/data/../../../params.yaml", "/%2e%2e/site.py", "/data/"):
        assert server.send(path)[0] == 404


@pytest.mark.parametrize(
    ("route", "question", "message"),
    [
        ("explain", {"text": " the" * 400}, "Shorten it"),
        ("effects", {"text": "a" * 100_000}, "far too long"),
        ("explain", {"text": "a", "change": {"L9H9": "0"}}, "no L9H9"),
        ("explain", {"text": "a", "change": {"L0H0": "off"}}, "takes a number"),
        ("attention", {"text": "a", "head": "0.0", "change": {"L0H0": "0", "0.0": "2"}}, "twice"),
        ("explain", {"text": "\ud800"}, "The request"),
        ("explain", {"txt": "a"}, "text: Field required"),
        ("attention", {"text": "a", "head": "all"}, "one head"),
        ("generate", {"text": "a", "tokens": 101}, "tokens"),
    ],
)
def test_a_bad_question_gets_a_plain_message(server, route, question, message):
    status, body = server.send(f"/api/{route}", question)
    assert status == 400
    assert message in body


@pytest.mark.parametrize("keeps_host", [True, False])
def test_the_page_works_under_a_path_of_a_proxy_that_was_named(page, server, circuits, keeps_host):
    with proxying(server, "/user/ada/proxy/8642", keeps_host) as port:
        place = f"{port}/user/ada/proxy/8642/#{urlencode({'live': TEXT})}"
        page.goto(f"http://{HUB}:{place}")
        expect_probability(page, circuits, " stone")
        page.goto(f"http://other.localhost:{place}")
        expect(page.locator("body")).to_contain_text("--allow-host")


@pytest.mark.slow
def test_it_serves_beside_a_text_browser_and_one_that_never_returns(tiny, tmp_path):
    """$BROWSER fails once the server answers, and Python would then try the text browser."""
    programs = {
        "chosen": f"while [ ! -e {tmp_path}/answered ]; do sleep 0.05; done; exit 1",
        "lynx": f"touch {tmp_path}/opened",
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\nPATH={os.defpath}\n{script}\n")
        (tmp_path / name).chmod(0o755)
    settings = {"PATH": str(tmp_path), "BROWSER": "chosen", "TERM": "xterm"}
    with serving(tiny(2) / "data", **settings) as server:
        try:
            assert server.send("/data/L1H2.js")[0] == 200  # the project's, from a subfolder
        finally:
            (tmp_path / "answered").touch()
        time.sleep(0.5)
    assert not (tmp_path / "opened").exists()


def test_a_busy_port_is_named(server, tmp_path):
    done = call(tmp_path, *SERVE, "--port", str(server.port), check=False)
    assert (done.returncode, done.stdout[: done.stdout.index(".")]) == (
        1,
        f"Port {server.port} is in use",
    )


def test_another_model_s_explorer_is_not_served(scratch, tiny, capsys):
    shutil.copytree(tiny(2) / "reports/explorer", scratch / "reports/explorer", dirs_exist_ok=True)
    assert "data/L0H0.js" not in served_files(Circuits(scratch))
    assert "dvc repro" in capsys.readouterr().err


def by_mouse(page, selector):
    page.locator(selector).click()


NEXT_KEY = """([target]) => {
    if (!target) return null;
    const at = document.activeElement;
    if (at === target) return "Enter";
    if (at.closest(".map") && target.closest(".map"))
        return at.closest("tr") === target.closest("tr") ? "ArrowRight" : "ArrowDown";
    const isBehind = at.compareDocumentPosition(target) & Node.DOCUMENT_POSITION_PRECEDING;
    return isBehind ? "Shift+Tab" : "Tab";
}"""


def by_keyboard(page, selector):
    """Tab reaches the control, or the grid within which the arrows then move."""
    control = page.locator(selector)
    for _ in range(100):
        while not (key := control.evaluate_all(NEXT_KEY)):  # far quicker than `evaluate`
            control.wait_for()
        page.keyboard.press(key)
        if key == "Enter":
            return
    pytest.fail(f"the keyboard does not reach {selector}")


@pytest.mark.parametrize("press", [by_mouse, by_keyboard])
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
    part, score = (
        circuits.why(TEXT, "L1H2", stone, 0).query("side == 'key'").iloc[0][["part", "score"]]
    )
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
    written = circuits.generate(TEXT, 20, change)
    expect(page.locator("#written strong")).to_have_text(written)

    open_live(page, server, **place_of(page))  # as a pupil would
    expect_probability(page, circuits, " stone", change)
    expect(page.locator("#written strong")).to_have_text(written)
    expect(page.locator("#score")).to_contain_text("L1H2 gives ␣stone")
    press(page, "#restore-L0H0")
    expect_probability(page, circuits, " stone", {"L1H2": 0.5})
    press(page, "#heads .two-lines a >> nth=0")
    expect(page.locator("h1")).to_have_text("L1H2")


@pytest.mark.parametrize("press", [by_mouse, by_keyboard])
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
    page.goto(f"{server.url}#{urlencode({'live': 'the king'})}")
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
    shown = page.inner_text("#results")
    old.fulfill(json=server.ask("effects", text="the king"))
    page.wait_for_timeout(300)
    assert page.inner_text("#results") == shown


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


def test_the_live_page_and_a_single_file_have_python_s_notes(page, server, circuits, tmp_path):
    text = f"\\n{TEXT}"
    with pytest.warns(UserWarning):
        explanation = circuits.explain(text, "stone", " <b>xyzzy")
    assert len(explanation.notes) == 3
    open_live(page, server, live=text, answer="stone", versus=" <b>xyzzy")
    expect(page.locator("#notes p")).to_have_text(explanation.notes)
    (tmp_path / "page.html").write_text(explanation.to_html(), "utf-8")
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator("main .warning")).to_have_text(explanation.notes)


def test_with_no_project_text_stays_text_and_a_stopped_server_is_said(page, tmp_path):
    page.set_viewport_size({"width": 375, "height": 700})
    (tmp_path / "empty").mkdir()
    with serving(tmp_path / "empty", "--no-browser", "--model", "models/tiny-2l") as server:
        open_live(page, server, live=MARKUP, head="L1H2", source=1, generate=2)
        expect(page.locator("#written")).to_contain_text(MARKUP)
        expect(page.locator("#score")).to_be_visible()
        assert page.locator("main img, main script, main a[href*=token]").count() == 0
        assert page.evaluate("window.ran") is None
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        expect(page.locator("header nav")).to_be_hidden()
    page.locator("#go-live").click()
    expect(page.locator("#results [role=alert]")).to_contain_text("does not answer")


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
