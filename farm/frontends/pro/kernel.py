"""`@pl.jit`: traces the function once for each core of each block, with plain integers."""

from __future__ import annotations

import copy
import gc
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from typing import Any

from farm.base.errors import unknown_word
from farm.device_sim.rules import MAX_BLOCKS
from farm.frontends.kernel import Call, Compiled, JitKernel
from farm.frontends.languages import PRO
from farm.frontends.pro import tiling_keys
from farm.frontends.pro.aliases import check_aliases
from farm.frontends.pro.assembly import assemble
from farm.frontends.pro.parameters import Parameters
from farm.frontends.pro.rewrite import rewritten, section_kinds
from farm.frontends.pro.tensors import GlobalTensor
from farm.frontends.pro.trace import Core, Retrace, Trace
from farm.frontends.tracing.faults import fault, place, unsupported
from farm.frontends.tracing.tracebacks import with_users_frames
from farm.frontends.tracing.unknown_names import naming_unknown_keywords

_ARCHITECTURES = ("a2", "a3", "a5")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A trace only grows, and scanning it for cycles again and again takes a third of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class ProKernel(JitKernel):
    language = PRO
    remembered_calls = 16

    def __init__(
        self,
        function: Callable[..., Any],
        scope: Mapping[str, Any],
        auto_mutex: bool,
        dtype_names: Mapping[str, str],
        key_class: object = None,
    ) -> None:
        super().__init__(function)
        self._parameters = Parameters(function, scope)
        self._auto_mutex, self._dtype_names = auto_mutex, dtype_names
        self._key_class = key_class
        # The source is parsed now, since the file may be edited before the first launch.
        rewritten(function)
        self._blocks: int | None = None
        self._constants: dict[str, Any] = {}

    @with_users_frames
    def __getitem__(self, launch: Any) -> ProKernel:
        """`[blocks]` or `[stream, blocks]`, then any dicts of tiling keys and dtypes."""
        parts = list(launch) if isinstance(launch, tuple) else [launch]
        kernel = copy.copy(self)  # the copy shares this kernel's remembered calls
        kernel._constants = {}
        while parts and isinstance(parts[-1], Mapping):
            named = parts.pop().items()
            kernel._constants |= {self._dtype_names.get(name, name): value for name, value in named}
        if len(parts) not in (1, 2):
            raise fault("a launch is written kernel[blocks] or kernel[stream, blocks]")
        blocks = parts[-1]
        if isinstance(blocks, bool) or not isinstance(blocks, Integral) or int(blocks) < 1:
            raise fault(f"the number of blocks is a positive integer, not {blocks!r}")
        if int(blocks) > MAX_BLOCKS:
            raise unsupported(f"a launch of more than {MAX_BLOCKS:,} blocks")
        kernel._blocks = int(blocks)
        return kernel

    @with_users_frames
    def __call__(self, *args: Any, **keywords: Any) -> None:
        from farm.frontends.launching import launch

        tensors, others = self._parameters.tensors_first(args, keywords)
        launch(self, *tensors, **others)

    def names_tensor(self, parameter: inspect.Parameter) -> bool:
        return self._parameters.names_tensor(parameter.name)

    def blocks_to_name(self, params: Mapping[str, Any]) -> int | None:
        cores = params.get("cores")
        return cores if isinstance(cores, int) and not self._blocks else None

    def compile(self, call: Call) -> Compiled:
        tiling_keys.check_choice(self._key_class, self._constants)
        blocks = self._blocks or self.blocks_to_name(call.params) or 1
        with _collector_paused():
            return self._recalled(call, partial(self._lower, blocks), (blocks, self._constants))

    def _lower(self, blocks: int, call: Call) -> Compiled:
        kinds = section_kinds(self.function)
        while True:
            try:
                trace = self._trace(call, blocks, kinds)
                break
            except Retrace as found:
                kinds.add(found.args[0])
        for (reader, number), line in trace.late_peeks.items():
            if any(number in core.stored for core in trace.cores if core is not reader):
                raise unsupported("reading a scalar that another core may have stored", line)
        if call.tensors and trace.flops and not any(core.stored for core in trace.cores):
            trace.warnings[f"{place(self.line)}: the kernel writes none of its tensors"] = None
        program = assemble(trace, self.line)
        check_aliases(program, trace.storages.values())
        # The cores refer back to the trace, a cycle that only the collector could free.
        trace.cores.clear()
        return Compiled(
            program=program,
            memories=call.memories,
            flops=trace.flops,
            read_data=trace.read_data,
            printed="".join(trace.printed),
        )

    def _trace(self, call: Call, blocks: int, kinds: set[str]) -> Trace:
        trace = Trace(call, blocks, kinds, self._auto_mutex, self._constants)
        arguments = self._parameters.bind(call, trace.declarations)
        package = sys.modules[self.language.module]
        members = [(kind, 0) for kind in sorted(kinds) or ["vector"]]
        members += [("vector", 1)] * trace.is_mixed
        with trace.activated(), naming_unknown_keywords(package, package.system, package.vf):
            for block in trace.paced(range(blocks), self.line):
                for kind, subblock in members:
                    trace.cores.append(Core(trace, kind, block, subblock))
                    rewritten(self.function)(**arguments)
                    while trace.restrided:  # the next core gets the tensors as they were given
                        GlobalTensor.restride(*trace.restrided.popitem())
        return trace


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    arch: str | None = None,
    auto_mutex: bool = True,
    name: str | None = None,
    pipeline: object = None,
    tiling_key: object = None,
    datatype: Mapping[str, str] | None = None,
    compile_timeout: float | None = None,
) -> Any:
    if arch is not None and arch not in _ARCHITECTURES:
        raise fault(unknown_word("arch", arch, _ARCHITECTURES))
    if pipeline is not None:
        raise unsupported("pl.jit(pipeline=...)")
    tiling_keys.fields_of(tiling_key)
    scope = dict(sys._getframe(1).f_locals)

    def decorate(function: Callable[..., Any]) -> ProKernel:
        function = function.function if isinstance(function, ProKernel) else function
        kernel = ProKernel(function, scope, auto_mutex, datatype or {}, tiling_key)
        vars(kernel)["__name__"] = name or function.__name__
        return kernel

    return decorate if function is None else decorate(function)
