# What `qkov init --model` puts in params.yaml for this model: things that it has learnt.
examples:
  tokens: []
prompts:
  states:
    text: "the United"
    answer: " States"
    contrast: "the other"
  title:
    text: "Mr"
    answer: "."
    contrast: "My"
bugs:
  cases: {}
