"""DVC's command line, whose experiments here commit no input that git did not have.

An experiment adds every dependency of its stages to git, a user's untracked corpus among them,
and DVC has no setting against that. Edits to the files that git tracks are still committed.
"""

import os
import sys

from dvc.cli import main
from dvc.stage import Stage, utils

files_to_add = utils._get_stage_files


def without_dependencies(stage: Stage) -> list[str]:
    dependencies = {os.path.relpath(dep.fs_path) for dep in stage.deps if dep.is_in_repo}
    return [path for path in files_to_add(stage) if path not in dependencies]


if __name__ == "__main__":
    utils._get_stage_files = without_dependencies
    sys.exit(main())
