# In the order the data flows. DVC does not follow imports, so each stage lists the code that it
# uses, and a test proves the lists complete. Readers and measures are listed file by file, so that an
# edit to one reruns few stages. A stage that needs no parameter of `factor` lists its outputs so too.
stages:
  fetch:
    cmd: python -m stages.fetch
    deps: [stages/fetch.py, qkov/circuits/arrays.py, qkov/circuits/components.py,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits, qkov/models/fetch,
           models]
    params: [model]
    outs: [data/model]

  factor:
    cmd: python -m stages.factor
    deps: [stages/factor.py, qkov/analyses/factor,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits, qkov/models/load, qkov/models/run,
           data/model]
    params: [factor]
    outs: [data/factor]

  corpus:
    cmd: python -m stages.corpus
    deps: [stages/corpus.py, qkov/analyses/corpus, qkov/inputs/documents.py, qkov/inputs/lines.py,
           qkov/inputs/sheets.py, qkov/inputs/text.py, qkov/measures/corpus.py, qkov/measures/distances.py,
           qkov/measures/resting.py, qkov/measures/trust.py,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits, qkov/models/run, qkov/engine,
           "${corpus.path}", data/model, data/factor]
    params: [corpus]
    outs: [data/corpus_stats]

  describe:
    cmd: python -m stages.describe
    deps: [stages/describe.py, qkov/analyses/describe, qkov/measures/corpus.py, qkov/measures/description.py,
           qkov/measures/distances.py, qkov/measures/resting.py, qkov/measures/ridge.py, qkov/measures/slopes.py,
           qkov/measures/surrogate.py, qkov/measures/terms.py, qkov/measures/trust.py,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits, qkov/models/run, qkov/engine,
           data/model, data/factor, data/corpus_stats]
    params: [describe]
    outs: [data/describe]

  neurons:
    cmd: python -m stages.neurons
    deps: [stages/neurons.py, qkov/analyses/neurons, qkov/measures/corpus.py, qkov/measures/neurons.py,
           qkov/measures/resting.py, qkov/measures/ridge.py, qkov/report/explorer/neurons.py,
           qkov/report/explorer/rows.py, qkov/report/explorer/values.py, qkov/report/tokens.py,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits, qkov/kernels, qkov/models/run, qkov/engine,
           data/model, data/factor, data/describe/windows.parquet]
    params: [neurons]
    outs: [data/neurons]

  tables:
    cmd: python -m stages.tables
    deps: [stages/tables.py, qkov/analyses/tables, qkov/measures/corpus.py, qkov/measures/description.py,
           qkov/measures/terms.py,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits, qkov/kernels,
           data/factor, data/corpus_stats, data/describe]
    params: [tables]
    outs: [data/tables]

  examples:
    cmd: python -m stages.examples
    deps: [stages/examples.py, qkov/analyses/examples, qkov/measures/description.py, qkov/measures/terms.py,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits,
           data/factor, data/describe/description.safetensors]
    params: [examples, tables.ranking]
    outs: [data/examples]

  eigen:
    cmd: python -m stages.eigen
    deps: [stages/eigen.py, qkov/analyses/eigen,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits, qkov/kernels,
           data/factor]
    params: [eigen]
    outs: [data/eigen]

  tokens:
    cmd: python -m stages.tokens
    deps: [stages/tokens.py, qkov/analyses/tokens, qkov/measures/corpus.py, qkov/measures/description.py,
           qkov/measures/terms.py, qkov/measures/thresholds.py, qkov/report/explorer/rows.py,
           qkov/report/explorer/values.py, qkov/report/tokens.py,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits, qkov/kernels,
           data/factor, data/corpus_stats, data/describe, data/eigen/heads.parquet]
    params: [tokens]
    outs: [data/tokens]

  positional:
    cmd: python -m stages.positional
    deps: [stages/positional.py, qkov/analyses/positional, qkov/measures/corpus.py, qkov/measures/distances.py,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits, qkov/models/run,
           data/model, data/factor, data/corpus_stats]
    params: [positional]
    outs: [data/positional]

  prompts:
    cmd: python -m stages.prompts
    deps: [stages/prompts.py, qkov/analyses/prompts, qkov/measures/corpus.py, qkov/measures/resting.py,
           qkov/measures/traces.py,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits, qkov/models/run, qkov/engine,
           data/model, data/factor, data/corpus_stats/means.safetensors]
    params: [prompts]
    outs: [data/prompts]

  patching:
    cmd: python -m stages.patching
    deps: [stages/patching.py, qkov/analyses/patching, qkov/inputs/lines.py, qkov/inputs/sheets.py,
           qkov/inputs/task_files.py, qkov/inputs/tasks.py, qkov/inputs/templates.py, qkov/inputs/text.py,
           qkov/measures/tasks.py,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits, qkov/models/run, qkov/engine,
           "${patching.path}", data/model, data/factor/weights.json, data/factor/weights.safetensors,
           data/factor/mlps.json, data/factor/mlps.safetensors, data/factor/tokenizer.json]
    params: [patching]
    outs: [data/patching]

  graph:
    cmd: python -m stages.graph
    deps: [stages/graph.py, qkov/analyses/graph, qkov/analyses/patching, qkov/inputs/lines.py,
           qkov/inputs/sheets.py, qkov/inputs/task_files.py, qkov/inputs/tasks.py, qkov/inputs/templates.py,
           qkov/inputs/text.py, qkov/measures/corpus.py, qkov/measures/resting.py, qkov/measures/tasks.py,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits, qkov/models/run, qkov/engine,
           "${patching.path}", data/model, data/factor, data/patching/summary.parquet]
    params: [graph, patching]
    outs: [data/graph]

  relations:
    cmd: python -m stages.relations
    deps: [stages/relations.py, qkov/analyses/relations, qkov/inputs/lines.py, qkov/inputs/pairs.py,
           qkov/inputs/sheets.py, qkov/inputs/text.py,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits,
           "${relations.path}", data/factor]
    params: [relations]
    outs: [data/relations]

  bugs:
    cmd: python -m stages.bugs
    deps: [stages/bugs.py, qkov/analyses/bugs, qkov/measures/corpus.py,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits, qkov/models/run, qkov/engine,
           data/model, data/factor, data/corpus_stats]
    params: [bugs]
    outs: [data/bugs]

  composition:
    cmd: python -m stages.composition
    deps: [stages/composition.py, qkov/analyses/composition,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits,
           data/factor/weights.json, data/factor/weights.safetensors]
    params: [composition]
    outs: [data/composition]

  induction:
    cmd: python -m stages.induction
    deps: [stages/induction.py, qkov/analyses/induction, qkov/analyses/eigen/params.py,
           qkov/measures/distances.py, qkov/measures/resting.py,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits, qkov/kernels, qkov/models/run, qkov/engine,
           data/model, data/factor, data/composition]
    params: [induction, eigen]
    outs: [data/induction]

  paths:
    cmd: python -m stages.paths
    deps: [stages/paths.py, qkov/analyses/paths, qkov/measures/corpus.py, qkov/measures/resting.py,
           qkov/measures/trust.py,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits, qkov/models/run,
           data/model, data/factor, data/corpus_stats]
    params: [paths]
    outs: [data/paths]

  roles:
    cmd: python -m stages.roles
    deps: [stages/roles.py, qkov/analyses/roles, qkov/measures/thresholds.py,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits,
           data/factor/weights.json, data/describe, data/eigen, data/positional, data/induction, data/paths,
           data/relations]
    params: [roles]
    outs: [data/roles]

  report:
    cmd: python -m stages.report
    deps: [stages/report.py, qkov/inputs/text.py, qkov/measures/tasks.py, qkov/measures/terms.py,
           qkov/measures/thresholds.py, qkov/measures/traces.py, qkov/report,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits,
           data/factor/weights.json, data/factor/factors.json, data/corpus_stats, data/describe, data/tables,
           data/examples, data/eigen, data/positional, data/prompts, data/patching, data/graph, data/relations,
           data/bugs, data/induction, data/paths, data/roles, data/neurons/layers.parquet,
           data/neurons/examples.parquet,
           .gitignore]  # the report quotes no task or pair that git ignores
    params:  # all of them, so that each edit has the results checked against it
      - params.yaml:
    outs:
      - reports/report.md: {cache: false, persist: true}
    metrics:
      - reports/metrics/summary.json: {cache: false, persist: true}
    plots:
      - reports/figures: {cache: false, persist: true}

  explorer:
    cmd: python -m stages.explorer
    deps: [stages/explorer.py, qkov/measures/neurons.py, qkov/measures/tasks.py, qkov/measures/terms.py,
           qkov/measures/thresholds.py, qkov/measures/traces.py, qkov/report,
           qkov/runtime, qkov/params, qkov/store, qkov/circuits,
           data/factor/weights.json, data/factor/factors.json, data/corpus_stats, data/describe, data/tables,
           data/examples, data/eigen, data/positional, data/prompts, data/tokens, data/patching, data/graph,
           data/relations, data/roles, data/neurons]
    outs: [reports/explorer]
