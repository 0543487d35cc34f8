"""Every analysis's parameters and tables, found from the folders. No stage imports this."""

from importlib import import_module
from pathlib import Path

from pydantic import BaseModel

from qkov.models.fetch.params import ModelParams
from qkov.store.table import Table

ANALYSES = sorted(file.parent.name for file in Path(__file__).parent.glob("analyses/*/work.py"))


def sections() -> dict[str, type[BaseModel]]:
    """The type of each section of params.yaml: the analysis NAME has NameParams."""
    modules = {name: import_module(f"qkov.analyses.{name}.params") for name in ANALYSES}
    found = {name: getattr(module, f"{name.title()}Params") for name, module in modules.items()}
    return {"model": ModelParams, **found}


def tables() -> list[Table]:
    modules = (import_module(f"qkov.analyses.{name}.tables") for name in ANALYSES)
    return [x for module in modules for x in vars(module).values() if isinstance(x, Table)]


def scores() -> dict[str, list[str]]:
    """The columns that rate each head, by table."""
    return {table.name: list(table.scores) for table in tables() if table.scores}
