# What `qkov init --model` puts in params.yaml for this model: things that it has learnt.
examples:
  tokens: [" whale", " king", " stone", " neither"]
prompts:
  list:
    text: "law fire horse stone tree gold law fire horse"
    answer: " stone"
    contrast: "law fire horse water tree gold law fire horse"
  new_name:
    text: "Mr. Dorsel came to the house. Then Mr. Dor"
    answer: "sel"
    contrast: "Mr. Martin came to the house. Then Mr. Dor"
  green_bread:
    text: "They ate green bread, and the next day more green"
    answer: " bread"
    contrast: "They ate white fish, and the next day more green"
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
