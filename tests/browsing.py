"""Opening the explorer in Chromium, and reading its tables."""

import shutil
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import Error, expect, sync_playwright

from qkov.report.tokens import visible
from tests.projects import by_head, run_stages
from tools.browser import NO_CHROMIUM, launch

expect.set_options(timeout=15_000)
READ_ROWS = """rows => rows.map(row => [...row.cells].map(cell => [
    [...cell.querySelectorAll('a')].map(a => a.textContent),
    [...cell.querySelectorAll('.entry small')].map(small => +small.textContent)]))"""


def chromium(playwright):
    try:
        return launch(playwright)
    except Error as error:
        pytest.fail(f"{NO_CHROMIUM}\n{error.message}", pytrace=False)


@pytest.fixture(scope="session")
def playwright():
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="session")
def browser(playwright):
    return chromium(playwright)


@pytest.fixture(scope="session")
def site(small, tmp_path_factory):
    """The small model's explorer, written in a folder whose name a link has to escape."""
    folder = shutil.copytree(small, tmp_path_factory.mktemp("explorer") / "mon projet #1")
    return run_stages(folder, ["explorer"])


@pytest.fixture
def page(browser):
    """For a server's pages. A script error fails the test."""
    page = browser.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors


@pytest.fixture
def visit(browser):
    """Opens a link afresh. A script error, or a request for anything but a file, fails the test."""
    page = browser.new_page(offline=True)
    problems = []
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


def assert_entries(cell, entries, source, top, rounding=0.0051):
    wanted = entries[entries["source"] == source].head(top)
    assert cell[0] == [visible(token) for token in wanted["token"]]
    np.testing.assert_allclose(cell[1], wanted["score"], atol=rounding)


def rewrite(folder, name, column, change):
    path = folder / f"data/{name}.parquet"
    old = pq.read_table(path)
    field = old.schema.field(column)
    values = pa.array(change(old[column].to_pylist()), field.type)
    pq.write_table(old.set_column(old.column_names.index(column), field, values), path)


def by_mouse(page, selector):
    page.locator(selector).click()


NEXT_KEY = """([target]) => {
    if (!target) return null;
    const at = document.activeElement;
    if (at === target) return "Enter";
    const isBehind = at.compareDocumentPosition(target) & Node.DOCUMENT_POSITION_PRECEDING;
    const grid = target.closest(".scroll, .strip, .entries");
    if (target.matches("a") && at.matches("a") && grid?.contains(at))
        return at.closest("tr") === target.closest("tr")
            ? (isBehind ? "ArrowLeft" : "ArrowRight") : (isBehind ? "ArrowUp" : "ArrowDown");
    return isBehind ? "Shift+Tab" : "Tab";
}"""


def by_keyboard(page, selector):
    """Tab reaches the control, or the grid within which the arrows then move."""
    control = page.locator(selector)
    for _ in range(200):
        while not (key := control.evaluate_all(NEXT_KEY)):  # far quicker than `evaluate`
            control.wait_for()
        page.keyboard.press(key)
        if key == "Enter":
            return
    pytest.fail(f"the keyboard does not reach {selector}")


either_way = pytest.mark.parametrize("press", [by_mouse, by_keyboard])
