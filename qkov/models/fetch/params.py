from qkov.core.values import Section, Text


class ModelParams(Section):
    name: Text
    revision: Text = "main"
