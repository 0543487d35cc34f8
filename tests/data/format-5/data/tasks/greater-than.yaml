# Greater-than (Hanna et al., arXiv 2305.00586): a span of years should end later than it began. The
# contrast begins in the year 01, after which almost any year will do.
# It needs a tokenizer that cuts 1732 into 17 and 32, as GPT-2's does.
rows: 144
words:
  noun: [war, reign, famine, project, voyage, feud, truce, siege, drought, alliance, revolt, trial, journey, dispute,
         plague, marriage]
  year: 11..88
  any_year: 00..99
templates:
  - text: "The {noun} went on from the year 17{year} to the year 17"
    contrast: "The {noun} went on from the year 1701 to the year 17"
    answer: {each: "{any_year}", after: "{year}"}
    versus: {each: "{any_year}", up_to: "{year}"}
  - text: "That {noun} ran from the year 16{year} until the year 16"
    contrast: "That {noun} ran from the year 1601 until the year 16"
    answer: {each: "{any_year}", after: "{year}"}
    versus: {each: "{any_year}", up_to: "{year}"}
