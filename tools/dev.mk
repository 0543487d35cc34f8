EXTRAS = [dev]

.PHONY: test lint docs published bench example

test: setup
	.venv/bin/python -m pytest -n 2 --dist loadfile

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

docs: setup
	.venv/bin/python -m tools.table_docs

published: setup
	.venv/bin/python -m published

bench: report
	.venv/bin/python -m pip install --quiet -c constraints.txt -e ".[bench]"
	.venv/bin/python -m benchmarks

# The worked example in docs/, from a workspace of its own.
example: setup
	work=$$(mktemp -d) && .venv/bin/qkov init "$$work" --model models/tiny-1l && \
	(cd "$$work" && dvc repro report) && rm -rf docs/tiny-1l && mkdir docs/tiny-1l && \
	cp -r "$$work/reports/report.md" "$$work/reports/figures" docs/tiny-1l && rm -rf "$$work"
