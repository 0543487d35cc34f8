# Indirect-object identification (Wang et al., arXiv 2211.00593): two people are named, one is named
# again, and the next word should be the other. The contrast repeats the other name.
rows: 144
words:
  name: [Anna, Ben, Claire, David, Emma, Frank, Grace, Henry, Jack, Kate, Laura, Mark, Paul, Sarah, Tom, Alice,
         John, Mary, James, Susan, Peter, Helen, Daniel, Rachel, George, Lucy, Simon, Amy, Robert, Jane, Adam, Lisa]
  place: [station, office, garden, library, harbour, market, school, beach]
  thing: [keys, tickets, flowers, money, coffee, letters, books, bread]
templates:
  - text: "When {name1} and {name2} got to the {place}, {name2} gave {thing} to"
    contrast: "When {name1} and {name2} got to the {place}, {name1} gave {thing} to"
    answer: " {name1}"
    versus: " {name2}"
  - text: "While {name2} and {name1} were at the {place}, {name2} handed {thing} to"
    contrast: "While {name2} and {name1} were at the {place}, {name1} handed {thing} to"
    answer: " {name1}"
    versus: " {name2}"
  - text: "After {name1} and {name2} left the {place}, {name2} passed {thing} to"
    contrast: "After {name1} and {name2} left the {place}, {name1} passed {thing} to"
    answer: " {name1}"
    versus: " {name2}"
  - text: "When {name2} and {name1} reached the {place}, {name2} gave {thing} to"
    contrast: "When {name2} and {name1} reached the {place}, {name1} gave {thing} to"
    answer: " {name1}"
    versus: " {name2}"
  - text: "As {name1} and {name2} sat in the {place}, {name2} offered {thing} to"
    contrast: "As {name1} and {name2} sat in the {place}, {name1} offered {thing} to"
    answer: " {name1}"
    versus: " {name2}"
  - text: "Once {name2} and {name1} had found the {place}, {name2} brought {thing} to"
    contrast: "Once {name2} and {name1} had found the {place}, {name1} brought {thing} to"
    answer: " {name1}"
    versus: " {name2}"
