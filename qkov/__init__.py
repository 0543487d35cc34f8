"""qkov reads what attention heads do from their weights. The public API is `qkov.api`."""
