"""What every part shares: heads, tokens, weights, circuits, tables, parameters and safe files.

Importing any of it loads no torch, so that the commands start quickly.
"""
