"""The families of chips, and the names by which people know them and their members."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from farm.base.errors import did_you_mean, unknown_word


@dataclass(frozen=True)
class Family:
    name: str
    prefix: str  # of its chips' names
    other_names: tuple[str, ...]
    usual_chip: str  # which the family's names select

    def chips(self, names: Collection[str]) -> list[str]:
        return [name for name in names if name.startswith(self.prefix)]


FAMILIES = (
    Family("A2", "ascend910b", ("910B",), "ascend910b3"),
    Family("A3", "ascend910_93", ("910C", "910_93"), "ascend910_9382"),
    Family("950", "ascend950", ("A5",), "ascend950"),
)
_VARIANTS = {"950pr": "ascend950", "950dt": "ascend950dt_9571"}


def _bare(name: str) -> str:
    """`Ascend 910B3`, `ascend910b3` and `910b3` are one name, and so are `Atlas A2` and `a2`."""
    return re.sub(r"^(huawei|ascend|atlas)+", "", re.sub(r"[\s_-]", "", name.lower()))


def family_named(name: str) -> Family | None:
    return next((f for f in FAMILIES if _bare(name) in map(_bare, (f.name, *f.other_names))), None)


def family_of(chip: str) -> Family | None:
    """The family of a built-in chip, by its name."""
    return next((family for family in FAMILIES if chip.startswith(family.prefix)), None)


def chip_named(name: str, chips: Collection[str]) -> str | None:
    """The one of these chips that is meant by a name, however it is spelt, or by its family's."""
    family = family_named(name)
    meant = family.usual_chip if family else _VARIANTS.get(_bare(name), name)
    found = next((chip for chip in chips if _bare(chip) == _bare(meant)), None)
    if found is None and family and len(members := family.chips(chips)) == 1:
        return members[0]
    return found


def unknown_chip(name: str, chips: Collection[str]) -> str:
    """A server's name, such as `Atlas 800I A2`, tells the family but not the chip."""
    for family in FAMILIES:
        if any(_bare(word) in _bare(name) for word in (family.name, *family.other_names)):
            members = ", ".join(family.chips(chips))
            return (
                f"unknown device {name!r}{did_you_mean(name, chips)} "
                f"The {family.name} chips are {members}; see `farm devices {family.name}`"
            )
    return unknown_word("device", name, [*chips, *(family.name for family in FAMILIES)])
