PYTHON ?= python3
export BASE ?= origin/main
export SUMMARY ?= /dev/stdout
# DVC runs whichever `python` is first on PATH.
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# An unpacked archive has no git repository, and DVC has to be told so.
NO_GIT = $(if $(wildcard .git),false,true)

.PHONY: report setup rebuild summary

report: setup
	@.venv/bin/dvc config --local core.no_scm $(NO_GIT)
	.venv/bin/qkov check
	.venv/bin/dvc repro
	@echo "Read reports/report.md, or open reports/explorer/index.html"

# Targets for work on qkov itself. A workspace has none.
-include tools/dev.mk

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet -c constraints.txt -e ".$(EXTRAS)"
	@touch $@

# In a fresh clone DVC skips the report stage, because the committed report matches dvc.lock.
rebuild: report
	.venv/bin/dvc repro --force --single-item report

summary: setup
	.venv/bin/qkov compare "$$BASE" --allow-missing --no-figures --markdown .dvc/tmp/comparison.md
	cat .dvc/tmp/comparison.md >> "$$SUMMARY"
