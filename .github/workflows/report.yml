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
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install, without CUDA's libraries
        run: make setup TORCH=cpu
      - name: Restore DVC's results
        id: cache
        uses: actions/cache/restore@v5
        with:
          path: .dvc/cache
          key: qkov-${{ hashFiles('dvc.lock', 'params.yaml') }}
          restore-keys: qkov-
      - name: Get what the remote has, if there is one
        run: make pull
      - name: Rebuild the report
        run: make rebuild
      # The explorer and DVC's cache hold the inputs' text, so they leave the runner only if git has it.
      - name: Look for inputs that git does not have
        id: inputs
        run: if .venv/bin/qkov check --in-git; then echo "in_git=true" >> "$GITHUB_OUTPUT"; fi
      - uses: actions/upload-artifact@v6
        with:
          name: report
          path: |
            reports/report.md
            reports/figures
            reports/metrics
            ${{ steps.inputs.outputs.in_git && 'reports/explorer' || '' }}
      - name: Compare with the base branch
        env:
          BASE: origin/${{ github.base_ref || github.event.repository.default_branch }}
        run: make summary SUMMARY="$GITHUB_STEP_SUMMARY"
      - name: Keep only this run's results in the cache
        run: .venv/bin/dvc gc --workspace --force
      - name: Cache DVC's results
        if: steps.inputs.outputs.in_git && steps.cache.outputs.cache-hit != 'true'
        uses: actions/cache/save@v5
        with:
          path: .dvc/cache
          key: ${{ steps.cache.outputs.cache-primary-key }}
