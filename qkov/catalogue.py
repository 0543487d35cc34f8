"""Every analysis's parameters and tables, found from the folders."""

from importlib import import_module
from pathlib import Path

from pydantic import BaseModel

from qkov.models.fetch.params import ModelParams
from qkov.store.parquet import DATA
from qkov.store.table import Table

ANALYSES = sorted(file.parent.name for file in Path(__file__).parent.glob("analyses/*/work.py"))


def sections() -> dict[str, type[BaseModel]]:
    """The type of each section of params.yaml: the analysis NAME has NameParams."""
    schemas: dict[str, type[BaseModel]] = {"model": ModelParams}
    for name in ANALYSES:
        module = import_module(f"qkov.analyses.{name}.params")
        schemas[name] = getattr(module, f"{name.title()}Params")
    return schemas


def tables_of(analysis: str) -> list[Table]:
    module = import_module(f"qkov.analyses.{analysis}.schema")
    return [value for value in vars(module).values() if isinstance(value, Table)]


def folder_of(analysis: str) -> Path:
    """Where its stage writes."""
    return DATA / Path(tables_of(analysis)[0].name).parent


def tables() -> list[Table]:
    return [table for analysis in ANALYSES for table in tables_of(analysis)]


def scores() -> dict[str, list[str]]:
    """The columns that rate each head, by table."""
    return {table.name: list(table.scores) for table in tables() if table.scores}
