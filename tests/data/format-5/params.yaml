# Every key is described in docs/parameters.md. Quote text: a token's leading space matters.
# Where an amount is auto, a large model gets less of it, and the report says how much.
model:
  name: models/mine     # hub id, TransformerLens alias such as attn-only-1l, or a folder
  revision: main

factor:
  embedding: auto       # auto | raw | normed | mlp0 | block0
  rotary_distance: 1    # rotary models: how far back the source stands

corpus:
  path: data/corpus     # a text file or a table, or a folder of them
  column:               # a table's text column, if that is not clear
  run_tokens: 1536      # all tokens are counted; the model runs on this many
  window: 256

describe:
  tokens: 8192          # of the corpus stage's windows; a sixth is held out to score the fit
  sampled_tokens: 0     # more text to fit on, written by the model itself; 0 for none
  window: 128
  examples: 2           # skip-trigrams from the corpus, for each head
  ablations: auto       # heads whose effect is measured, and not estimated

neurons:                # on the text of `describe`
  layers: auto          # how many are described, evenly spread
  top_k: 10
  passages: 5

tables:
  top_k: 3
  heads: all            # or [L0H0, L9H9]
  sources: 20           # likely | auto | all | N (the most frequent) | [" Ralph", " keep"]
  ranking: auto         # auto | raw | paper | fitted
  bigrams: auto         # auto | all: auto keeps few sources in a model with MLPs
  notable: 5            # skip-trigrams kept for each head

examples:
  tokens: [' perfect', ' Ralph', ' couldn', ' Paris', ' keep', ' corresponding']
  top_k: 10

eigen:
  tokens: all           # for the self-rank measures: an id range, both ends included, or all
  self_k: 5
  random_heads: 2

tokens:                 # rows for every token's page in the explorer
  heads: 3
  top_k: 4

positional:
  query_position: 200   # or the model's last position, if that is smaller
  near_weights: 0.5     # a positional head gives the last three tokens this much from positions,
  near_text: 0.25       # and this much on text

prompts:                # with no `answer`, the likeliest token. `versus` explains its lead over another.
                        # `word` and `replacements` choose what is traced; `trace: false` saves the time
  ralph:
    text: "My friend Ralph called me today.\n\"R"
    answer: alph
    contrast: "My friend Bob called me today.\n\"R"
  visit:
    text: "We visited Ralph and his dog.\n\"R"
    answer: alph
    contrast: "We visited Tom and his dog.\n\"R"
  perfect:
    text: The perfect gift for her. It looks
    answer: ' perfect'
    contrast: The nice gift for her. It looks
  keep_in_mind:
    text: You need to keep this in
    answer: ' mind'
  keep_at_bay:
    text: You need to keep the dogs at
    answer: ' bay'
  fact:
    text: She grew up in Moscow and still speaks
    answer: ' Russian'
  agreement:
    text: The dogs near the old barn
    answer: ' are'
    versus: ' is'

patching:
  path: data/tasks      # a task file, or a folder of them
  columns: {}           # other headings, such as {contrast: corrupted_hard, answer_id: target}
  rows: 16              # the most of each task that are patched
  budget: auto          # sites of heads to patch exactly, for each task; the rest are estimated
  edges: auto           # the same, for links between heads
  negligible: 0.01      # a site is not run if its estimate and its head's direct share are both smaller

graph:                  # for each task of patching.path that the model can do
  rows: 144             # the most that are used; a third of them is held out to score the graph
  steps: auto           # of the search; 0 ranks edges by gradients alone
  miss: 0.2             # the graph is the smallest that comes this near to the whole model,
  edges: 128            # with at most so many edges
  neurons: 5            # of each MLP in it

relations:
  path: data/pairs      # a file of word pairs, or a folder of them
  header: auto          # true or false, if it is not clear whether the first row is a header
  columns:              # if that is not clear: {source: word3, output: target}, or numbers from 1
  accuracy: 0.75        # the least that counts as a clear result

bugs:
  search: auto          # auto | always: auto looks for more only in a model with no MLPs
  found: auto           # crossed pairs to find, and to run the model on
  words: auto           # the commonest, among which to search
  cases:
    keep:
      source: ' keep'
      head: auto
      first:
        text: You need to keep this in
        answer: ' mind'
      second:
        text: You need to keep the dogs at
        answer: ' bay'

composition:
  random_heads: 16

induction:
  length: 50            # random tokens, which are then repeated
  sequences: 6
  threshold: 0.5        # on the induction score, from behaviour
  weights_threshold: 0.7
  ablations: auto

paths:
  windows: auto         # of the corpus stage's windows, for path orders and trust

roles:
  previous_token: 0.4
  duplicate_token: 0.3
  copying: 0.9
  suppressing: -0.9
