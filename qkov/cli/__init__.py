"""Only for a `qkov` script that an earlier editable install wrote, which imports this path."""
