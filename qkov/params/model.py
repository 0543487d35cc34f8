from qkov.params.values import Section, Text


class ModelParams(Section):
    name: Text
    revision: Text = "main"
