"""The one reader of a sweep: it finds each device's kernels, and gives each the axes it takes."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import permutations
from typing import Any

from farm.base.errors import InputError, unknown_word
from farm.base.yaml_file import Keys, YamlFile
from farm.devices.device import Device
from farm.devices.simulated import built_in_device
from farm.jobs.block import Block, Guidance
from farm.jobs.grids import read_shapes, read_tiles, split_shapes
from farm.jobs.model import SweepModel
from farm.jobs.settings import param_values, read_choices, read_settings
from farm.jobs.user_files import is_reference
from farm.jobs.user_kernels import UserKernels, check_users_kernels
from farm.jobs.values import choose, distinct, items, word
from farm.kernels.kernel import DEFAULT_DEVICE, Kernel
from farm.ops import OPS
from farm.ops.base import Op
from farm.user_code.unloadable import Unloadable


def read_sweep(
    file: YamlFile,
    keys: Keys,
    model: SweepModel,
    timeout_s: float,
    devices: Sequence[Device],
    users: UserKernels,
) -> list[Block]:
    """`devices` is empty if the job names none."""
    if model.search == "guided" and model.sample is not None:
        raise file.error((*keys, "sample"), "a guided search takes no sample; give it a `budget`")
    if model.search != "guided" and model.budget is not None:
        raise file.error((*keys, "budget"), "only `search: guided` has a budget; or use `sample`")
    with file.blame((*keys, "op")):
        op = users.op(model.op) if is_reference(model.op) else OPS[choose("op", OPS, model.op)]
    if model.shapes is None and op.only_shape is None:
        raise file.error((*keys, "shapes"), "the key 'shapes' is missing")
    model = with_shapes(model, op)
    kernels = _kernels(file, keys, model, op, devices or [built_in_device(DEFAULT_DEVICE)], users)
    if not devices:
        # A sweep's kernels share one default device, so that they can be ranked.
        [device_kernels] = kernels.values()
        wanted = {kernel.default_device for kernel in device_kernels} - {DEFAULT_DEVICE}
        kernels = {built_in_device(min(wanted, default=DEFAULT_DEVICE)): device_kernels}
    groups: dict[Kernel, tuple[dict[str, Device], dict[str, Kernel]]] = {}
    for device, device_kernels in kernels.items():
        for kernel in device_kernels:
            group_devices, group_kernels = groups.setdefault(kernel.swept_like, ({}, {}))
            group_devices[device.name], group_kernels[kernel.name] = device, kernel
    if not all(isinstance(kernel, Unloadable) for kernel in groups):  # their rows say what is wrong
        has_pattern = model.kernel is not None and users.has_pattern(keys, model)
        _check_every_axis_is_taken(file, keys, model, list(groups), has_pattern)
    return [
        block
        for like, group in groups.items()
        for block in _blocks(file, keys, model, timeout_s, like, *group)
    ]


def with_shapes(model: SweepModel, op: Op) -> SweepModel:
    """An op that brings its own inputs gives the sweep the shape and dtype that it lacks."""
    if not op.only_shape:
        return model
    own = {"shapes": [list(op.only_shape)], "dtypes": op.default_dtype}
    return model.model_copy(update={key: own[key] for key in own if getattr(model, key) is None})


def _kernels(
    file: YamlFile,
    keys: Keys,
    model: SweepModel,
    op: Op,
    devices: Sequence[Device],
    users: UserKernels,
) -> dict[Device, list[Kernel]]:
    """Each device runs those of the named kernels that it has, and must have one."""
    offered = {device: device.kernels(op) for device in devices}
    for device, by_name in offered.items():
        if op.is_communication and device.is_measured:
            message = (
                f"{op.name} is timed from a chip profile's links, and the real device "
                f"{device.name} has none; remove this sweep, or that device"
            )
            raise file.error((*keys, "op"), message)
        if not by_name and not device.runs_users_kernels:
            ops = ", ".join(name for name, other in OPS.items() if device.kernels(other))
            message = f"{device.name} has no kernel for {op.name}. Its ops: {ops}"
            raise file.error((*keys, "op"), message)
        if not by_name and model.kernel is None:
            raise file.error((*keys, "op"), "your own op needs your own `kernel: file.py:name`")
    if model.kernel is None:
        return {device: [*by_name.values()][:1] for device, by_name in offered.items()}
    known = dict.fromkeys(name for by_name in offered.values() for name in by_name)
    names = []
    for place, item in items(file, (*keys, "kernel"), model.kernel):
        if not is_reference(item):
            with file.blame(place):
                names.append(choose("kernel", known or ["file.py:name"], item))
        elif op.is_communication:
            raise file.error(place, f"your own kernels run on one card, so none can be {op.name}")
        elif not any(device.runs_users_kernels for device in devices):
            raise file.error(place, "your own kernels run on simulated devices and cuda only")
    chosen, own = {}, users.kernels(keys, op, model)
    are_simulated = not all(device.is_measured for device in devices)
    for device, by_name in offered.items():
        chosen[device] = [by_name[name] for name in names if name in by_name]
        with file.blame((*keys, "kernel")):
            chosen[device] += device.users_kernels(own, are_simulated)
        if not chosen[device]:
            has = f"For {op.name} it has: {', '.join(by_name)}"
            raise file.error((*keys, "kernel"), f"{device.name} has none of these kernels. {has}")
    return chosen


def _check_every_axis_is_taken(
    file: YamlFile, keys: Keys, model: SweepModel, kernels: Sequence[Kernel], has_pattern: bool
) -> None:
    """Refuse an axis that no kernel takes, unless it lists only the default."""

    def untaken(kernel: Kernel, axis: str, *place: str) -> InputError:
        message = f"no kernel of this sweep takes {place[-1]}; {kernel.why_without(axis)}"
        return file.error((*keys, *place), message)

    known = dict.fromkeys(name for kernel in kernels for name in kernel.taken_params)
    for name, value in model.params.items():
        if any(kernel.takes_param(name) or kernel.ignores_param(name) for kernel in kernels):
            continue
        place = (*keys, "params", name)
        having = [k for k in kernels if name in k.params and name not in k.others_params]
        if not having:
            raise file.error(place, unknown_word(f"{kernels[0].op.name} param", name, known))
        for kernel in having:
            only = kernel.fixed_params.get(name, kernel.params[name].default)
            if param_values(file, place, kernel.params[name], value) == (only,):
                continue
            if name in kernel.fixed_params:
                raise file.error(place, f"{kernel} runs under {name} {only} only")
            raise untaken(kernel, name, "params", name)
    check_users_kernels(file, keys, model, kernels, has_pattern)
    first = kernels[0]
    if model.tiles not in (None, "auto") and not any(kernel.takes_tile for kernel in kernels):
        raise untaken(first, "tile", "tiles")
    if model.loop_orders is not None and not any(kernel.takes_order for kernel in kernels):
        orders = distinct(file, (*keys, "loop_orders"), model.loop_orders, word)
        if not set(orders) <= set(map(first.loop_axes, first.op.ranks)):
            raise untaken(first, "loop_order", "loop_orders")


def _blocks(
    file: YamlFile,
    keys: Keys,
    model: SweepModel,
    timeout_s: float,
    like: Kernel,
    devices: dict[str, Device],
    kernels: dict[str, Kernel],
) -> Iterator[Block]:
    by_rank = read_shapes(file, (*keys, "shapes"), model.shapes, like.op)
    has_untiled = like.takes_tile and not all(kernel.takes_tile for kernel in kernels.values())
    runs_once = like.runs_as_written or has_untiled
    # A block's shapes share their settings, so they must agree on the sizes that a param refers to.
    axes = {
        p.shape_axis for name, p in like.params.items() if p.shape_axis and name in model.params
    }
    parts = [
        (rank, part, read_settings(file, keys, model, like, part, runs_once))
        for rank, shapes in by_rank.items()
        for part in (split_shapes(shapes, like.op.shape_axes(rank), axes) if axes else [shapes])
    ]
    asked = "auto" if model.tiles is None else model.tiles
    tiles = read_tiles(file, (*keys, "tiles"), asked, like.tile_form)
    # A slot may be the very setter that a tile would replace, so with slots no tile is searched.
    frees_tile = "tile" in like.required or (model.search == "guided" and not like.slots)
    if not like.takes_tile or (model.tiles is None and not frees_tile):
        tiles = ((),)
    orders: tuple[str, ...] = ()
    if model.loop_orders is not None and like.takes_order:
        valid = {
            "".join(axes): 0 for rank in by_rank for axes in permutations(like.loop_axes(rank))
        }
        parse = partial(choose, "loop order", valid)
        orders = distinct(file, (*keys, "loop_orders"), model.loop_orders, parse)
    for rank, shapes, settings in parts:
        natural = like.loop_axes(rank)
        rank_orders = tuple(order for order in orders if set(order) == set(natural)) or (natural,)
        guidance = None
        if model.search == "guided":
            listed: dict[str, Any] = read_choices(file, keys, model, like)
            listed |= {"tile": tiles} if tiles else {}
            listed |= {"loop_order": rank_orders} if orders or not like.takes_order else {}
            guidance = Guidance(listed, model.budget)
        yield Block(
            label=like.op.name if model.name is None else file.as_typed((*keys, "name")),
            devices=devices,
            kernels=kernels,
            like=like,
            rank=rank,
            shapes=shapes,
            settings=settings,
            tiles=tiles,
            loop_orders=rank_orders,
            where=model.where,
            sample=model.sample,
            rtol=model.rtol,
            atol=model.atol,
            timeout_s=model.timeout or timeout_s,
            file=file,
            keys=keys,
            guidance=guidance,
            count=model.count,
            board_us=model.board_us,
        )
