"""From a model's files to processed weights, checked against the model itself."""
