"""How a cube core and its two vector cores pass tiles, which they can only do through memory."""

from collections.abc import Iterator, Sequence

from farm.device_sim import Builder, View
from farm.device_sim.scalars import Int

HALVES = 2  # vector cores to a cube core
RING_SLOTS = 4  # enough for the signals to travel while both sides work
_TO_VECTOR, _TO_CUBE = range(2)  # the last has one flag for each half


def ring_workspace(
    builder: Builder, name: str, cores: int, shape: Sequence[int], dtype: str
) -> View:
    """A few slots for each cube core. They are used again and again, so they stay in L2."""
    return builder.tensor(name, (cores, RING_SLOTS, *shape), dtype)


class Ring:
    """One core's end of a `ring_workspace`. A slot belongs to the two sides in turn."""

    def __init__(self, builder: Builder, workspace: View, kind: str, core: Int, pipe: str) -> None:
        """`pipe` is the one with which this core fills the slots, or empties them."""
        self._builder, self._workspace, self._pipe = builder, workspace, pipe
        self._is_cube, self._rotor = kind == "cube", builder.rotor(RING_SLOTS)
        self.cube, self.half = (core, 0) if self._is_cube else (core // HALVES, core % HALVES)
        if pipe == "mte2":  # the side that reads begins by offering every slot
            for _ in range(RING_SLOTS):
                self.release()

    def take(self, shape: Sequence[Int]) -> View:
        """Wait until the other side has released the next slot."""
        flags = [_TO_CUBE + half for half in range(HALVES)] if self._is_cube else [_TO_VECTOR]
        for flag in flags:
            self._builder.wait_signal(self._pipe, flag)
        return self._workspace.window((self.cube, self._rotor.next(), 0, 0), shape)

    def release(self) -> None:
        builder = self._builder
        for half in range(HALVES):
            if self._is_cube:
                builder.signal(self._pipe, _TO_VECTOR, "vector", self.cube * HALVES + half)
            else:
                with builder.when(self.half == half):
                    builder.signal(self._pipe, _TO_CUBE + half, "cube", self.cube)


def tasks_of_cube(builder: Builder, cube: Int, count: int, cubes: int) -> Iterator[Int]:
    """For a vector core: the tasks that `builder.tasks` deals to its cube core."""
    builder.expect_tasks(count)
    for task in builder.loop(cube, count, cubes):
        builder.task(task)
        yield task
