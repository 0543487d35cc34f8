# In the order the data flows. `make deps` rewrites the .py files in each list from the imports.
stages:
  fetch:
    cmd: python -m stages.fetch
    deps: [models]
    params: [model]
    outs: [data/model]

  factor:
    cmd: python -m stages.factor
    deps: [data/model]
    params: [factor]
    outs: [data/factor]

  corpus:
    cmd: python -m stages.corpus
    deps: ["${corpus.path}", data/model, data/factor/weights.safetensors, data/factor/weights.json, data/factor/tokenizer.json]
    params: [corpus]
    outs: [data/corpus_stats]

  tables:
    cmd: python -m stages.tables
    deps: [data/factor, data/corpus_stats]
    params: [tables]
    outs: [data/tables]

  examples:
    cmd: python -m stages.examples
    deps: [data/factor]
    params: [examples]
    outs: [data/examples]

  eigen:
    cmd: python -m stages.eigen
    deps: [data/factor]
    params: [eigen]
    outs: [data/eigen]

  positional:
    cmd: python -m stages.positional
    deps: [data/factor, data/corpus_stats]
    params: [positional]
    outs: [data/positional]

  prompts:
    cmd: python -m stages.prompts
    deps: [data/model, data/factor/weights.safetensors, data/factor/weights.json, data/factor/tokenizer.json]
    params: [prompts]
    outs: [data/prompts]

  report:
    cmd: python -m stages.report
    deps: [data/factor/weights.json, data/factor/factors.json, data/corpus_stats, data/tables, data/examples, data/eigen, data/positional, data/prompts]
    outs:
      - reports/report.md: {cache: false, persist: true}
    metrics:
      - reports/metrics/summary.json: {cache: false, persist: true}
    plots:
      - reports/figures: {cache: false, persist: true}
