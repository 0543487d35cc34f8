from pathlib import Path

from qkov.models.fetch.files import fetch, local_files, watch
from qkov.models.fetch.params import ModelParams
from qkov.runtime.stage import run_stage
from qkov.store.digest import unchanged


def main(params: ModelParams) -> None:
    with unchanged(lambda: local_files(params.name), "params.yaml: model.name: its files"):
        watch(fetch(params.name, params.revision, Path("data/model")))


if __name__ == "__main__":
    run_stage(main, model=ModelParams)
