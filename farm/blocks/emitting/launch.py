"""One launch of a plan: its blocks are dealt out to the cores in turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

from farm.blocks import ir
from farm.blocks.emitting.control import Emitter
from farm.blocks.emitting.core import Core
from farm.blocks.emitting.cube import Link, Products
from farm.blocks.emitting.places import Place, Places
from farm.blocks.planning import Plan
from farm.device_sim import Profile, Program, limits, rules
from farm.device_sim.program import Tensor
from farm.device_sim.steered import SteeredBuilder


@dataclass(frozen=True, kw_only=True)
class Launch:
    grid: tuple[int, int, int]  # its last axis varies fastest
    parameters: Mapping[str, float]
    memories: Sequence[Tensor]
    addresses: Sequence[int]  # of the memories, on the host
    loops_over_blocks: bool = False  # one block on each core then goes through all the indices


def lower(plan: Plan, profile: Profile, launch: Launch) -> Program:
    blocks, ops = prod(launch.grid), plan.ops
    if not launch.loops_over_blocks:
        rules.check_block_count(blocks)
    builder = SteeredBuilder(profile, "blocks")
    if plan.doubled_overflow:
        place, _, why = plan.doubled_overflow.partition(": ")
        builder.warnings.append(
            f"{place}: the kernel runs single-buffered, which some compilers refuse unless it is "
            f"launched with multibuffer=False. Double-buffered, {why}"
        )
    memories = {
        number: builder.tensor(
            tensor.name, tensor.shape if tensor.size_bytes else (1,), tensor.dtype, tensor.role
        )
        for number, tensor in enumerate(launch.memories)
    }
    if plan.reaches_any_memory:
        size_bytes = max(1, sum(tensor.size_bytes for tensor in launch.memories))
        memories[ir.ANY_MEMORY] = builder.tensor("any memory", (size_bytes,), "uint8")
    groups = max(
        1, min(blocks, *(builder.core_count(p.kind) // p.cores_per_block for p in plan.parts))
    )
    is_mixed, slots = len(plan.parts) > 1, plan.workspace_slots
    workspaces = Link.declare(builder, list(plan.parts[0].region.walk()), groups, slots)
    interleaves = is_mixed or any(op.kind == "while" for op in ops)
    given: dict[tuple[str, object], Place] = {
        **{("parameter", name): number for name, number in launch.parameters.items()},
        **{("address", memory): address for memory, address in enumerate(launch.addresses)},
        **{("block_count", axis): size for axis, size in enumerate(launch.grid)},
    }
    for part in plan.parts:
        cores, is_cube = groups * part.cores_per_block, part.kind == "cube"
        builder.line = next((op.line for op in ops if op.line[0]), None)
        with builder.cores(part.kind, cores) as number:
            group, half = number // part.cores_per_block, number % part.cores_per_block
            places = Places(builder, part.placement, *((number, cores) if interleaves else (0, 1)))
            core, link = Core(builder, places, memories), None
            if is_mixed:
                own_ops, halves = list(part.region.walk()), plan.parts[-1].cores_per_block
                link = Link(core, own_ops, workspaces, is_cube, group, half, halves, slots)
            emitter = Emitter(core, given, Products(core) if is_cube else None, link, plan.stages)
            given["half", None] = half
            for block in builder.loop(group, blocks, groups):
                if not launch.loops_over_blocks:
                    builder.block(block)
                builder.enter_block(block)
                for axis, size in enumerate(launch.grid):
                    index = block // max(1, prod(launch.grid[axis + 1 :]))
                    given["block_index", axis] = index % max(1, size) if axis else index
                emitter.emit(part.region)
    has_locks = any(op.kind == "atomic" and "exchange" in op.function for op in ops)
    anywhere = memories.get(ir.ANY_MEMORY)
    return limits.short_enough(
        builder.finish_steered(launch.grid, has_locks, anywhere.tensor if anywhere else None)
    )
