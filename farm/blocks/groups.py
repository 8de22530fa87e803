"""Things that belong together, because each has been joined to another of them."""

from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

_Member = TypeVar("_Member", bound=Hashable)


class Groups(Generic[_Member]):
    def __init__(self) -> None:
        self.parents: dict[_Member, _Member] = {}

    def root(self, member: _Member) -> _Member:
        """The one member that stands for its whole group."""
        while (parent := self.parents.setdefault(member, member)) != member:
            self.parents[member] = member = self.parents[parent]
        return member

    def join(self, members: Sequence[_Member]) -> None:
        for member in members[1:]:
            self.parents[self.root(member)] = self.root(members[0])
