"""A sweep in a job with real devices: which of its kernels, axes and params each device takes."""

from copy import copy
from dataclasses import replace
from typing import Any

from farm.base.errors import InputError, unknown_word
from farm.base.yaml_file import Keys, YamlFile
from farm.devices import REPEATS, measuring_digest, real_device
from farm.devices.device import DeviceKernel, Hardware
from farm.jobs.model import SweepModel
from farm.jobs.sweep import Block, read_blocks, read_sweep
from farm.jobs.user_code import UserCode, is_reference
from farm.jobs.values import axis, items, word
from farm.ops import OPS, Op

_ALWAYS_TAKEN = ("cache", "inputs", "repeats")


def read_measured_sweep(
    file: YamlFile,
    keys: Keys,
    model: SweepModel,
    timeout_s: float,
    code: UserCode,
    real: list[Hardware],
    has_simulated: bool,
) -> list[Block]:
    """Its blocks. Those for the simulated devices have no profiles yet."""
    with file.blame((*keys, "op")):
        op = _measured_op(model.op, real)
    chosen, simulated = _kernels(file, keys, model, op, real, has_simulated)
    blocks = []
    if has_simulated:
        params = {name: value for name, value in model.params.items() if name != REPEATS.name}
        its = model.model_copy(update={"params": params, "kernel": simulated})
        blocks += read_sweep(file, keys, its, timeout_s, code)
    else:
        _check_all_is_used(file, keys, model, op, [kernel for _, _, kernel in chosen])
    for hardware, name, kernel in chosen:
        title = f"{op.name}'s {name} kernel on {hardware.name}"
        its = _for_kernel(file, keys, model, op, kernel, title)
        for block in read_blocks(file, keys, timeout_s, its, op, (name,), None):
            for dtype in {setting.dtype for setting in block.settings} - set(kernel.dtypes):
                message = f"{title} takes {' or '.join(kernel.dtypes)}, not {dtype}"
                raise block.error("dtypes", message)
            tiles = block.tiles if kernel.auto_tiles else ((),)
            profiles = {hardware.name: hardware}
            blocks.append(replace(block, profiles=profiles, tiles=tiles, measured=kernel))
    return blocks


def _measured_op(name: Any, real: list[Hardware]) -> Op:
    """The op, with the param and the source that measuring adds."""
    if not is_reference(name) and word(name) not in OPS:
        raise InputError(unknown_word("op", name, OPS))
    for hardware in real:
        if word(name) not in (known := real_device(hardware.name).kernels):
            raise InputError(
                f"{hardware.name} has no kernel for {name}. Its ops: {', '.join(known)}"
            )
    op = copy(OPS[word(name)])
    op.params = {**op.params, REPEATS.name: REPEATS}
    op.own_digest = measuring_digest()
    return op


def _kernels(
    file: YamlFile, keys: Keys, model: SweepModel, op: Op, real: list[Hardware], has_simulated: bool
) -> tuple[list[tuple[Hardware, str, DeviceKernel]], list[Any] | None]:
    """Each device runs those of the named kernels that it has, and must have one."""
    offered = {each: real_device(each.name).kernels[op.name] for each in real}
    if model.kernel is None:
        return [(each, *next(iter(its.items()))) for each, its in offered.items()], None
    known = [name for its in offered.values() for name in its] + [*op.kernels] * has_simulated
    names, simulated = [], []
    for place, item in items(file, (*keys, "kernel"), model.kernel):
        with file.blame(place):
            if is_reference(item) and not has_simulated:
                raise InputError("your own kernels run on simulated devices only")
            if not is_reference(item) and word(item) not in known:
                raise InputError(unknown_word("kernel", item, dict.fromkeys(known)))
        names.append(word(item))
        simulated += [item] * (is_reference(item) or word(item) in op.kernels)
    lacking = {each.name: [*its] for each, its in offered.items() if not set(its) & set(names)}
    if has_simulated and not simulated:
        lacking["a simulated device"] = [*op.kernels]
    for device, its in lacking.items():
        message = f"{device} has none of these kernels. For {op.name} it has: {', '.join(its)}"
        raise file.error((*keys, "kernel"), message)
    chosen = [
        (each, name, its[name])
        for each, its in offered.items()
        for name in dict.fromkeys(names)
        if name in its
    ]
    return chosen, simulated


def _for_kernel(
    file: YamlFile, keys: Keys, model: SweepModel, op: Op, kernel: DeviceKernel, title: str
) -> SweepModel:
    """The sweep without the choices that this kernel lacks. It may not change the problem."""
    params = dict(model.params)
    for name in params.keys() & op.params.keys() - {*_ALWAYS_TAKEN, *kernel.params}:
        value = params.pop(name)
        is_given = op.params[name].of_problem and name != "dispatch"
        if is_given and _leaves_default(file, keys, op, name, value):
            message = f"{title} runs only with the default {name}"
            raise file.error((*keys, "params", name), message)
    orders = model.loop_orders if kernel.takes_order else None
    return model.model_copy(update={"params": params, "loop_orders": orders})


def _check_all_is_used(
    file: YamlFile, keys: Keys, model: SweepModel, op: Op, kernels: list[DeviceKernel]
) -> None:
    """An axis that no kernel has would be dropped in silence."""
    taken = {name for kernel in kernels for name in (*_ALWAYS_TAKEN, *kernel.params)}
    unused: list[Keys] = [
        ("params", name)
        for name, value in model.params.items()
        if name in op.params.keys() - taken and _leaves_default(file, keys, op, name, value)
    ]
    if model.tiles not in (None, "auto") and not any(kernel.auto_tiles for kernel in kernels):
        unused.append(("tiles",))
    if model.loop_orders is not None and not any(kernel.takes_order for kernel in kernels):
        orders = items(file, (*keys, "loop_orders"), model.loop_orders)
        if any(order not in map(op.loop_axes, op.ranks) for _, order in orders):
            unused.append(("loop_orders",))
    if model.slots:
        unused.append(("slots",))
    for place in unused:
        message = f"no kernel of this sweep takes {place[-1]} on a real device; see `farm ops`"
        raise file.error((*keys, *place), message)


def _leaves_default(file: YamlFile, keys: Keys, op: Op, name: str, value: Any) -> bool:
    param = op.params[name]
    for place, entries in axis(file, (*keys, "params", name), value):
        with file.blame(place):
            if any(param.parse(entry) != param.default for entry in entries):
                return True
    return False
