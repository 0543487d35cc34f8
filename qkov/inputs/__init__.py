"""Users' corpora, tasks and word pairs, however they were saved."""
