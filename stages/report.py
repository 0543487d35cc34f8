from pathlib import Path

from qkov.core.errors import plain_errors
from qkov.core.run import Run
from qkov.report.report import write_report

if __name__ == "__main__":
    with plain_errors():
        write_report(Run(), Path("reports"))
