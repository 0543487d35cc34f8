# In the order the data flows. `make deps` rewrites the source files in each list from the imports.
stages:
  fetch:
    cmd: python -m stages.fetch
    deps:
      - models
      - qkov/__init__.py
      - qkov/core/__init__.py
      - qkov/core/atomic.py
      - qkov/core/digest.py
      - qkov/core/errors.py
      - qkov/core/heads.py
      - qkov/core/params.py
      - qkov/core/stage.py
      - qkov/core/text.py
      - qkov/core/values.py
      - qkov/models/__init__.py
      - qkov/models/fetch/__init__.py
      - qkov/models/fetch/files.py
      - qkov/models/fetch/hub.py
      - qkov/models/fetch/layout.py
      - qkov/models/fetch/params.py
      - stages/__init__.py
      - stages/fetch.py
    params: [model]
    outs: [data/model]

  factor:
    cmd: python -m stages.factor
    deps:
      - data/model
      - qkov/__init__.py
      - qkov/analyses/__init__.py
      - qkov/analyses/factor/__init__.py
      - qkov/analyses/factor/params.py
      - qkov/analyses/factor/work.py
      - qkov/core/__init__.py
      - qkov/core/architecture.py
      - qkov/core/atomic.py
      - qkov/core/digest.py
      - qkov/core/errors.py
      - qkov/core/heads.py
      - qkov/core/params.py
      - qkov/core/stage.py
      - qkov/core/table.py
      - qkov/core/text.py
      - qkov/core/values.py
      - qkov/core/vocabulary.py
      - qkov/core/weights.py
      - qkov/models/__init__.py
      - qkov/models/fetch/__init__.py
      - qkov/models/fetch/layout.py
      - qkov/models/load/__init__.py
      - qkov/models/load/checkpoint.py
      - qkov/models/load/fold.py
      - qkov/models/load/huggingface.py
      - qkov/models/load/legacy.py
      - qkov/models/load/selfcheck.py
      - qkov/models/run/__init__.py
      - qkov/models/run/attention.py
      - qkov/models/run/huggingface.py
      - qkov/models/run/model.py
      - qkov/models/run/runners.py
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
      - qkov/analyses/__init__.py
      - qkov/analyses/corpus/__init__.py
      - qkov/analyses/corpus/params.py
      - qkov/core/__init__.py
      - qkov/core/architecture.py
      - qkov/core/atomic.py
      - qkov/core/corpus.py
      - qkov/core/digest.py
      - qkov/core/errors.py
      - qkov/core/heads.py
      - qkov/core/params.py
      - qkov/core/progress.py
      - qkov/core/stage.py
      - qkov/core/table.py
      - qkov/core/text.py
      - qkov/core/values.py
      - qkov/core/vocabulary.py
      - qkov/core/weights.py
      - qkov/models/__init__.py
      - qkov/models/run/__init__.py
      - qkov/models/run/attention.py
      - qkov/models/run/huggingface.py
      - qkov/models/run/model.py
      - qkov/models/run/runners.py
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
      - qkov/analyses/__init__.py
      - qkov/analyses/tables/__init__.py
      - qkov/analyses/tables/bigrams.py
      - qkov/analyses/tables/notable.py
      - qkov/analyses/tables/params.py
      - qkov/analyses/tables/patterns.py
      - qkov/analyses/tables/resume.py
      - qkov/analyses/tables/work.py
      - qkov/core/__init__.py
      - qkov/core/architecture.py
      - qkov/core/atomic.py
      - qkov/core/corpus.py
      - qkov/core/digest.py
      - qkov/core/errors.py
      - qkov/core/factors.py
      - qkov/core/heads.py
      - qkov/core/params.py
      - qkov/core/progress.py
      - qkov/core/stage.py
      - qkov/core/table.py
      - qkov/core/text.py
      - qkov/core/values.py
      - qkov/core/vocabulary.py
      - qkov/core/weights.py
      - qkov/kernels/__init__.py
      - qkov/kernels/cpu.py
      - qkov/kernels/device.py
      - qkov/kernels/jit.py
      - qkov/kernels/keys.py
      - qkov/kernels/machine.py
      - qkov/kernels/operands.py
      - qkov/kernels/ranking.py
      - qkov/kernels/scans.py
      - qkov/kernels/screen.py
      - qkov/kernels/strips.py
      - qkov/kernels/tile.py
      - qkov/kernels/topk.py
      - stages/__init__.py
      - stages/tables.py
    params: [tables]
    outs: [data/tables]

  examples:
    cmd: python -m stages.examples
    deps:
      - data/factor
      - qkov/__init__.py
      - qkov/analyses/__init__.py
      - qkov/analyses/examples/__init__.py
      - qkov/analyses/examples/params.py
      - qkov/analyses/tables/__init__.py
      - qkov/analyses/tables/work.py
      - qkov/core/__init__.py
      - qkov/core/architecture.py
      - qkov/core/atomic.py
      - qkov/core/circuit.py
      - qkov/core/errors.py
      - qkov/core/factors.py
      - qkov/core/heads.py
      - qkov/core/params.py
      - qkov/core/stage.py
      - qkov/core/table.py
      - qkov/core/text.py
      - qkov/core/values.py
      - qkov/core/vocabulary.py
      - qkov/core/weights.py
      - qkov/kernels/__init__.py
      - qkov/kernels/cpu.py
      - qkov/kernels/jit.py
      - qkov/kernels/keys.py
      - qkov/kernels/machine.py
      - qkov/kernels/operands.py
      - qkov/kernels/ranking.py
      - qkov/kernels/scans.py
      - qkov/kernels/screen.py
      - qkov/kernels/strips.py
      - qkov/kernels/tile.py
      - qkov/kernels/topk.py
      - stages/__init__.py
      - stages/examples.py
    params: [examples]
    outs: [data/examples]

  eigen:
    cmd: python -m stages.eigen
    deps:
      - data/factor
      - qkov/__init__.py
      - qkov/analyses/__init__.py
      - qkov/analyses/eigen/__init__.py
      - qkov/analyses/eigen/params.py
      - qkov/core/__init__.py
      - qkov/core/architecture.py
      - qkov/core/atomic.py
      - qkov/core/eigen.py
      - qkov/core/errors.py
      - qkov/core/factors.py
      - qkov/core/heads.py
      - qkov/core/params.py
      - qkov/core/progress.py
      - qkov/core/stage.py
      - qkov/core/table.py
      - qkov/core/text.py
      - qkov/core/values.py
      - qkov/core/vocabulary.py
      - qkov/core/weights.py
      - qkov/kernels/__init__.py
      - qkov/kernels/copying.py
      - qkov/kernels/cpu.py
      - qkov/kernels/device.py
      - qkov/kernels/jit.py
      - qkov/kernels/keys.py
      - qkov/kernels/machine.py
      - qkov/kernels/operands.py
      - qkov/kernels/scans.py
      - qkov/kernels/screen.py
      - qkov/kernels/selfrank.py
      - qkov/kernels/strips.py
      - qkov/kernels/tile.py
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
      - qkov/analyses/__init__.py
      - qkov/analyses/positional/__init__.py
      - qkov/analyses/positional/params.py
      - qkov/analyses/positional/work.py
      - qkov/analyses/tables/__init__.py
      - qkov/analyses/tables/work.py
      - qkov/core/__init__.py
      - qkov/core/architecture.py
      - qkov/core/atomic.py
      - qkov/core/circuit.py
      - qkov/core/corpus.py
      - qkov/core/errors.py
      - qkov/core/factors.py
      - qkov/core/heads.py
      - qkov/core/params.py
      - qkov/core/stage.py
      - qkov/core/table.py
      - qkov/core/text.py
      - qkov/core/values.py
      - qkov/core/vocabulary.py
      - qkov/core/weights.py
      - qkov/kernels/__init__.py
      - qkov/kernels/cpu.py
      - qkov/kernels/jit.py
      - qkov/kernels/keys.py
      - qkov/kernels/machine.py
      - qkov/kernels/operands.py
      - qkov/kernels/ranking.py
      - qkov/kernels/scans.py
      - qkov/kernels/screen.py
      - qkov/kernels/strips.py
      - qkov/kernels/tile.py
      - qkov/kernels/topk.py
      - qkov/models/__init__.py
      - qkov/models/run/__init__.py
      - qkov/models/run/attention.py
      - qkov/models/run/positions.py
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
      - qkov/analyses/__init__.py
      - qkov/analyses/prompts/__init__.py
      - qkov/analyses/prompts/params.py
      - qkov/analyses/prompts/work.py
      - qkov/core/__init__.py
      - qkov/core/architecture.py
      - qkov/core/atomic.py
      - qkov/core/errors.py
      - qkov/core/heads.py
      - qkov/core/params.py
      - qkov/core/stage.py
      - qkov/core/table.py
      - qkov/core/text.py
      - qkov/core/values.py
      - qkov/core/vocabulary.py
      - qkov/core/weights.py
      - qkov/models/__init__.py
      - qkov/models/run/__init__.py
      - qkov/models/run/attention.py
      - qkov/models/run/huggingface.py
      - qkov/models/run/model.py
      - qkov/models/run/pushes.py
      - qkov/models/run/runners.py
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
      - qkov/analyses/__init__.py
      - qkov/analyses/bugs/__init__.py
      - qkov/analyses/bugs/crossing.py
      - qkov/analyses/bugs/found.py
      - qkov/analyses/bugs/named.py
      - qkov/analyses/bugs/params.py
      - qkov/core/__init__.py
      - qkov/core/architecture.py
      - qkov/core/atomic.py
      - qkov/core/circuit.py
      - qkov/core/corpus.py
      - qkov/core/errors.py
      - qkov/core/factors.py
      - qkov/core/heads.py
      - qkov/core/params.py
      - qkov/core/stage.py
      - qkov/core/table.py
      - qkov/core/text.py
      - qkov/core/values.py
      - qkov/core/vocabulary.py
      - qkov/core/weights.py
      - qkov/kernels/__init__.py
      - qkov/kernels/cpu.py
      - qkov/kernels/jit.py
      - qkov/kernels/keys.py
      - qkov/kernels/machine.py
      - qkov/kernels/operands.py
      - qkov/kernels/ranking.py
      - qkov/kernels/scans.py
      - qkov/kernels/screen.py
      - qkov/kernels/strips.py
      - qkov/kernels/tile.py
      - qkov/kernels/topk.py
      - qkov/models/__init__.py
      - qkov/models/run/__init__.py
      - qkov/models/run/attention.py
      - qkov/models/run/huggingface.py
      - qkov/models/run/model.py
      - qkov/models/run/pushes.py
      - qkov/models/run/runners.py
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
      - qkov/analyses/__init__.py
      - qkov/analyses/composition/__init__.py
      - qkov/analyses/composition/maths.py
      - qkov/analyses/composition/params.py
      - qkov/core/__init__.py
      - qkov/core/architecture.py
      - qkov/core/atomic.py
      - qkov/core/errors.py
      - qkov/core/heads.py
      - qkov/core/params.py
      - qkov/core/stage.py
      - qkov/core/table.py
      - qkov/core/text.py
      - qkov/core/values.py
      - qkov/core/weights.py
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
      - qkov/analyses/__init__.py
      - qkov/analyses/induction/__init__.py
      - qkov/analyses/induction/behaviour.py
      - qkov/analyses/induction/params.py
      - qkov/analyses/induction/weights.py
      - qkov/analyses/positional/__init__.py
      - qkov/analyses/positional/work.py
      - qkov/core/__init__.py
      - qkov/core/architecture.py
      - qkov/core/atomic.py
      - qkov/core/eigen.py
      - qkov/core/errors.py
      - qkov/core/factors.py
      - qkov/core/heads.py
      - qkov/core/params.py
      - qkov/core/progress.py
      - qkov/core/stage.py
      - qkov/core/table.py
      - qkov/core/text.py
      - qkov/core/values.py
      - qkov/core/vocabulary.py
      - qkov/core/weights.py
      - qkov/kernels/__init__.py
      - qkov/kernels/copying.py
      - qkov/kernels/cpu.py
      - qkov/kernels/jit.py
      - qkov/kernels/keys.py
      - qkov/kernels/machine.py
      - qkov/kernels/operands.py
      - qkov/kernels/scans.py
      - qkov/kernels/screen.py
      - qkov/kernels/selfrank.py
      - qkov/kernels/strips.py
      - qkov/kernels/tile.py
      - qkov/models/__init__.py
      - qkov/models/run/__init__.py
      - qkov/models/run/attention.py
      - qkov/models/run/huggingface.py
      - qkov/models/run/model.py
      - qkov/models/run/positions.py
      - qkov/models/run/runners.py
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
      - qkov/analyses/__init__.py
      - qkov/analyses/paths/__init__.py
      - qkov/analyses/paths/frozen.py
      - qkov/analyses/paths/orders.py
      - qkov/analyses/paths/params.py
      - qkov/analyses/paths/trust.py
      - qkov/core/__init__.py
      - qkov/core/architecture.py
      - qkov/core/atomic.py
      - qkov/core/corpus.py
      - qkov/core/eigen.py
      - qkov/core/errors.py
      - qkov/core/factors.py
      - qkov/core/heads.py
      - qkov/core/params.py
      - qkov/core/progress.py
      - qkov/core/stage.py
      - qkov/core/table.py
      - qkov/core/text.py
      - qkov/core/values.py
      - qkov/core/vocabulary.py
      - qkov/core/weights.py
      - qkov/models/__init__.py
      - qkov/models/run/__init__.py
      - qkov/models/run/attention.py
      - qkov/models/run/huggingface.py
      - qkov/models/run/model.py
      - qkov/models/run/runners.py
      - qkov/models/run/trust.py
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
      - qkov/analyses/__init__.py
      - qkov/analyses/roles/__init__.py
      - qkov/analyses/roles/params.py
      - qkov/core/__init__.py
      - qkov/core/architecture.py
      - qkov/core/atomic.py
      - qkov/core/errors.py
      - qkov/core/heads.py
      - qkov/core/params.py
      - qkov/core/run.py
      - qkov/core/stage.py
      - qkov/core/table.py
      - qkov/core/text.py
      - qkov/core/values.py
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
      - qkov/core/__init__.py
      - qkov/core/architecture.py
      - qkov/core/atomic.py
      - qkov/core/errors.py
      - qkov/core/heads.py
      - qkov/core/run.py
      - qkov/core/table.py
      - qkov/report/__init__.py
      - qkov/report/figures/__init__.py
      - qkov/report/figures/copying.py
      - qkov/report/figures/heads.py
      - qkov/report/figures/layers.py
      - qkov/report/figures/positions.py
      - qkov/report/figures/prompts.py
      - qkov/report/figures/style.py
      - qkov/report/gallery.py
      - qkov/report/markdown.py
      - qkov/report/report.py
      - qkov/report/sections/__init__.py
      - qkov/report/sections/bigrams.py
      - qkov/report/sections/bugs.py
      - qkov/report/sections/composition.py
      - qkov/report/sections/copying.py
      - qkov/report/sections/induction.py
      - qkov/report/sections/model.py
      - qkov/report/sections/paths.py
      - qkov/report/sections/positions.py
      - qkov/report/sections/prompts.py
      - qkov/report/sections/roles.py
      - qkov/report/sections/skip_trigrams.py
      - qkov/report/tokens.py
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
      - qkov/core/__init__.py
      - qkov/core/architecture.py
      - qkov/core/atomic.py
      - qkov/core/errors.py
      - qkov/core/heads.py
      - qkov/core/run.py
      - qkov/core/table.py
      - qkov/report/__init__.py
      - qkov/report/explorer/__init__.py
      - qkov/report/explorer/heads.py
      - qkov/report/explorer/overview.py
      - qkov/report/explorer/prompts.py
      - qkov/report/explorer/rows.py
      - qkov/report/explorer/site.py
      - qkov/report/explorer/static/app.js
      - qkov/report/explorer/static/charts.js
      - qkov/report/explorer/static/data.js
      - qkov/report/explorer/static/elements.js
      - qkov/report/explorer/static/head.js
      - qkov/report/explorer/static/index.html
      - qkov/report/explorer/static/map.js
      - qkov/report/explorer/static/prompt.js
      - qkov/report/explorer/static/rows.js
      - qkov/report/explorer/static/style.css
      - qkov/report/explorer/static/token.js
      - qkov/report/explorer/values.py
      - qkov/report/figures/__init__.py
      - qkov/report/figures/heads.py
      - qkov/report/figures/style.py
      - qkov/report/tokens.py
      - stages/__init__.py
      - stages/explorer.py
    outs: [reports/explorer]
