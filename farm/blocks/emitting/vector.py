"""The ops that compute on a vector core, and the views of their results."""

from math import inf

from farm.blocks import layout
from farm.blocks.emitting.core import Core, instruction_for
from farm.blocks.emitting.places import Place, by_instruction, retyped, shifted, spread
from farm.blocks.ir import Op, Value
from farm.blocks.simplify import is_uniform
from farm.device_sim import KernelError, View, isa
from farm.device_sim.program import Report
from farm.device_sim.routines import Routine
from farm.device_sim.scalars import is_constant, typical


def emit_lanes(core: Core, op: Op) -> Place:
    """A map, a cast, a copy or an iota."""
    sources, result = [_kept_safe(core, op, n) for n in range(len(op.operands))], op.result
    if op.options.get("is_instruction"):
        function = op.function
    elif op.kind == "map":
        function, sources = instruction_for(op.function, op.operands[-1].dtype, sources)
    elif op.kind == "iota":
        function, sources = "iota", [0]
    else:
        narrows = op.options.get("rounding") and result.is_float and result.element_bytes == 2
        function = f"narrow_{op.options['rounding']}" if narrows else "copy"
    if op.kind == "cast" and op.operands[0].dtype == "uint64":  # a register counts as signed
        sources = [core.view(op.operands[0])]
    if not result.shape:
        cell = core.places.cell(result.dtype)
        core.by_routine("scalar", 1, function, cell, *sources)
        return cell if result.is_float else core.scalar(cell)
    recipe, to = core.recipe_of(op), core.places.tile(result, "vec")
    if op.options.get("is_address"):
        core.by_routine("scalar", 0, function, to, *sources)
    elif op.options.get("is_in_registers") and not recipe.scalar_loop:
        core.by_routine("vec", recipe.passes * core.pass_cycles(result), function, to, *sources)
    elif recipe.scalar_loop:
        core.by_routine("scalar", _loop_cycles(core, result), function, to, *sources)
    elif (axis := op.options.get("counts_along", -1)) != -1:  # an iota of one line, not a row
        rank = len(to.shape)
        order = sorted(range(rank), key=lambda other: other == rank + axis)
        compute(core, function, to.permute(order), *sources)
    else:
        compute(core, function, to, *sources)
        stretch = core.places.placement.sizes.stretch(result)
        _further_passes(core, op, to, recipe.passes * stretch - 1)
    if dtype := op.options.get("rounds_to"):
        core.unseen("copy", rounded := core.places.spare(dtype, result.shape), to)
        core.unseen("copy", to, rounded)
    return to


def _kept_safe(core: Core, op: Op, number: int) -> Place:
    """An op of several instructions may end where an operand lay, but the engine takes one step."""
    x = op.operands[number]
    if not core.places.placement.writes_across(op.result, x):
        return core.at[x]
    core.unseen("copy", aside := core.places.spare(x.dtype, x.shape, number), core.at[x])
    return aside


def compute(core: Core, function: str, to: View, *sources: Place) -> None:
    places = [to, *(spread(source, to.shape) for source in sources)]
    for (part, *parts), _ in by_instruction(core.builder, places):
        core.builder.vector(function, part, *parts)


def _loop_cycles(core: Core, tile: Value) -> float:
    return tile.size * core.builder.profile.scalar_loop_cycles


def _further_passes(core: Core, op: Op, to: View, count: int) -> None:
    if count > 0:
        widest = max((*op.operands, op.result), key=lambda tile: tile.size * tile.element_bytes)
        core.hold("vec", count * core.pass_cycles(widest), to)


def emit_fold(core: Core, op: Op) -> View:
    """A reduction or a scan."""
    x, axis, recipe = op.operands[0], op.options["axis"], core.recipe_of(op)
    source, result = _kept_safe(core, op, 0), core.places.tile(op.result, "vec")
    function = "sum" if op.function == "add" else op.function
    is_native = op.kind == "reduce" and source.memory == "ub" and not recipe.scalar_loop
    of_numbers = _fold_numbers(core, op, source) if op.options.get("skips_nan") else None
    _fold(core, op, function, result, source, is_native)
    if of_numbers:
        core.unseen("select", result, *of_numbers, result)
    if recipe.scalar_loop:
        core.hold("scalar", _loop_cycles(core, x), result, [source])
    elif not is_native:  # each step along a scan's axis waits for the one before
        steps = x.shape[axis] if op.kind == "scan" else 0
        latency = steps * core.builder.profile.vector_start_cycles
        core.hold("vec", core.pass_cycles(x) + latency, result, [source])
    _further_passes(core, op, result, recipe.passes - 1)
    return result


def _fold(core: Core, op: Op, function: str, result: View, source: View, is_native: bool) -> None:
    axis = op.options["axis"]
    views = [
        _reversed(view, axis) if op.options.get("reverse") else view for view in (result, source)
    ]
    for (to, part), part_axis in by_instruction(core.builder, views, axis):
        if is_native:
            core.builder.reduce(function, to, part, part_axis)
        else:
            routine = Routine()
            routine.reduce(function, to, part, part_axis)
            core.builder.stand_in("vec", routine=routine)


def _fold_numbers(core: Core, op: Op, source: View) -> tuple[View, View]:
    """For the values alone: which results have any term that is not NaN, and the best of those."""
    x, spare, extremes = op.operands[0], core.places.spare, {}
    for number, (function, loser) in enumerate((("max", -inf), ("min", inf))):
        terms, extremes[function] = spare(x.dtype, x.shape, 2), spare(x.dtype, op.shape, 3 + number)
        core.unseen(f"f{function}", terms, source, loser)
        _fold(core, op, function, extremes[function], terms, is_native=False)
    core.unseen("le", has_any := spare("bool", op.shape, 2), extremes["min"], extremes["max"])
    return has_any, extremes[op.function]


def _reversed(view: View, axis: int) -> View:
    strides = [-1 * stride if a == axis else stride for a, stride in enumerate(view.strides)]
    return view.restride(
        view.shape, strides, view.offset + (view.shape[axis] - 1) * view.strides[axis]
    )


def emit_picking(core: Core, op: Op) -> View:
    """A sort or a pick. The instructions take rows, so the axis is put last."""
    x, axis = op.operands[0], op.options["axis"]
    source, result = core.view(x), core.places.tile(op.result, "vec")
    if op.kind == "sort" and x.shape[axis] > isa.MOST_SORTED:
        message = f"at most {isa.MOST_SORTED:,} elements can be sorted here, not {x.shape[axis]:,}"
        raise KernelError("{}:{}: {}".format(*op.line, message))
    places = core.view(op.operands[1]) if op.kind == "pick" else core.places.spare("int32", x.shape)
    order = [*(a for a in range(len(x.shape)) if a != axis), axis]
    views = [view.permute(order) for view in (result, source, places)]
    if op.kind == "sort":
        core.unseen("copy", label := core.places.cell("int32"), 0)
    for (to, rows, row_places), _ in by_instruction(core.builder, views, len(order) - 1, rank=2):
        if op.kind == "sort":
            labels = label.broadcast_to(rows.shape)
            core.builder.rank(row_places, rows, labels, largest=op.options["descending"])
        core.builder.pick(to, rows, row_places)
    _further_passes(core, op, result, core.recipe_of(op).passes - 1)
    return result


def emit_insert(core: Core, op: Op) -> View:
    whole, part, *starts = op.operands
    to, buffer_of = core.places.tile(op.result, "vec"), core.places.placement.buffer_of
    if is_uniform(whole) or buffer_of[layout.holder_of(whole)] is not buffer_of[op.result]:
        compute(core, "copy", to, core.at[whole])
    window = _window(core, op, to, starts, part)
    if part.size == 1:
        core.by_routine("scalar", 1, "copy", window, core.at[part])
    else:
        compute(core, "copy", window, core.at[part])
    return to


def _window(core: Core, op: Op, view: View, offsets: list[Value], part: Value) -> View:
    """Real kernels read a last window that overhangs, and mask off what they make of its end."""
    starts, steps = [core.at[offset] for offset in offsets], op.options["steps"]
    for axis, (start, size, step) in enumerate(zip(starts, part.shape, steps, strict=True)):
        reach, length = (size - 1) * step, view.shape[axis]
        text = f"a slice leaves its tile of {list(view.shape)} along axis {axis}"
        is_outside = (start < -min(0, reach)) + (start >= length - max(0, reach))
        if op.kind == "slice" and reach:
            core.fault_if((start < 0) + (start >= length), text)
            warning = f"{text}, so its last lanes hold whatever lies beyond"
            core.report_if(is_outside, Report(warning, is_warning=True))
            if not is_constant(is_outside, 0):
                reach_bytes = abs(reach * typical(view.strides[axis])) * part.element_bytes
                core.builder.overhang_bytes = max(core.builder.overhang_bytes, reach_bytes)
        else:
            core.fault_if(is_outside, text)
    window = shifted(view, starts, part.shape)
    strides = [stride * step for stride, step in zip(view.strides, steps, strict=True)]
    return window.restride(part.shape, strides, window.offset)


def emit_view(core: Core, op: Op) -> Place:
    x, result = op.operands[0], op.result
    if op.kind == "bitcast":
        view = retyped(core.view(x), result.dtype)
        return view if result.shape else core.scalar(view)
    if not x.shape:
        return core.at[x]
    view = core.view(x)
    if not result.shape:
        return core.scalar(view.restride((), (), view.offset))
    if op.kind == "slice":
        return _window(core, op, view, op.operands[1:], result)
    strides = layout.viewed_strides(op, view.strides)  # type: ignore[arg-type]
    assert strides is not None
    return view.restride(core.places.computed(result.shape), strides, view.offset)
