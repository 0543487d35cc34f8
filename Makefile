PYTHON ?= python3
# TORCH=cpu installs torch without CUDA's libraries, which on Linux are most of the download.
# The choice holds until another is made.
TORCH ?= $(patsubst .venv/torch-%,%,$(wildcard .venv/torch-*))
export BASE ?= origin/main
export SUMMARY ?= /dev/stdout
# DVC runs whichever `python` is first on PATH.
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# An unpacked archive has no git repository, and DVC has to be told so.
NO_GIT = $(if $(wildcard .git),false,true)
CHECK_VERSION = import sys; sys.version_info >= (3, 11) or sys.exit("qkov needs Python 3.11 or later, \
  but %s is %d.%d. %s" % (sys.argv[1], sys.version_info[0], sys.version_info[1], sys.argv[2]))

.PHONY: report setup pull rebuild summary

report: setup
	@.venv/bin/dvc config --local core.no_scm $(NO_GIT)
	.venv/bin/qkov check
	.venv/bin/dvc repro
	@echo "Read reports/report.md, or open reports/explorer/index.html"

# Targets for work on qkov itself. A workspace has none.
-include tools/dev.mk

setup: .venv/installed

.venv/bin/python:
	@$(PYTHON) -c '$(CHECK_VERSION)' "$(PYTHON)" "Name a newer one, as in: make report PYTHON=python3.11"
	$(PYTHON) -m venv .venv || { rm -f .venv/bin/python*; exit 1; }

# One that was there before may be too old as well.
.venv/checked: | .venv/bin/python
	@.venv/bin/python -c '$(CHECK_VERSION)' "the one in .venv" "Remove .venv, and run make again."
	@touch $@

# Each build has the same version number, so a change of build needs a new install.
.venv/torch-%: constraints.txt | .venv/checked
	.venv/bin/python -m pip install "uv>=0.9,<1"
	.venv/bin/uv pip install --python .venv --torch-backend $* --reinstall-package torch -c constraints.txt torch
	@rm -f .venv/torch-*
	@touch $@

.venv/installed: pyproject.toml constraints.txt $(if $(TORCH),.venv/torch-$(TORCH)) | .venv/checked
	@echo "Installing the libraries into .venv. The first time takes a few minutes."
	.venv/bin/python -m pip install -c constraints.txt -e ".$(EXTRAS)"
	@touch $@

# Whatever the remote has of this commit's results, if there is a remote.
pull: setup
	@if .venv/bin/dvc config core.remote >/dev/null 2>&1; then \
	  .venv/bin/dvc pull --run-cache --allow-missing || echo "The rest will be computed."; fi

# In a fresh clone DVC skips the report stage, because the committed report matches dvc.lock.
rebuild: report
	.venv/bin/dvc repro --force --single-item report

summary: setup
	.venv/bin/qkov compare "$$BASE" --fetch --allow-missing --no-figures --markdown .dvc/tmp/comparison.md
	cat .dvc/tmp/comparison.md >> "$$SUMMARY"
