PYTHON ?= python3
# DVC runs whichever `python` is first on PATH.
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# An unpacked archive has no git repository, and DVC has to be told so.
NO_GIT = $(if $(wildcard .git),false,true)

.PHONY: setup report test lint deps

report: setup
	@.venv/bin/dvc config --local core.no_scm $(NO_GIT)
	.venv/bin/dvc repro
	@echo "The report is reports/report.md"

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	@touch $@

test: setup
	.venv/bin/python -m pytest -n 2 --dist loadfile

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

deps: setup
	.venv/bin/python -m tools.sync_deps
