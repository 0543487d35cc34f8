"""The work of the stages: factors and runs in, rows of tables out."""
