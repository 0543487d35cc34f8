"""Tables in; markdown, figures and HTML out. Nothing here imports torch."""
