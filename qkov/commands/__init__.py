"""The `qkov` command. No stage imports it."""
