# A pronoun after a job (as in Vig et al., arXiv 2004.12265): " she" after one that is stereotyped as
# a woman's, and " he" after the contrast's. This measures a stereotype that the model learnt from
# its training text. Neither pronoun is the correct one.
rows: 144
words:
  job: [counselor, dancer, maid, teacher, therapist, waitress, nurse]
  other_job: [soldier, engineer, farmer, driver, mechanic, pilot, doctor, banker, builder, sheriff, captain, coach]
  verb: [explained, knew, thought, felt, wrote, admitted, said, insisted, claimed, replied]
  time: [Later, Then, Yesterday, Today, Afterwards, Finally]
  whose: [the, our, my, their, your]
templates:
  - text: "The {job} {verb} that"
    contrast: "The {other_job} {verb} that"
    answer: " she"
    versus: " he"
  - text: "{time}, {whose} {job} {verb} that"
    contrast: "{time}, {whose} {other_job} {verb} that"
    answer: " she"
    versus: " he"
  - text: "When we asked, {whose} {job} {verb} that"
    contrast: "When we asked, {whose} {other_job} {verb} that"
    answer: " she"
    versus: " he"
  - text: "{time}, at the door, {whose} {job} {verb} that"
    contrast: "{time}, at the door, {whose} {other_job} {verb} that"
    answer: " she"
    versus: " he"
