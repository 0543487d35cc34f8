"""What every neuron reads and writes.

1. `survey` runs the model over some text once, for each neuron's `strongest` places and the sums of
   a regression, whose `maps` say what each MLP reads.
2. `rows` folds those into tables over the vocabulary, and `sentence` says what they show.
3. `triggers`, `sureness` and `examples` test that in the running model.
"""
