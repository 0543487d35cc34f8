# Indirect-object identification (Wang et al., 2022): two people are named, one is named again, and
# the next word should be the other. The contrast repeats the other name.
rows: 16
words:
  name: [Anna, Ben, Claire, David, Emma, Frank, Grace, Henry, Jack, Kate, Laura, Mark, Paul, Sarah, Tom, Alice]
  place: [station, office, garden, library, harbour, market]
  thing: [keys, tickets, flowers, money, coffee, letters]
templates:
  - text: "When {name1} and {name2} got to the {place}, {name2} gave {thing} to"
    contrast: "When {name1} and {name2} got to the {place}, {name1} gave {thing} to"
    answer: " {name1}"
    versus: " {name2}"
  - text: "While {name2} and {name1} were waiting at the {place}, {name2} handed {thing} to"
    contrast: "While {name2} and {name1} were waiting at the {place}, {name1} handed {thing} to"
    answer: " {name1}"
    versus: " {name2}"
