# What `qkov init --model` puts in params.yaml for this model: things that it has learnt.
examples:
  tokens: [" comp", " neither", " more", " whale"]
prompts:
  comparison:
    text: "There was no compar"
    answer: "ison"
    contrast: "There was no appar"
  not_only:
    text: "It was not only cold,"
    answer: " but"
    contrast: "It was then very cold,"
  more_than:
    text: "It was much more useful"
    answer: " than"
    contrast: "It was very very useful"
  whale:
    text: "They spoke of the whale all night, and in the morning the"
    answer: " whale"
    contrast: "They spoke of the king all night, and in the morning the"
bugs:
  cases:
    comp:
      source: " comp"
      head: auto
      first:
        text: "There was no compar"
        answer: "ison"
      second:
        text: "It has two compon"
        answer: "ents"
