"""The server's answers and refusals."""

import asyncio
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import psutil
import pytest
from aiohttp import test_utils
from playwright.sync_api import expect

from qkov.api import Circuits
from qkov.server.answers import SLOW
from qkov.server.app import application
from qkov.server.files import served_files
from tests.projects import call
from tests.serving import SERVE, proxying, serving
from tests.test_live_page import MARKUP, TEXT, expect_probability, open_live

HUB = "hub.localhost"  # which a browser takes to be this machine


@pytest.fixture(scope="module")
def server(tiny):
    with serving(tiny(2), "--no-browser", "--allow-host", f"https://{HUB}/user/ada/") as running:
        yield running


@pytest.fixture(scope="module")
def circuits(tiny):
    return Circuits(tiny(2))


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
