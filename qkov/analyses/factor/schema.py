from qkov.store.table import Table, token

VOCABULARY = Table("factor/vocabulary", "Every token.", token("token", "Its label"))
