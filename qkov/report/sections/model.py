"""What was read, and how far its tables are exact."""

from collections import Counter

from qkov.core.run import Run
from qkov.report.gallery import Gallery
from qkov.report.markdown import Values


def model(run: Run, _: Gallery) -> Values:
    return {
        "factors": run.factors,
        "embeddings": Counter(run.factors["layer_embedding"]),
        "corpus": run.about("corpus_stats/heads")["corpus"],
    }
