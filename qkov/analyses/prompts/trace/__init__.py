"""A trace: which words a prediction rests on, and which heads carry one of them to it.

1. `words` cuts the text into words, and `replacements` draws others to put in each one's place.
2. `drops` runs those, to see how far the prediction falls.
3. `steps` runs the text with only some heads' outputs its own, and `search` ranks those heads.
4. `roles` says what each of them reads and writes, and `mlps` which MLPs and neurons matter.

`tracing` takes these in turn, and `layers` gives the usual grid of activation patching.
"""
