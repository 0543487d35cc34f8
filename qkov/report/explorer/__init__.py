"""The explorer. Python writes the data, and the files in static/ draw it."""
