"""Put something else in a part's place, and see what a number does.

An *address* names a part of the model, perhaps at some positions, and an *edit* changes its value.
A *baseline* is what takes a part's place. A `ModelRun` runs the model with edits, and reads a
*metric* off each trial. `effects` estimates and measures how far a metric moves, `decomposition`
splits a stream among the parts that wrote it, and `readout` turns a direction into tokens.
"""
