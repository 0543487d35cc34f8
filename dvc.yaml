# In the order the data flows. `make deps` rewrites the source files in each list from the imports.
stages:
  fetch:
    cmd: python -m stages.fetch
    deps:
      - models
      - qkov/__init__.py
      - qkov/errors.py
      - qkov/heads.py
      - qkov/io/__init__.py
      - qkov/io/atomic.py
      - qkov/io/digest.py
      - qkov/io/stage.py
      - qkov/io/text.py
      - qkov/models/__init__.py
      - qkov/models/fetch.py
      - qkov/models/hub.py
      - qkov/models/layout.py
      - qkov/params/__init__.py
      - qkov/params/model.py
      - qkov/params/read.py
      - qkov/params/values.py
      - stages/__init__.py
      - stages/fetch.py
    params: [model]
    outs: [data/model]

  factor:
    cmd: python -m stages.factor
    deps:
      - data/model
      - qkov/__init__.py
      - qkov/errors.py
      - qkov/heads.py
      - qkov/io/__init__.py
      - qkov/io/architecture.py
      - qkov/io/atomic.py
      - qkov/io/digest.py
      - qkov/io/parquet.py
      - qkov/io/stage.py
      - qkov/io/text.py
      - qkov/io/vocabulary.py
      - qkov/io/weights.py
      - qkov/maths/__init__.py
      - qkov/maths/attention.py
      - qkov/models/__init__.py
      - qkov/models/bridge.py
      - qkov/models/checkpoint.py
      - qkov/models/embeddings.py
      - qkov/models/huggingface.py
      - qkov/models/layout.py
      - qkov/models/load_huggingface.py
      - qkov/models/load_legacy.py
      - qkov/models/runners.py
      - qkov/models/running.py
      - qkov/models/selfcheck.py
      - qkov/params/__init__.py
      - qkov/params/factor.py
      - qkov/params/read.py
      - qkov/params/values.py
      - stages/__init__.py
      - stages/factor.py
    params: [factor]
    outs: [data/factor]

  corpus:
    cmd: python -m stages.corpus
    deps:
      - ${corpus.path}
      - data/model
      - data/factor/weights.safetensors
      - data/factor/weights.json
      - data/factor/tokenizer.json
      - qkov/__init__.py
      - qkov/errors.py
      - qkov/heads.py
      - qkov/io/__init__.py
      - qkov/io/architecture.py
      - qkov/io/atomic.py
      - qkov/io/corpus.py
      - qkov/io/digest.py
      - qkov/io/parquet.py
      - qkov/io/progress.py
      - qkov/io/stage.py
      - qkov/io/text.py
      - qkov/io/vocabulary.py
      - qkov/io/weights.py
      - qkov/maths/__init__.py
      - qkov/maths/attention.py
      - qkov/models/__init__.py
      - qkov/models/huggingface.py
      - qkov/models/runners.py
      - qkov/models/running.py
      - qkov/params/__init__.py
      - qkov/params/corpus.py
      - qkov/params/read.py
      - qkov/params/values.py
      - stages/__init__.py
      - stages/corpus.py
    params: [corpus]
    outs: [data/corpus_stats]

  tables:
    cmd: python -m stages.tables
    deps:
      - data/factor
      - data/corpus_stats
      - qkov/__init__.py
      - qkov/analysis/__init__.py
      - qkov/analysis/bigrams.py
      - qkov/analysis/notable.py
      - qkov/analysis/patterns.py
      - qkov/analysis/tables.py
      - qkov/device.py
      - qkov/errors.py
      - qkov/heads.py
      - qkov/io/__init__.py
      - qkov/io/architecture.py
      - qkov/io/atomic.py
      - qkov/io/corpus.py
      - qkov/io/digest.py
      - qkov/io/factors.py
      - qkov/io/parquet.py
      - qkov/io/progress.py
      - qkov/io/resume.py
      - qkov/io/stage.py
      - qkov/io/text.py
      - qkov/io/vocabulary.py
      - qkov/io/weights.py
      - qkov/maths/__init__.py
      - qkov/maths/kernels/__init__.py
      - qkov/maths/kernels/cpu.py
      - qkov/maths/kernels/jit.py
      - qkov/maths/kernels/keys.py
      - qkov/maths/kernels/machine.py
      - qkov/maths/kernels/operands.py
      - qkov/maths/kernels/scans.py
      - qkov/maths/kernels/screen.py
      - qkov/maths/kernels/strips.py
      - qkov/maths/kernels/tile.py
      - qkov/maths/ranking.py
      - qkov/maths/topk.py
      - qkov/params/__init__.py
      - qkov/params/read.py
      - qkov/params/tables.py
      - qkov/params/values.py
      - stages/__init__.py
      - stages/tables.py
    params: [tables]
    outs: [data/tables]

  examples:
    cmd: python -m stages.examples
    deps:
      - data/factor
      - qkov/__init__.py
      - qkov/analysis/__init__.py
      - qkov/analysis/rows.py
      - qkov/analysis/tables.py
      - qkov/errors.py
      - qkov/heads.py
      - qkov/io/__init__.py
      - qkov/io/architecture.py
      - qkov/io/atomic.py
      - qkov/io/factors.py
      - qkov/io/parquet.py
      - qkov/io/stage.py
      - qkov/io/text.py
      - qkov/io/vocabulary.py
      - qkov/io/weights.py
      - qkov/maths/__init__.py
      - qkov/maths/kernels/__init__.py
      - qkov/maths/kernels/cpu.py
      - qkov/maths/kernels/jit.py
      - qkov/maths/kernels/keys.py
      - qkov/maths/kernels/machine.py
      - qkov/maths/kernels/operands.py
      - qkov/maths/kernels/scans.py
      - qkov/maths/kernels/screen.py
      - qkov/maths/kernels/strips.py
      - qkov/maths/kernels/tile.py
      - qkov/maths/ranking.py
      - qkov/maths/topk.py
      - qkov/params/__init__.py
      - qkov/params/examples.py
      - qkov/params/read.py
      - qkov/params/values.py
      - stages/__init__.py
      - stages/examples.py
    params: [examples]
    outs: [data/examples]

  eigen:
    cmd: python -m stages.eigen
    deps:
      - data/factor
      - qkov/__init__.py
      - qkov/device.py
      - qkov/errors.py
      - qkov/heads.py
      - qkov/io/__init__.py
      - qkov/io/architecture.py
      - qkov/io/atomic.py
      - qkov/io/factors.py
      - qkov/io/parquet.py
      - qkov/io/progress.py
      - qkov/io/stage.py
      - qkov/io/text.py
      - qkov/io/vocabulary.py
      - qkov/io/weights.py
      - qkov/maths/__init__.py
      - qkov/maths/copying.py
      - qkov/maths/eigen.py
      - qkov/maths/kernels/__init__.py
      - qkov/maths/kernels/cpu.py
      - qkov/maths/kernels/jit.py
      - qkov/maths/kernels/keys.py
      - qkov/maths/kernels/machine.py
      - qkov/maths/kernels/operands.py
      - qkov/maths/kernels/scans.py
      - qkov/maths/kernels/screen.py
      - qkov/maths/kernels/strips.py
      - qkov/maths/kernels/tile.py
      - qkov/maths/selfrank.py
      - qkov/params/__init__.py
      - qkov/params/eigen.py
      - qkov/params/read.py
      - qkov/params/values.py
      - stages/__init__.py
      - stages/eigen.py
    params: [eigen]
    outs: [data/eigen]

  positional:
    cmd: python -m stages.positional
    deps:
      - data/factor
      - data/corpus_stats
      - qkov/__init__.py
      - qkov/analysis/__init__.py
      - qkov/analysis/positions.py
      - qkov/analysis/rows.py
      - qkov/analysis/tables.py
      - qkov/errors.py
      - qkov/heads.py
      - qkov/io/__init__.py
      - qkov/io/architecture.py
      - qkov/io/atomic.py
      - qkov/io/corpus.py
      - qkov/io/factors.py
      - qkov/io/parquet.py
      - qkov/io/stage.py
      - qkov/io/text.py
      - qkov/io/vocabulary.py
      - qkov/io/weights.py
      - qkov/maths/__init__.py
      - qkov/maths/attention.py
      - qkov/maths/kernels/__init__.py
      - qkov/maths/kernels/cpu.py
      - qkov/maths/kernels/jit.py
      - qkov/maths/kernels/keys.py
      - qkov/maths/kernels/machine.py
      - qkov/maths/kernels/operands.py
      - qkov/maths/kernels/scans.py
      - qkov/maths/kernels/screen.py
      - qkov/maths/kernels/strips.py
      - qkov/maths/kernels/tile.py
      - qkov/maths/positions.py
      - qkov/maths/ranking.py
      - qkov/maths/topk.py
      - qkov/params/__init__.py
      - qkov/params/positional.py
      - qkov/params/read.py
      - qkov/params/values.py
      - stages/__init__.py
      - stages/positional.py
    params: [positional]
    outs: [data/positional]

  prompts:
    cmd: python -m stages.prompts
    deps:
      - data/model
      - data/factor/weights.safetensors
      - data/factor/weights.json
      - data/factor/tokenizer.json
      - qkov/__init__.py
      - qkov/analysis/__init__.py
      - qkov/analysis/attribution.py
      - qkov/analysis/prompts.py
      - qkov/errors.py
      - qkov/heads.py
      - qkov/io/__init__.py
      - qkov/io/architecture.py
      - qkov/io/atomic.py
      - qkov/io/parquet.py
      - qkov/io/stage.py
      - qkov/io/text.py
      - qkov/io/vocabulary.py
      - qkov/io/weights.py
      - qkov/maths/__init__.py
      - qkov/maths/attention.py
      - qkov/models/__init__.py
      - qkov/models/huggingface.py
      - qkov/models/runners.py
      - qkov/models/running.py
      - qkov/params/__init__.py
      - qkov/params/prompts.py
      - qkov/params/read.py
      - qkov/params/values.py
      - stages/__init__.py
      - stages/prompts.py
    params: [prompts]
    outs: [data/prompts]

  bugs:
    cmd: python -m stages.bugs
    deps:
      - data/model
      - data/factor
      - data/corpus_stats
      - qkov/__init__.py
      - qkov/analysis/__init__.py
      - qkov/analysis/attribution.py
      - qkov/analysis/found_bugs.py
      - qkov/analysis/named_bugs.py
      - qkov/analysis/rows.py
      - qkov/errors.py
      - qkov/heads.py
      - qkov/io/__init__.py
      - qkov/io/architecture.py
      - qkov/io/atomic.py
      - qkov/io/corpus.py
      - qkov/io/factors.py
      - qkov/io/parquet.py
      - qkov/io/stage.py
      - qkov/io/text.py
      - qkov/io/vocabulary.py
      - qkov/io/weights.py
      - qkov/maths/__init__.py
      - qkov/maths/attention.py
      - qkov/maths/crossing.py
      - qkov/maths/kernels/__init__.py
      - qkov/maths/kernels/cpu.py
      - qkov/maths/kernels/jit.py
      - qkov/maths/kernels/keys.py
      - qkov/maths/kernels/machine.py
      - qkov/maths/kernels/operands.py
      - qkov/maths/kernels/scans.py
      - qkov/maths/kernels/screen.py
      - qkov/maths/kernels/strips.py
      - qkov/maths/kernels/tile.py
      - qkov/maths/ranking.py
      - qkov/maths/topk.py
      - qkov/models/__init__.py
      - qkov/models/huggingface.py
      - qkov/models/runners.py
      - qkov/models/running.py
      - qkov/params/__init__.py
      - qkov/params/bugs.py
      - qkov/params/read.py
      - qkov/params/values.py
      - stages/__init__.py
      - stages/bugs.py
    params: [bugs]
    outs: [data/bugs]

  composition:
    cmd: python -m stages.composition
    deps:
      - data/factor/weights.safetensors
      - data/factor/weights.json
      - qkov/__init__.py
      - qkov/errors.py
      - qkov/heads.py
      - qkov/io/__init__.py
      - qkov/io/architecture.py
      - qkov/io/atomic.py
      - qkov/io/parquet.py
      - qkov/io/stage.py
      - qkov/io/text.py
      - qkov/io/weights.py
      - qkov/maths/__init__.py
      - qkov/maths/composition.py
      - qkov/params/__init__.py
      - qkov/params/composition.py
      - qkov/params/read.py
      - qkov/params/values.py
      - stages/__init__.py
      - stages/composition.py
    params: [composition]
    outs: [data/composition]

  induction:
    cmd: python -m stages.induction
    deps:
      - data/model
      - data/factor
      - data/composition
      - qkov/__init__.py
      - qkov/analysis/__init__.py
      - qkov/analysis/induction_behaviour.py
      - qkov/analysis/induction_weights.py
      - qkov/analysis/positions.py
      - qkov/errors.py
      - qkov/heads.py
      - qkov/io/__init__.py
      - qkov/io/architecture.py
      - qkov/io/atomic.py
      - qkov/io/factors.py
      - qkov/io/parquet.py
      - qkov/io/progress.py
      - qkov/io/stage.py
      - qkov/io/text.py
      - qkov/io/vocabulary.py
      - qkov/io/weights.py
      - qkov/maths/__init__.py
      - qkov/maths/attention.py
      - qkov/maths/copying.py
      - qkov/maths/eigen.py
      - qkov/maths/kernels/__init__.py
      - qkov/maths/kernels/cpu.py
      - qkov/maths/kernels/jit.py
      - qkov/maths/kernels/keys.py
      - qkov/maths/kernels/machine.py
      - qkov/maths/kernels/operands.py
      - qkov/maths/kernels/scans.py
      - qkov/maths/kernels/screen.py
      - qkov/maths/kernels/strips.py
      - qkov/maths/kernels/tile.py
      - qkov/maths/positions.py
      - qkov/maths/selfrank.py
      - qkov/models/__init__.py
      - qkov/models/huggingface.py
      - qkov/models/runners.py
      - qkov/models/running.py
      - qkov/params/__init__.py
      - qkov/params/induction.py
      - qkov/params/read.py
      - qkov/params/values.py
      - stages/__init__.py
      - stages/induction.py
    params: [induction]
    outs: [data/induction]

  paths:
    cmd: python -m stages.paths
    deps:
      - data/model
      - data/factor
      - data/corpus_stats
      - qkov/__init__.py
      - qkov/analysis/__init__.py
      - qkov/analysis/paths.py
      - qkov/analysis/trust.py
      - qkov/errors.py
      - qkov/heads.py
      - qkov/io/__init__.py
      - qkov/io/architecture.py
      - qkov/io/atomic.py
      - qkov/io/corpus.py
      - qkov/io/factors.py
      - qkov/io/parquet.py
      - qkov/io/progress.py
      - qkov/io/stage.py
      - qkov/io/text.py
      - qkov/io/vocabulary.py
      - qkov/io/weights.py
      - qkov/maths/__init__.py
      - qkov/maths/attention.py
      - qkov/maths/eigen.py
      - qkov/maths/paths.py
      - qkov/maths/trust.py
      - qkov/models/__init__.py
      - qkov/models/huggingface.py
      - qkov/models/runners.py
      - qkov/models/running.py
      - qkov/params/__init__.py
      - qkov/params/paths.py
      - qkov/params/read.py
      - qkov/params/values.py
      - stages/__init__.py
      - stages/paths.py
    params: [paths]
    outs: [data/paths]

  roles:
    cmd: python -m stages.roles
    deps:
      - data/factor/weights.json
      - data/eigen
      - data/positional
      - data/induction
      - data/paths
      - qkov/__init__.py
      - qkov/errors.py
      - qkov/heads.py
      - qkov/io/__init__.py
      - qkov/io/architecture.py
      - qkov/io/atomic.py
      - qkov/io/parquet.py
      - qkov/io/run.py
      - qkov/io/stage.py
      - qkov/io/text.py
      - qkov/params/__init__.py
      - qkov/params/read.py
      - qkov/params/roles.py
      - qkov/params/values.py
      - stages/__init__.py
      - stages/roles.py
    params: [roles]
    outs: [data/roles]

  report:
    cmd: python -m stages.report
    deps:
      - data/factor/weights.json
      - data/factor/factors.json
      - data/corpus_stats
      - data/tables
      - data/examples
      - data/eigen
      - data/positional
      - data/prompts
      - data/bugs
      - data/composition
      - data/induction
      - data/paths
      - data/roles
      - qkov/__init__.py
      - qkov/errors.py
      - qkov/heads.py
      - qkov/io/__init__.py
      - qkov/io/architecture.py
      - qkov/io/atomic.py
      - qkov/io/parquet.py
      - qkov/io/run.py
      - qkov/render/__init__.py
      - qkov/render/figures/__init__.py
      - qkov/render/figures/copying.py
      - qkov/render/figures/heads.py
      - qkov/render/figures/layers.py
      - qkov/render/figures/positions.py
      - qkov/render/figures/prompts.py
      - qkov/render/figures/style.py
      - qkov/render/gallery.py
      - qkov/render/markdown.py
      - qkov/render/report.py
      - qkov/render/sections/__init__.py
      - qkov/render/sections/bigrams.py
      - qkov/render/sections/bugs.py
      - qkov/render/sections/composition.py
      - qkov/render/sections/copying.py
      - qkov/render/sections/induction.py
      - qkov/render/sections/model.py
      - qkov/render/sections/paths.py
      - qkov/render/sections/positions.py
      - qkov/render/sections/prompts.py
      - qkov/render/sections/roles.py
      - qkov/render/sections/skip_trigrams.py
      - qkov/render/tokens.py
      - stages/__init__.py
      - stages/report.py
    outs:
      - reports/report.md: {cache: false, persist: true}
    metrics:
      - reports/metrics/summary.json: {cache: false, persist: true}
    plots:
      - reports/figures: {cache: false, persist: true}

  explorer:
    cmd: python -m stages.explorer
    deps:
      - data/factor/weights.json
      - data/factor/factors.json
      - data/factor/vocabulary.parquet
      - data/corpus_stats
      - data/tables
      - data/examples
      - data/eigen
      - data/positional
      - data/prompts
      - data/bugs
      - data/composition
      - data/induction
      - data/paths
      - data/roles
      - qkov/__init__.py
      - qkov/errors.py
      - qkov/heads.py
      - qkov/io/__init__.py
      - qkov/io/architecture.py
      - qkov/io/atomic.py
      - qkov/io/parquet.py
      - qkov/io/run.py
      - qkov/render/__init__.py
      - qkov/render/explorer/__init__.py
      - qkov/render/explorer/heads.py
      - qkov/render/explorer/overview.py
      - qkov/render/explorer/prompts.py
      - qkov/render/explorer/rows.py
      - qkov/render/explorer/site.py
      - qkov/render/explorer/static/app.js
      - qkov/render/explorer/static/charts.js
      - qkov/render/explorer/static/data.js
      - qkov/render/explorer/static/elements.js
      - qkov/render/explorer/static/head.js
      - qkov/render/explorer/static/index.html
      - qkov/render/explorer/static/map.js
      - qkov/render/explorer/static/prompt.js
      - qkov/render/explorer/static/rows.js
      - qkov/render/explorer/static/style.css
      - qkov/render/explorer/static/token.js
      - qkov/render/explorer/values.py
      - qkov/render/figures/__init__.py
      - qkov/render/figures/heads.py
      - qkov/render/figures/style.py
      - qkov/render/tokens.py
      - stages/__init__.py
      - stages/explorer.py
    outs: [reports/explorer]
