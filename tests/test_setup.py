"""Which Python `make setup` takes, what it installs, and how `make test` gets a browser."""

import os
import shutil
import sys

import pytest

from tests.made_models import ROOT
from tests.projects import call
from tools import browser

# It claims a version, makes a .venv of copies of itself, and only lists what it would install.
PRETEND_PYTHON = """#!/bin/sh
case "$1 $2" in
-c*) code=$2; shift 2
  exec {real} -IS -c "import sys; sys.version_info = (3, {minor}); $code" "$@";;
"-m venv") mkdir -p .venv/bin; cp "$0" .venv/bin/python; cp "$0" .venv/bin/uv;;
*) echo "$@" >> installs;;
esac
"""


@pytest.fixture
def set_up(tmp_path, monkeypatch):
    """`make setup`, which gives its output and what it installed."""
    monkeypatch.delenv("TORCH", raising=False)  # `make test TORCH=cpu` would hand it on
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    for minor in (10, 11):
        python = tmp_path / f"python3.{minor}"
        python.write_text(PRETEND_PYTHON.format(real=sys.executable, minor=minor))
        python.chmod(0o755)

    def run(*settings):
        (tmp_path / "installs").write_text("")
        done = call(tmp_path, "make", "setup", *settings, check=False, MAKEFLAGS="")
        return done.stdout, (tmp_path / "installs").read_text()

    return run


def test_make_names_a_python_that_is_too_old_and_then_takes_another(set_up, tmp_path):
    said, installs = set_up("PYTHON=./python3.10")
    assert "qkov needs Python 3.11 or later, but ./python3.10 is 3.10." in said
    assert not installs
    _, installs = set_up("PYTHON=./python3.11")
    assert "pip install -c constraints.txt -e ." in installs

    (tmp_path / ".venv/checked").unlink()
    shutil.copy(tmp_path / "python3.10", tmp_path / ".venv/bin/python")
    said, _ = set_up("PYTHON=./python3.11")
    assert "the one in .venv is 3.10. Remove .venv" in said


def test_a_build_of_torch_can_be_chosen_after_a_set_up_and_stays(set_up, tmp_path):
    set_up("PYTHON=./python3.11")
    assert "--torch-backend cpu --reinstall-package torch" in set_up("TORCH=cpu")[1]
    assert set_up("TORCH=cpu")[1] == set_up()[1] == ""
    assert "--torch-backend cu128" in set_up("TORCH=cu128")[1]
    assert "--torch-backend cpu" in set_up("TORCH=cpu")[1]
    os.utime(tmp_path / ".venv/torch-cpu", (0, 0))  # as when constraints.txt has a newer torch
    assert "--torch-backend cpu" in set_up()[1]


# A package manager that lists its calls, and installs a program called chromium.
PRETEND_APT = """#!/bin/sh
echo "$@" >> {folder}/calls
[ "$1" = install ] && {cp} "$0" {folder}/chromium
"""


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    """It has no browser, and Playwright's installer fails on it."""
    (tmp_path / "apt-get").write_text(PRETEND_APT.format(folder=tmp_path, cp=shutil.which("cp")))
    (tmp_path / "apt-get").chmod(0o755)
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("QKOV_CHROMIUM", raising=False)
    monkeypatch.setattr(browser, "chromium_starts", (tmp_path / "chromium").exists)
    return tmp_path


def test_the_system_gives_a_browser_once_if_playwright_cannot(bare_machine):
    browser.main()
    browser.main()
    assert (bare_machine / "calls").read_text() == "update -qq\ninstall -y -qq chromium\n"
    assert browser.find_chromium() == str(bare_machine / "chromium")


def test_a_browser_that_cannot_be_had_is_a_failure_with_advice(bare_machine, monkeypatch):
    with monkeypatch.context() as chosen, pytest.raises(SystemExit, match="QKOV_CHROMIUM is nope"):
        chosen.setenv("QKOV_CHROMIUM", "nope")
        browser.main()
    assert not (bare_machine / "calls").exists()
    (bare_machine / "apt-get").unlink()
    with pytest.raises(SystemExit, match="need Chromium"):
        browser.main()
