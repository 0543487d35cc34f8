name: report

on:
  push:
    branches: [main, master]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  report:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Cache the downloads and DVC's results
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/huggingface
            .dvc/cache
          key: qkov-${{ hashFiles('dvc.lock', 'params.yaml') }}
          restore-keys: qkov-
      - name: Rebuild the report
        run: make rebuild
      - uses: actions/upload-artifact@v4
        with:
          name: report
          path: reports/
      - name: Compare with the base branch
        env:
          BASE: origin/${{ github.base_ref || github.event.repository.default_branch }}
        run: make summary SUMMARY="$GITHUB_STEP_SUMMARY"
