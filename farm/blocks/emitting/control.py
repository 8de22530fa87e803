"""Goes through a part's ops in order. Scalars and control flow are emitted here."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from types import MappingProxyType

from farm.blocks import ir, layout, numbers
from farm.blocks.emitting import memory, vector
from farm.blocks.emitting.core import Core
from farm.blocks.emitting.cube import Link, Products
from farm.blocks.emitting.places import Place
from farm.blocks.emitting.stages import Kept
from farm.blocks.ir import Op, Region, Value
from farm.blocks.rewriting import carried
from farm.blocks.staging import TURNS, Stage
from farm.device_sim import View
from farm.device_sim.program import Report
from farm.device_sim.routines import Routine
from farm.device_sim.scalars import Index, Int, Variable, minimum
from farm.device_sim.views import dense_strides

_EMITTERS = {
    **dict.fromkeys(("map", "cast", "copy", "iota"), vector.emit_lanes),
    **dict.fromkeys(("reduce", "scan"), vector.emit_fold),
    **dict.fromkeys(("sort", "pick"), vector.emit_picking),
    **dict.fromkeys(ir.VIEWS, vector.emit_view),
    **dict.fromkeys(("store", "atomic"), memory.emit_store),
    "insert": vector.emit_insert,
    "load": memory.emit_load,
}
_WRAPPING_RANGE = (
    "this int32 range overflows halfway, where Triton wraps it and the vendor's "
    "compiler does not; compute it in int64"
)
Home = View | Variable  # where a carried value stays from one turn of a loop to the next


def _does_work(op: Op) -> bool:
    return bool(op.access) or any(x.shape for x in op.results)


class Emitter:
    def __init__(
        self, core: Core, given: Mapping[tuple[str, object], Place] = MappingProxyType({}),
        products: Products | None = None, link: Link | None = None,
        stages: Mapping[Op, Sequence[Stage]] = MappingProxyType({}),
    ) -> None:  # fmt: skip
        """`given` has what the launch says, by the kind of op that asks and by its one option."""
        self._core, self._given, self._products, self._link = core, given, products, link
        self._stages = stages

    def emit(self, region: Region) -> None:
        core = self._core
        for op in region.ops:
            core.builder.line = op.line
            if op.regions:
                self._control(op)
            elif "halves" in op.options:
                core.builder.align()  # the two cores' writes may overlap, and must keep their order
                is_own = op.options["halves"] == "both" or self._given["half", None] == 0
                with core.builder.when(is_own):
                    self._place_of(op)
            elif (place := self._place_of(op)) is not None and op.results:
                core.at[op.result] = place

    def _place_of(self, op: Op) -> Place:
        core = self._core
        if op.kind in ("constant", "parameter", "address", "block_index", "block_count", "half"):
            option = next(iter(op.options.values()), None)
            return self._number(
                option if op.kind == "constant" else self._given[op.kind, option], op.result
            )
        if op.kind in ("map", "cast", "bitcast") and not any(
            x.shape or x.is_float for x in (op.result, *op.operands)
        ):
            return self._integer(op)
        if op.kind in _EMITTERS:
            return _EMITTERS[op.kind](core, op)
        if op.kind in ("check", "print"):
            return self._check(op) if op.kind == "check" else self._print(op)
        if self._products and op.kind == "dot":
            return self._products.emit(op)
        assert self._link, op.kind
        if op.kind == "meet":
            return self._link.meet()
        return self._link.send(op) if op.kind == "send" else self._link.receive(op)

    def _number(self, number: Place, value: Value) -> Place:
        if isinstance(number, Index):
            return number
        number = numbers.converted(number, value.dtype)
        if value.is_float:
            return number
        return self._core.builder.immediate(numbers.wrapped(number, "int64"))

    def _integer(self, op: Op) -> Int:
        core, dtype = self._core, op.result.dtype
        operands = [core.at[operand] for operand in op.operands]
        if op.function == "select":
            condition, a, b = operands
            difference = core.integer("sub", "int64", a, b)
            return core.integer(
                "add", "int64", b, core.integer("mul", "int64", condition, difference)
            )
        if op.kind == "map":
            return core.integer(op.function, op.operands[0].dtype, *operands)
        if length := op.options.get("range_length"):
            core.fault_if(operands[0] > ir.INT32_END - length, _WRAPPING_RANGE)
        if dtype == "bool":
            return core.integer("ne", "int64", operands[0], 0)
        return (
            operands[0]
            if op.result.element_bytes == 8
            else core.integer("add", dtype, operands[0], 0)
        )

    def _check(self, op: Op) -> None:
        core, condition = self._core, op.operands[0]
        holds = core.at[condition]
        if isinstance(holds, View):
            flat = core.places.spare("bool", (condition.size,))
            shaped = flat.restride(condition.shape, dense_strides(condition.shape), flat.offset)
            core.unseen("copy", shaped, holds)
            routine, cell = Routine(), core.places.cell("bool")
            routine.reduce("min", cell.broadcast_to((1,)), flat, 0)
            core.builder.stand_in("vec", routine=routine)
            holds = core.scalar(cell)
        core.fault_if(1 - holds, op.options["message"])

    def _print(self, op: Op) -> None:
        core, report = self._core, Report(op.options["prefix"])
        for x in op.operands:
            # The host reads it right after this step, unless the core yields its turn in between.
            shown = core.builder.tensor("printed", (max(1, prod(x.shape)),), x.dtype)
            core.unseen("copy", shown.restride(x.shape, dense_strides(x.shape), 0), core.at[x])
            report = Report(
                report.text, False, shown.tensor, x.dtype, x.shape, op.options["as_hex"]
            )
        core.builder.report(report)

    # Control flow

    def _control(self, op: Op) -> None:
        core, builder = self._core, self._core.builder
        homes = [self._home(result) for result in op.results]
        if op.kind != "if":
            self._move(op.results, homes, op.operands[len(op.operands) - len(homes) :])
        for (same, _), home in zip(carried(op), homes, strict=True):
            core.at.update(dict.fromkeys(same, home.value if isinstance(home, Variable) else home))

        def run(region: Region) -> None:
            self.emit(region)
            builder.line = op.line
            if op.kind == "for" and not any(map(_does_work, region.ops)):
                builder.stand_in("vec")  # the engine can be stopped only at such an instruction
            self._move(op.results, homes, region.yields)

        if op.kind == "if":
            condition = core.at[op.operands[0]]
            for holds, region in zip((condition, 1 - condition), op.regions, strict=True):
                if isinstance(holds, Index) or holds:
                    with builder.when(holds):
                        run(region)
        elif op in self._stages:
            self._in_stages(op, homes)
        elif op.kind == "for":
            self._for(op, run)
        else:
            for _ in builder.loop_while(lambda: self._test(op.regions[0])):
                run(op.regions[1])

    def _test(self, region: Region) -> Place:
        self.emit(region)
        return self._core.at[region.yields[0]]

    def _for(self, op: Op, run: Callable[[Region], None]) -> None:
        core, body = self._core, op.regions[0]
        start, stop, step = (core.at[bound] for bound in op.operands[:3])
        if not isinstance(step, Index) and step > 0:
            for index in core.builder.loop(start, stop, step):
                core.at[body.arguments[0]] = index
                run(body)
            return
        for turn in core.builder.loop(self._turns(start, stop, step)):
            core.at[body.arguments[0]] = start + turn * step
            run(body)

    def _turns(self, start: Int, stop: Int, step: Int) -> Int:
        self._core.fault_if(step == 0, "the step of this loop is 0")
        span = stop - start + step - (step > 0) + (step < 0)
        return self._core.integer("div", "int64", span, step)

    def _in_stages(self, op: Op, homes: Sequence[Home]) -> None:
        core, builder, body = self._core, self._core.builder, op.regions[0]
        stages, buffer_of = self._stages[op], core.places.placement.buffer_of
        start, stop, step = (core.at[bound] for bound in op.operands[:3])
        kept = {x: Kept(core, x) for stage in stages for x in stage.needs}
        # A kept tile may lie in a carried one's room, so bringing it back overwrites that one.
        rooms = {buffer_of.get(x) for x in kept}
        covered = {x: Kept(core, x) for x in op.results if x.shape and buffer_of[x] in rooms}
        turns = self._turns(start, stop, step)
        for first in builder.loop(0, turns, TURNS):
            for stage in stages:
                results = [op.results[number] for number in stage.carried]
                made = [body.arguments[1 + number] for number in stage.carried]
                made += [x for each in stage.ops for x in each.results]
                for turn in builder.loop(minimum(TURNS, turns - first)):
                    core.at[body.arguments[0]] = start + (first + turn) * step
                    for x in stage.needs:
                        kept[x].bring_back(turn)
                    self.emit(Region(ops=stage.ops))
                    builder.line = op.line
                    for x in filter(kept.__contains__, made):
                        kept[x].put_aside(turn)
                    own_homes = [homes[number] for number in stage.carried]
                    self._move(results, own_homes, [body.yields[n] for n in stage.carried])
                for x in filter(covered.__contains__, results):
                    covered[x].put_aside(0)
            for each in covered.values():
                each.bring_back(0)

    def _home(self, value: Value) -> Home:
        core = self._core
        if value.shape:
            return core.places.tile(value, "mac" if self._products else "vec")
        return core.places.cell(value.dtype) if value.is_float else core.builder.variable(0)

    def _move(
        self, results: Sequence[Value], homes: Sequence[Home], sources: Sequence[Value]
    ) -> None:
        """Set all homes at once. A source that lies in one of them is put aside first."""
        core, buffer_of = self._core, self._core.places.placement.buffer_of
        targets = {buffer_of[result] for result in results if result.shape}
        moves = []
        for number, (result, home, source) in enumerate(zip(results, homes, sources, strict=True)):
            place, buffer = core.at[source], buffer_of.get(layout.holder_of(source))
            if buffer and buffer is buffer_of.get(result) and layout.fills_buffer(source):
                continue
            if isinstance(place, Index):
                place = core.builder.variable(place).value
            elif buffer in targets or any(place is other for other in homes):
                aside = core.places.spare(source.dtype, source.shape, number)
                core.unseen("copy", aside, place)
                place = aside
            moves.append((result, home, place))
        for result, home, place in moves:
            if isinstance(home, Variable):
                home.set(place)
            elif home.memory == "l0c":
                core.by_routine("mac", 0, "copy", home, place)
            elif result.shape:
                vector.compute(core, "copy", home, place)
            else:
                core.unseen("copy", home, place)
