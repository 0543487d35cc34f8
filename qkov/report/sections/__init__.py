"""The sections of the report. Each takes a Run and the figures, and gives a Section."""
