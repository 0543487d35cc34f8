"""The parts of `qkov.api`."""
