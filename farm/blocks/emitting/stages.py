"""Keeps a value of one stage of a loop, for each of the turns that a later stage has yet to run.

The compiler gives such a tile a slot for each turn. Here it is put aside and brought back, which
takes no time.
"""

from farm.blocks.emitting.core import Core
from farm.blocks.emitting.places import shifted
from farm.blocks.ir import Value
from farm.blocks.simplify import is_uniform
from farm.blocks.staging import TURNS
from farm.device_sim import View
from farm.device_sim.scalars import Index, Int, typical


class Kept:
    def __init__(self, core: Core, value: Value) -> None:
        """This must be made before the stages' loops, as it starts the variables."""
        self._core, self._value = core, value
        is_integer = not value.is_float and (not value.shape or is_uniform(value))
        self._numbers = [core.builder.variable(0) for _ in range(TURNS * is_integer)]

    def _room(self, like: View, turn: Int) -> View:
        rooms = self._core.places.aside(self, like.dtype, (TURNS, *map(typical, like.shape)))
        room = shifted(rooms, [turn, *[0] * len(like.shape)], rooms.shape)
        return room.restride(like.shape, rooms.strides[1:], room.offset)

    def put_aside(self, turn: Int) -> None:
        core = self._core
        self._place = place = core.at[self._value]
        if isinstance(place, View):
            core.unseen("copy", self._room(place, turn), place)
        elif isinstance(place, Index):
            for number, variable in enumerate(self._numbers):
                with core.builder.when(turn == number):
                    variable.set(place)

    def bring_back(self, turn: Int) -> None:
        core, value, place = self._core, self._value, self._place
        if isinstance(place, Index):
            core.at[value] = sum(
                (turn == number) * variable.value for number, variable in enumerate(self._numbers)
            )
        elif value.shape and not is_uniform(value):
            core.unseen("copy", place, self._room(place, turn))
        elif isinstance(place, View):
            core.at[value] = self._room(place, turn)
