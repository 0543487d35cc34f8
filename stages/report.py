from pathlib import Path

from qkov.core.errors import plain_errors
from qkov.core.run import Run
from qkov.freshness import require_fresh
from qkov.report.report import write_report

if __name__ == "__main__":
    with plain_errors():
        require_fresh()
        write_report(Run(), Path("reports"))
