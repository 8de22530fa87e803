"""The passes in their order. A plan holds for every launch with the same constants."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from farm.blocks import cores, ir
from farm.blocks.addressing import Addressing
from farm.blocks.batching import in_batches
from farm.blocks.expansion import Expansion
from farm.blocks.fusing import fuse, fused_steps
from farm.blocks.halving import HALVES, halved
from farm.blocks.hoisting import hoist
from farm.blocks.interleaving import interleaved
from farm.blocks.ir import Op, Region, Value
from farm.blocks.lives import Lives
from farm.blocks.padding import Padding
from farm.blocks.placement import Placement, place
from farm.blocks.recipes import recipe_of
from farm.blocks.refusal import Overflow, overflow
from farm.blocks.rewriting import prune
from farm.blocks.staging import Stage, slots_for, stage_loops
from farm.blocks.steps import steps_of
from farm.device_sim import Profile

SLOTS = 2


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
    stages: Mapping[Op, list[Stage]] = field(default_factory=dict)  # of the loops that have some

    @property
    def is_single_buffered(self) -> bool:
        return bool(self.doubled_overflow)

    @property
    def workspace_slots(self) -> int:
        return max(map(slots_for, self.stages), default=SLOTS)

    @property
    def ops(self) -> list[Op]:
        return [op for part in self.parts for op in part.region.walk()]

    @property
    def reaches_any_memory(self) -> bool:
        return any(op.access and op.access.memory == ir.ANY_MEMORY for op in self.ops)

    @property
    def scalar_loops(self) -> list[tuple[Op, str]]:
        """The ops for which the scalar unit goes through a tile, each with the reason."""
        return [(op, why) for op in self.ops if (why := recipe_of(op).scalar_loop)]

    @property
    def handed_over(self) -> list[tuple[Op, Value]]:
        """The cube's sends and receives, each with the value that passes through a workspace."""
        ops = (op for op in self.parts[0].region.walk() if op.kind in ("send", "receive"))
        return [(op, x) for op in ops for x in (*op.operands, *op.results)]

    def need_bytes(self, memory: str) -> int:
        return max(part.placement.need_bytes(memory) for part in self.parts)


def _waiting_in_l1(stages: Mapping[Op, list[Stage]], cube: Region, vector: Region) -> set[Value]:
    """The operands that two of the cube's stages share, and that are kept for each of their turns.

    The compiler seldom makes such stages if the vector cores carry tiles from turn to turn.
    """
    if any(x.shape for op in vector.walk() if op in stages for x in op.results):
        return set()
    return {x for op in cube.walk() for stage in stages.get(op, ()) for x in stage.needs}


def plan(region: Region, profile: Profile, multibuffer: bool) -> Plan:
    """Raises Overflow if the tiles do not fit, even with one slot each."""
    prune(region := Addressing().run(region))
    region = interleaved(region)
    hoist(region)
    cube, vector = cores.split(region)
    cube = cube and in_batches(cube, profile.l0c_bytes)
    is_mixed = bool(cube and vector)
    halves = halved(vector) if cube and vector else None
    if vector:
        prune(vector := Expansion(profile.is_950).run(halves or vector), *filter(None, [cube]))
        if profile.is_950:
            fuse(vector)
    stages = stage_loops(cube, vector) if cube and vector and multibuffer else {}
    shares = (("cube", cube, 1), ("vector", vector, HALVES if halves else 1))

    def lives_of(work: Region) -> Lives:
        if profile.is_950:
            return Lives(work, Padding(Region()), fused_steps, work is cube)
        return Lives(work, Padding(work), steps_of, work is cube, is_mixed)

    works = [(kind, work, lives_of(work), count) for kind, work, count in shares if work]

    waiting = _waiting_in_l1(stages, cube, vector) if cube and vector else set()

    def parts(slots: dict[str, int]) -> Iterator[Part]:
        for kind, work, lives, count in works:
            placement = place(lives, profile, slots, waiting if slots else ())
            if memory := placement.overflowing(profile):
                raise overflow(placement, memory, profile.capacity_bytes(memory))
            yield Part(kind, work, placement, count)

    reason = ""
    if multibuffer:
        try:  # beside a cube, the compiler doubles nothing in UB
            return Plan(tuple(parts({"l1" if cube else "ub": SLOTS})), stages=stages)
        except Overflow as error:
            reason = str(error)
    return Plan(tuple(parts({})), reason)
