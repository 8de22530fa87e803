"""An explanation, as a page of text or as one flat row."""

from collections.abc import Iterator, Mapping
from typing import Any

from farm.analysis.explain.explanation import Explanation
from farm.base.text import as_text, printable, wrapped
from farm.kernels import ai_cpu_kernels_of, params_of
from farm.kernels.trust import trust_text
from farm.ops import OPS
from farm.ops.params import COMMON, by_name
from farm.report.text.by_source import source_lines
from farm.report.text.layout import aligned, size_text, with_texts
from farm.report.text.swimlane import swimlane_lines
from farm.runs.naming import NATURAL_ORDERS

Record = Mapping[str, Any]


def flat_record(found: Explanation) -> dict[str, Any]:
    """For CSV: `pipes["aic_mac"]["busy_us"]` becomes the column `aic_mac_busy_us`."""
    record = found.to_dict()
    for group, infix in (("buffers", "_"), ("pipes", "_"), ("cores", "_cores_")):
        for name, figures in record.pop(group).items():
            record |= {f"{name}{infix}{figure}": value for figure, value in figures.items()}
    waits = record.pop("waits")
    return record | {f"waits_{name}": value for name, value in waits.items()}


def explanation_lines(found: Explanation, width: int) -> Iterator[str]:
    record = found.to_dict()
    yield from _heading(found, width)
    for note in found.notes:
        for line in note.splitlines():
            yield from wrapped(line, width, hanging="  ")
    yield ""
    if not found.legal:
        yield from wrapped(f"Invalid, by the rule {found.rule}: {found.reason}.", width)
        if found.nearest_legal_tile:
            yield f"The nearest legal tile is {as_text(found.nearest_legal_tile)}."
        elif found.tile or ".py:" not in found.kernel:
            yield "No nearby tile is legal: change the shape or the params."
        return
    trust = wrapped(f"Trust: {trust_text(record, found.runtime_us)}.", width)
    if found._timeline is None:
        yield from wrapped(f"Simulated time: {found.runtime_us:,.2f} us. {found.bottleneck}", width)
        yield from trust
        return
    rate = f", or {record['flops'] / record['runtime_us'] / 1e6:,.2f} TFLOP/s"
    time = f"Simulated time: {found.runtime_us:,.2f} us{rate if record['flops'] else ''}."
    start = f"The last core starts at {found.launch_us:,.2f} us."
    if sum(launch["count"] for launch in found.launches) > 1:
        yield from (*wrapped(time, width), *trust, "", *_launches(record, width), "")
        yield from wrapped(f"The rest is about the longest launch of a kernel. {start}", width)
    else:
        yield from (*wrapped(f"{time} {start}", width), *trust)
    yield from wrapped(record["bottleneck"], width)
    if not found.bytes:  # an empty problem
        return
    if found.advice:
        yield from wrapped(f"Most likely to help: {found.advice}", width)
    if found.lines:
        yield from source_lines(found, width)
    for section in (_buffers, _pipes, _cores, _traffic):
        yield ""
        yield from section(record, width)
    yield ""
    yield from swimlane_lines(found._timeline, width)


def _heading(found: Explanation, width: int) -> Iterator[str]:
    if found.op == "script":
        yield from wrapped(f"The longest launch of {found.kernel} on {found.device}", width)
        return
    trial = f"Trial {found.trial_id}: " if found.trial_id else ""
    shape = "x".join(map(str, found.shape))
    yield from wrapped(f"{trial}{found.op} {shape} {found.dtype} on {found.device}", width)
    chosen = [f"tile {as_text(found.tile)}", f"order {found.loop_order}", f"kernel {found.kernel}"]
    known = params_of(OPS[found.op]) if found.op in OPS else by_name(*COMMON)
    is_on_ai_cpu = found.op in OPS and found.kernel in ai_cpu_kernels_of(OPS[found.op])
    is_untiled = ".py:" in found.kernel and not found.tile and found.loop_order in NATURAL_ORDERS
    if is_on_ai_cpu or is_untiled or not found.loop_order:
        chosen = chosen[-1:]
    for name, value in found.params.items():
        if value is not None and (name not in known or value != known[name].default):
            chosen.append(f"{name}={as_text(value)}")
    yield from wrapped(", ".join(chosen), width, "  ")


def _launches(record: Record, width: int) -> Iterator[str]:
    rows = [["launch", "count", "us", "share", "from"]]
    for launch in record["launches"]:
        time_us, settings = launch["runtime_us"], launch.get("settings", {})
        figures = [
            f"{launch['count']:,}",
            f"{time_us:,.2f}",
            f"{time_us / record['runtime_us']:.0%}",
        ]
        texts = [launch["place"], *(f"{name}={as_text(value)}" for name, value in settings.items())]
        rows.append([printable(launch["kernel"]), *figures, printable(", ".join(texts))])
    yield from with_texts(rows, {1, 2, 3}, width)


def _buffers(record: Record, width: int) -> Iterator[str]:
    rows = [["buffer", "used", "of", "full", "slots"]]
    for memory, use in record["buffers"].items():
        used, capacity = use["used_bytes"], use["capacity_bytes"]
        slots = (f"{t['name']} {t['slots']} x {size_text(t['slot_bytes'])}" for t in use["tiles"])
        figures = [size_text(used), size_text(capacity), f"{used / capacity:.0%}"]
        rows.append([memory.upper(), *figures, ", ".join(slots)])
    yield from with_texts(rows, {1, 2, 3}, width)


def _pipes(record: Record, width: int) -> Iterator[str]:
    rows = [["pipe, mean core", "busy us", "stalled us", "busy", ""]]
    for name, pipe in record["pipes"].items():
        times = [f"{pipe['busy_us']:,.2f}", f"{pipe['stalled_us']:,.2f}"]
        ratio = pipe["busy_ratio"]
        rows.append([name, *times, f"{ratio:.0%}", "#" * round(20 * ratio)])
    yield from aligned(rows, right={1, 2, 3})


def _cores(record: Record, width: int) -> Iterator[str]:
    for kind, cores in record["cores"].items():
        yield from wrapped(
            f"Cores: {cores['used']} of {cores['available']} {kind} cores, running "
            f"{cores['shortest_us']:,.2f} to {cores['longest_us']:,.2f} us. "
            f"Imbalance: the slowest takes {cores['imbalance']:.2f}x the mean.",
            width,
            hanging="  ",
        )


def _traffic(record: Record, width: int) -> Iterator[str]:
    least = record["min_bytes"] or record["bytes"]
    yield from aligned(
        [
            ["traffic", "size", "of minimum"],
            *(
                [label, size_text(record[name]), f"{record[name] / least:,.2f}x"]
                for label, name in (
                    ("each operand once", "min_bytes"),
                    ("to and from the cores", "bytes"),
                    ("to and from HBM", "hbm_bytes"),
                )
            ),
        ],
        right={1, 2},
    )
    if record["hbm_bytes"] < least:
        yield "HBM is spared what L2 holds at the start, or still holds at the end."
    yield f"L2 hits: {record['l2_hit_ratio']:.0%} of the bytes loaded."
