"""When a head's tables are worth reading."""

DESCRIBED = 0.5  # the trust from which a table or a description is worth reading
DIRECT = 0.2  # the direct share of its effect below which what a head "raises" means nothing
SUPPRESSES = -0.5  # the copy score from which what it lowers says more than what it raises
