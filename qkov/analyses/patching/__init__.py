"""Which heads, and which links between them, carry a task: by patching the running model."""
