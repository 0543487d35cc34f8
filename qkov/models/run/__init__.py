"""Running a model from its processed weights."""
