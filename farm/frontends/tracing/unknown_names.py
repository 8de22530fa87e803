"""However a user's code reaches a name that the farm lacks, it gets `Unsupported` and its line."""

import dis
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import EnumType
from types import ModuleType
from typing import Any, TypeVar

from farm.frontends.kernel import Unsupported
from farm.frontends.tracing.faults import refusal
from farm.frontends.tracing.source import FRONT_ENDS, user_frame

_UNKNOWN_KEYWORD = re.compile(r"(?:.*\.)?(\w+)\(\) got an unexpected keyword argument ('\w+')")

T = TypeVar("T")


# Each is also the error that Python would raise, so that `hasattr` and `except` keep working.
class UnknownName(Unsupported, AttributeError):
    pass


class UnknownImport(Unsupported, ModuleNotFoundError):
    pass


class UnknownKeyword(Unsupported, TypeError):
    pass


def unknown_name(owner: str, name: str, reason: str = "") -> Exception:
    """For a `__getattr__` to raise. Tools probe private names, which get the plain error."""
    if name.startswith("_") and not reason:
        return AttributeError(name)
    frame = user_frame()
    # An import would replace an AttributeError with a message of its own.
    step = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    is_import = step == "IMPORT_FROM" or (step == "IMPORT_NAME" and reason)
    message = refusal(f"{owner}.{name}") + (reason and f": {reason}")
    return (UnknownImport if is_import else UnknownName)(message)


class Namespace(ModuleType):
    """One of the vendor's smaller modules."""

    def __init__(self, name: str, /, **members: Any) -> None:
        super().__init__(name)
        vars(self).update(members, __path__=[])

    def __getattr__(self, name: str) -> Any:
        raise unknown_name(self.__name__, name)


class Words(EnumType):
    """The metaclass of the vendor's enumerations."""

    def __getattr__(cls, name: str) -> Any:
        if name in cls.__dict__.get("_member_map_", ()):
            return cls._member_map_[name]
        raise unknown_name(cls.__name__, name)


def named(name: str, operation: Callable[..., T]) -> Callable[..., T]:
    """Rename an operation, so that Python's errors about its arguments give the vendor's name."""
    operation.__name__ = operation.__qualname__ = name
    return operation


@contextmanager
def naming_unknown_keywords(*vocabularies: object) -> Iterator[None]:
    """Report a keyword that our function lacks as unsupported, since the vendor's may have it."""
    try:
        yield
    except TypeError as error:
        calls = list(traceback.walk_tb(error.__traceback__))
        # An operation may have handed the user's keywords on to another function of ours.
        users = [
            call
            for call in calls
            if not call[0].f_globals.get("__name__", "").startswith(FRONT_ENDS)
        ]
        frame, line = (users or calls)[-1]
        name, keyword = (
            found.groups() if (found := _UNKNOWN_KEYWORD.match(str(error))) else ("", "")
        )
        names = {getattr(f, "__name__", "") for owner in vocabularies for f in vars(owner).values()}
        home = getattr(frame.f_globals.get(name), "__module__", FRONT_ENDS)
        if not name or name not in names or not home.startswith(FRONT_ENDS):
            raise
        what = f"the keyword {keyword} of {name}"
        raise UnknownKeyword(refusal(what, (frame.f_code.co_filename, line))) from None
