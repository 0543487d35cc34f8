EXTRAS = [dev]

.PHONY: test test-quick browser lint lint-js docs published bench example

# Three workers fill two cores, since tests of DVC and the browser often wait.
test: browser
	.venv/bin/python -m pytest -n 3 --dist loadfile --no-loadscope-reorder

test-quick: setup
	.venv/bin/python -m pytest -n 2 --dist loadfile -m "not slow"

browser: setup
	.venv/bin/python -m tools.browser

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

lint-js:
	npm ci --prefix tools/eslint
	tools/eslint/node_modules/.bin/eslint --config tools/eslint/eslint.config.mjs .

docs: setup
	.venv/bin/python -m tools.table_docs

published: setup
	.venv/bin/python -m published

bench: report
	.venv/bin/python -m pip install --quiet -c constraints.txt -e ".[bench]"
	.venv/bin/python -m benchmarks

# The worked examples in docs/, each from a workspace of its own.
example: example-tiny-1l example-tiny-2l

example-%: setup
	work=$$(mktemp -d) && .venv/bin/qkov init "$$work" --model models/$* && \
	(cd "$$work" && dvc repro report) && rm -rf docs/$* && mkdir docs/$* && \
	cp -r "$$work/reports/report.md" "$$work/reports/figures" docs/$* && rm -rf "$$work"
