"""One folder for each stage: its `params`, its declared `tables`, and its `work`."""
