from qkov.commands.main import main

__all__ = ["main"]
