"""A trace on the pages, in the command and in a comparison."""

import shutil
from concurrent.futures import CancelledError

import pytest
from playwright.sync_api import expect

from qkov.api import Circuits
from qkov.commands.comparing.heads import kinship
from qkov.commands.comparing.prompts import compare_prompts
from qkov.server.answers import Trace
from tests.projects import run_stages
from tests.test_compare import shown, snapshot  # noqa: F401
from tests.test_trace import REPEATED


def test_a_prompt_s_page_opens_with_the_words_and_its_figure_leads_to_a_head(traced, visit):
    page = visit(traced, prompt="a")
    trace = Circuits(traced).trace(REPEATED, word="stone")
    expect(page.locator("#words small")).to_have_text(
        [f"{one:z.1f}" for one in trace.words["drop"]]
    )
    tops = [
        page.locator(f"#{id}").bounding_box()["y"] for id in ("words", "story", "figure", "parts")
    ]
    assert tops == sorted(tops)
    expect(page.locator("#replacements .token")).to_have_count(len(trace.replacements))
    page.locator("#figure a", has_text="L1H2").click()
    expect(page.locator("h1")).to_have_text("L1H2")

    page = visit(traced, prompt="idle")
    expect(page.locator("#story")).to_contain_text("is not traced")
    expect(page.locator("#figure")).to_have_count(0)
    expect(visit(traced, prompt="plain").locator("#words")).to_have_count(0)


def test_a_comparison_shows_how_a_trace_changed(traced, tmp_path, shown):  # noqa: F811
    other = shutil.copytree(traced, tmp_path / "other")
    a, b = snapshot(traced), snapshot(other)
    assert not any(one.changed for one in compare_prompts(a, b, kinship(a, b)))
    edited = {"text": REPEATED.replace("stone", "king"), "word": "king"}
    text = " ".join(shown(traced, run_stages(other, ["prompts"], {"prompts.a": edited})).split())
    assert "A: ␣stone rests on" in text and "B: ␣king rests on" in text
    assert "L1H2 on ␣horse, reads ␣stone on ␣horse, reads ␣king" in text


def test_a_trace_that_nobody_waits_for_stops(tiny):
    question = Trace(text=f"{REPEATED} stone")
    question.call_off()
    with pytest.raises(CancelledError):
        question.answer_from(Circuits(tiny(2)))
