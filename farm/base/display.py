"""How a result shows itself: as tables in a notebook, and elsewhere in a line or two.

`farm.report.notebook` draws the tables. It is far above the results, and slow to import, so it is
found by its name when one is first shown.
"""

import reprlib
import sys
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any, TypeVar

from farm.base.text import counted

Result = TypeVar("Result", bound=type)

_MOST_FIELDS = 12


def displayed(result: Result) -> Result:
    """A decorator for the dataclasses that the farm's functions return."""
    for name, method in (("__repr__", _short_repr), ("_repr_html_", _html)):
        setattr(result, name, method)
    _offer_arrow_tables()
    return result


def _html(result: object) -> str:
    return str(import_module("farm.report.notebook").html_of(result))


def _print_table(table: object, printer: Any, is_cycle: bool) -> None:
    printer.text(import_module("farm.report.notebook").text_of(table))


def _offer_arrow_tables() -> None:
    """Arrow's tables can be given no method, so a running IPython is told how to show them."""
    if not (shell := (ipython := sys.modules.get("IPython")) and ipython.get_ipython()):
        return
    for kind, show in (("text/html", _html), ("text/plain", _print_table)):
        formatter = shell.display_formatter.formatters[kind]
        try:
            formatter.lookup_by_type("pyarrow.lib.Table")  # a way that the user chose stands
        except KeyError:
            formatter.for_type_by_name("pyarrow.lib", "Table", show)


class _Short(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxdict, self.maxstring, self.maxother = 1, 10, 60, 200

    def repr_Table(self, table: Any, level: int) -> str:  # reprlib finds it by the type's name
        return f"<table of {counted(len(table), 'row')}>"

    def repr_instance(self, value: Any, level: int) -> str:
        if level <= 0 and is_dataclass(value):
            return f"<{type(value).__name__}>"
        return super().repr_instance(value, level)


def _short_repr(result: Any) -> str:
    names = [field.name for field in fields(result) if field.repr]
    parts = [f"{name}={_Short().repr(getattr(result, name))}" for name in names[:_MOST_FIELDS]]
    return f"{type(result).__name__}({', '.join(parts)}{', ...' * (len(names) > _MOST_FIELDS)})"
