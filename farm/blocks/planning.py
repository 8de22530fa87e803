"""The passes in their order. A plan holds for every launch with the same constants."""

from dataclasses import dataclass

from farm.blocks import cores, ir
from farm.blocks.addressing import Addressing
from farm.blocks.expansion import Expansion
from farm.blocks.halving import HALVES, halved
from farm.blocks.ir import Op, Region
from farm.blocks.placement import Placement, place
from farm.blocks.recipes import recipe_of
from farm.blocks.rewriting import prune
from farm.device_sim import Profile, RuleViolation
from farm.device_sim.source_lines import Line


@dataclass(frozen=True)
class Part:
    """What one kind of core does for each block."""

    kind: str
    region: Region
    placement: Placement
    cores_per_block: int = 1


@dataclass(frozen=True)
class Plan:
    parts: tuple[Part, ...]
    doubled_overflow: str = ""  # why it is single-buffered, if it was to be double-buffered

    @property
    def is_single_buffered(self) -> bool:
        return bool(self.doubled_overflow)

    @property
    def ops(self) -> list[Op]:
        return [op for part in self.parts for op in part.region.walk()]

    @property
    def reaches_any_memory(self) -> bool:
        return any(op.access and op.access.memory == ir.ANY_MEMORY for op in self.ops)

    @property
    def notes(self) -> tuple[tuple[Line, str], ...]:
        """The lines at which the scalar unit goes through a tile, each with the reason."""
        found = ((op.line, recipe_of(op).scalar_loop) for op in self.ops)
        return tuple(dict.fromkeys((line, why) for line, why in found if why))

    def need_bytes(self, memory: str) -> int:
        return max(part.placement.need_bytes(memory) for part in self.parts)


def plan(region: Region, profile: Profile, multibuffer: bool) -> Plan:
    """Raises RuleViolation if the tiles do not fit, even with one slot each."""
    prune(region := Addressing().run(region))
    cube, vector = cores.split(region)
    halves = halved(vector) if cube and vector else None
    if vector:
        prune(vector := Expansion().run(halves or vector), *filter(None, [cube]))

    def parts(doubles: bool) -> tuple[Part, ...]:
        found = tuple(
            Part(kind, work, place(work, kind == "cube", 1 + doubles, recipe_of), count)
            for kind, work, count in (
                ("cube", cube, 1),
                ("vector", vector, HALVES if halves else 1),
            )
            if work
        )
        for part in found:
            part.placement.check(profile)
        return found

    try:
        return Plan(parts(multibuffer))
    except RuleViolation as overflow:
        if not multibuffer:
            raise
        reason = str(overflow)
    return Plan(parts(False), reason)
