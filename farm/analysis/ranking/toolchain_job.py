"""A run's job, rewritten so that it tries only what a toolchain can be given."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from farm.analysis.ranking.job_text import device_entry, sweep_lines, yaml_entries
from farm.base.yaml_file import YamlFile, parse_yaml
from farm.frontends.languages import TENSOR_LEVEL
from farm.jobs.values import items
from farm.kernels import params_of, tiled_of
from farm.kernels.kernel import Kernel
from farm.kernels.targets import Target
from farm.ops import OPS
from farm.ops.base import Op
from farm.ops.params import COMMON_CHOICES
from farm.runs.stored_trials import StoredJob
from farm.store.sql import connect
from farm.user_code.kernel import UserKernel

Sweep = dict[str, Any]  # as the job's file has it

_KEPT_JOB_KEYS = ("seed", "verify", "timeout", "search")
_KEYS_OF_A_STEP = ("count", "board_us")  # dropped, as the new job has only part of the step


def imposed_choices(kernel: Kernel) -> list[str]:
    """The params that the farm applies to a user's tensor-level kernel, and a board does not."""
    if not isinstance(kernel, UserKernel) or kernel.facts.language != TENSOR_LEVEL:
        return []
    return [param.name for param in COMMON_CHOICES if param.name not in kernel.own_params]


def fixed_choices(target: Target, op: Op) -> list[str]:
    """The params of a built-in op that an export for the toolchain has no setting for."""
    restricted = {"cores", *target.settable(tiled_of(op), op.ranks[0])}
    return [name for name in params_of(op) if name in restricted]


class ToolchainJob:
    """The new job keeps the run's seed, checks and tolerances, and searches where the run did."""

    def __init__(self, original: StoredJob, target: Target, pinned: Mapping[str, Any]) -> None:
        """`pinned` has the only value that the format takes of some params."""
        self._original, self._target, self._pinned = original, target, pinned
        self._file = parse_yaml(original.path, original.text)
        self._sweeps: list[Sweep] = []

    def add_built_in(self, op_name: str, sweep_indexes: Collection[int] | None) -> None:
        """Add the sweeps of the op's tiled kernel. Without indexes, all of them."""
        op, target = OPS[op_name], self._target
        for sweep in self._original_sweeps(sweep_indexes):
            kernels = _words(self._file, sweep.get("kernel") or tiled_of(op).name)
            if _words(self._file, sweep["op"]) != [op_name] or tiled_of(op).name not in kernels:
                continue
            fixed = [*fixed_choices(target, op), "dispatch", "target", *self._pinned]
            sweep = _for_kernel(sweep, tiled_of(op), dropped=fixed, changed=["loop_order"])
            sweep["params"] |= {"target": target.name, **self._pinned}
            sweep["loop_orders"] = [
                order
                for order in _words(self._file, sweep.get("loop_orders") or [])
                if target.worth_trying(tiled_of(op), len(order), "loop_order", [order])
            ] or None
            self._sweeps.append(sweep)

    def add_users(
        self, op_name: str, kernel_name: str, sweep_indexes: Collection[int] | None
    ) -> None:
        """Add the sweeps of a user's kernel, less the choices that the farm imposed on it."""
        for index, kernel in self._original.kernels(op_name, kernel_name).items():
            if sweep_indexes is None or index in sweep_indexes:
                [sweep] = self._original_sweeps([index])
                self._sweeps.append(_for_kernel(sweep, kernel, imposed_choices(kernel)))

    def file(self, name: str, device: str) -> YamlFile:
        """The job's file has the original's path, since the paths within it start there."""
        self._original.profile(device)  # it raises if the device's file is gone
        head = {key: self._file.data.get(key) for key in _KEPT_JOB_KEYS}
        head = {"name": name, "devices": [device_entry(device, self._file)], **head}
        lines = [*yaml_entries(_without_empty(head)), "sweeps:"]
        for sweep in self._sweeps:
            lines += sweep_lines(_without_empty(sweep))
        return self._original.derived("\n".join(lines) + "\n")

    def _original_sweeps(self, indexes: Collection[int] | None) -> Iterator[Sweep]:
        listed = items(self._file, ("sweeps",), self._file.data["sweeps"])
        for index, (keys, sweep) in enumerate(listed):
            if indexes is None or index in indexes:
                is_named = sweep.get("name") is not None
                yield sweep | {"name": self._file.as_typed((*keys, "name")) if is_named else None}


def _for_kernel(
    sweep: Sweep, kernel: Kernel, dropped: Collection[str], changed: Collection[str] = ()
) -> Sweep:
    """The sweep of this kernel alone, with the `dropped` params at their defaults."""
    given = {**(sweep.get("params") or {}), **(sweep.get("slots") or {})}
    slots = {name: given[name] for name in kernel.slots}
    params = {
        name: value
        for name, value in given.items()
        if kernel.takes_param(name) and name not in dropped
    }
    lost = {*dropped, *changed, *(given.keys() - params.keys() - slots.keys())}
    kept = {key: value for key, value in sweep.items() if key not in _KEYS_OF_A_STEP}
    if str(sweep.get("search")).strip().lower() == "each" and not slots:
        kept["search"] = "product"
    return kept | {
        "op": kernel.op.name,
        "kernel": kernel.name,
        "params": params,
        "slots": slots,
        "tiles": sweep.get("tiles") if kernel.takes_tile else None,
        "loop_orders": sweep.get("loop_orders") if kernel.takes_order else None,
        "where": sweep.get("where") and _without_terms_on(str(sweep["where"]), lost),
    }


def _without_terms_on(condition: str, names: Collection[str]) -> str | None:
    """Of the terms that AND joins, those that mention none of these params."""
    columns = {f"{prefix}{name}".lower() for name in names for prefix in ("", "param_")}

    def mentions_one(node: Any) -> bool:
        if isinstance(node, dict):
            is_named = any(name.lower() in columns for name in node.get("column_names", ()))
            return is_named or mentions_one(list(node.values()))
        return isinstance(node, list) and any(map(mentions_one, node))

    with connect() as connection:

        def answer(function: str, text: str) -> str:
            return str(connection.execute(f"SELECT {function}(?)", [text]).fetchall()[0][0])

        tree = json.loads(answer("json_serialize_sql", f"SELECT {condition}"))
        selected = tree["statements"][0]["node"]["select_list"]
        [whole] = selected
        terms = whole["children"] if whole["type"] == "CONJUNCTION_AND" else [whole]
        kept = []
        for term in terms:
            if not mentions_one(term):
                selected[0] = term
                kept.append(answer("json_deserialize_sql", json.dumps(tree)))
    return " AND ".join(text.removeprefix("SELECT ") for text in kept) or None


def _words(file: YamlFile, value: Any) -> list[str]:
    return [str(item).strip().lower() for _, item in items(file, (), value)] if value else []


def _without_empty(mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value not in (None, {})}
