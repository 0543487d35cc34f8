"""When a head's tables are worth reading."""

DESCRIBED = 0.5  # the trust from which a table or a description is worth reading
DIRECT = 0.2  # the direct share of its effect from which a head writes for the logits itself
SUPPRESSES = -0.9  # the copy score from which a head's rows are shown for what they lower
NEAR = 0.5  # the share of its attention on the last three tokens from which a head stays near
BROAD = 0.05  # the share of its attention that a rule must cover, to be said of a head
