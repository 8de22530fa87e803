"""The jit decorator: checks a call against its annotations, traces it, and remembers the result."""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from farm.base.processes import rare_collections
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends.kernel import Call, Compiled, JitKernel, Unsupported
from farm.frontends.languages import TENSOR_LEVEL
from farm.frontends.pypto import returning, signatures
from farm.frontends.pypto.control import IGNORED_OUTSIDE_KERNELS, option_names
from farm.frontends.pypto.enums import RunMode, TileOpFormat
from farm.frontends.pypto.graph import Storage, Value
from farm.frontends.pypto.passing import Arguments, HostTensor, Passed, found_in, without_tensors
from farm.frontends.pypto.refusals.syntax import SHORT_NAME, check_body, check_decorator
from farm.frontends.pypto.refusals.versions import Refusers, note
from farm.frontends.pypto.scalars import named_sizes
from farm.frontends.pypto.tasks.lowering import lower
from farm.frontends.pypto.tensors import Tensor
from farm.frontends.pypto.tracing import OUTSIDE_KERNELS, Trace
from farm.frontends.pypto.updates import updated_inputs
from farm.frontends.tracing.faults import fault, place, unsupported
from farm.frontends.tracing.tracebacks import with_users_frames
from farm.frontends.tracing.unknown_names import naming_unknown_keywords
from farm.kernels.targets.pypto import can_be_nz, spelled
from farm.ops.outcome import WrongCall

_OPTION_GROUPS = tuple(
    f"{group}_options" for group in ("runtime", "host", "codegen", "pass", "verify", "debug")
)
_SWITCHES = ("new_ir", "create_new_logical_tensor")
_EARLIER_KEYWORDS = ("infer_controlflow_shape", "use_cache")


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    for name in options:
        if name not in (*_OPTION_GROUPS, *_SWITCHES, *_EARLIER_KEYWORDS, SHORT_NAME):
            raise unsupported(f"jit's keyword {name!r}")
    if isinstance(function, TensorKernel):  # it is decorated twice
        return TensorKernel(function.body, function._options | options)
    return partial(jit, **options) if function is None else TensorKernel(function, options)


def short_jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`pypto.jit`, which not every version has."""
    return jit(function, **options, **{SHORT_NAME: True})


def _join_sharers(trace: Trace) -> None:
    """Give each argument that overlaps others the list of them, and its place in their memory."""
    storages = list(trace.arguments)
    for memory in trace.call.shared:
        sharers = [storages[number] for number in memory.arguments]
        for storage, placement in zip(sharers, memory.placements, strict=True):
            storage.sharers, storage.placement = sharers, placement


class TensorKernel(JitKernel):
    language = TENSOR_LEVEL
    remembered_calls = 64

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        super().__init__(inspect.unwrap(function))
        self.body = function  # with its decorators, such as `options`
        self._options = {name: given for name, given in options.items() if given is not None}
        self._place = place(self.line)
        self._signature = inspect.signature(function)
        self._results = returning.declared_results(self.function)
        self.returned_tensors = len(self._results)
        self._ignored_keywords = [name for name in _EARLIER_KEYWORDS if name in self._options]
        for name in self._ignored_keywords:
            note(Refusers.AFTER_0_2_0, f"jit's keyword {name!r}", "it is ignored", self.line)

    @with_users_frames
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if Trace.active():
            raise unsupported("launching a kernel from inside another")
        from farm.frontends.launching import launch

        if not (self._results or found_in([*arguments, *keywords.values()], HostTensor)):
            return launch(self, *arguments, **keywords)
        tensors, given = without_tensors(Arguments(arguments, keywords))
        annotated = [
            (declared, tuple(tensors[at.number].shape)) for at, _, declared in self._bound(given)
        ]
        device = tensors[0].device if tensors else "npu"
        with named_sizes(signatures.sizes_named_in(annotated)):
            results = [returning.allocated(each, device, self.line) for each in self._results]
        launch(self, *tensors, *results, given)
        return tuple(results) if len(results) > 1 else next(iter(results), None)

    def compile(self, call: Call) -> Compiled:
        # Scripts change this dict after decorating.
        run_mode = self._options.get("runtime_options", {}).get("run_mode", RunMode.NPU)
        if run_mode not in list(RunMode):
            raise fault(f"run_mode is RunMode.NPU or SIM, not {run_mode!r}", self.line)
        outside = repr((OUTSIDE_KERNELS.tiles, OUTSIDE_KERNELS.stitching))
        with rare_collections():
            return self._recalled(call, self._trace, (outside, call.needs_every_version))

    def _trace(self, call: Call) -> Compiled:
        trace = Trace(call, OUTSIDE_KERNELS.tiles)
        inputs = len(call.tensors) - len(self._results)
        given = Arguments.of(call, inputs)
        places = self._bound(given)
        places += [(Passed(n), "result", each) for n, each in enumerate(self._results, inputs)]
        tensors = [self._argument(trace, *each) for each in places]
        sizes = signatures.sizes_named_in(
            (declared, call.shapes[at.number]) for at, _, declared in places
        )
        given = given.replaced(Passed, lambda at: tensors[at.number])
        _join_sharers(trace)
        groups = {name: self._options[name] for name in _OPTION_GROUPS if name in self._options}
        package = sys.modules[self.language.module]
        with (
            trace.activated(),
            named_sizes(sizes),
            naming_unknown_keywords(package, package.experimental, Tensor),
        ):
            self._check_text(given, groups)
            package.set_pass_options(**groups.pop("pass_options", {}))
            package.set_runtime_options(**groups.pop("runtime_options", {}))
            if sizes:
                note(Refusers.AFTER_0_2_0, "`frontend.dynamic`", "write pypto.DYNAMIC", self.line)
            returned = self.body(*given.positional, **given.keywords)
            returning.deliver(returned, tensors[inputs:], self.line)
        if call.outputs_may_be_inputs and (updated := updated_inputs(trace.ops, trace.arguments)):
            for output, source in updated.items():
                call = call.passing_again(source, output)
            return self._trace(call)
        ignored = [*option_names(groups), *IGNORED_OUTSIDE_KERNELS, *trace.ignored_options]
        ignored += self._ignored_keywords
        warnings = [*trace.warnings, *self._lost_outputs(trace)]
        program, anatomy = lower(
            trace.ops, trace.arguments, call, trace.settings.stitching, warnings
        )
        return Compiled(
            program=program,
            memories=call.memories,
            anatomy=anatomy,
            flops=trace.flops,
            setters=tuple(trace.setters.values()),
            nz_inputs=tuple(
                n for n, argument in enumerate(trace.arguments) if argument.refuses_vector_ops
            ),
            ignored_options=tuple(dict.fromkeys(ignored)),
            read_data=trace.read_data,
        )

    def _check_text(self, given: Arguments, groups: Mapping[str, Any]) -> None:
        bound = self._signature.bind(*given.positional, **given.keywords)
        bound.apply_defaults()
        parameters = [
            self._signature.parameters[name]
            for name, value in bound.arguments.items()
            if found_in(value, Tensor)
        ]
        signatures.check_annotations(parameters, self.line)
        check_body(self.function, bound.arguments)
        check_decorator(self._options, option_names(groups), self.line)

    def names_tensor(self, parameter: inspect.Parameter) -> bool:
        return signatures.annotation_of(self.function, parameter) is not None

    def _bound(self, given: Arguments) -> list[tuple[Passed, str, Tensor | None]]:
        """Each of the call's tensors in order, with its parameter's name and annotation."""
        parameters = self._signature.parameters
        try:
            bound = self._signature.bind(*given.positional, **given.keywords).arguments
        except TypeError as error:
            raise WrongCall(f"{self._place}: {self.function.__name__}: {error}") from None
        if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters.values()):
            raise unsupported("a kernel with *args", self.line)
        places = [
            (
                at,
                name if at is value else f"{name}[{number}]",
                signatures.annotation_of(self.function, parameters[name]),
            )
            for name, value in bound.items()
            for number, at in enumerate(found_in(value, Passed))
        ]
        return sorted(places, key=lambda place: place[0].number)

    def _argument(self, trace: Trace, at: Passed, name: str, declared: Tensor | None) -> Tensor:
        declared, number = Tensor() if declared is None else declared, at.number
        layout = TileOpFormat.TILEOP_NZ if at.is_nz else declared.format
        shape, dtype = trace.call.shapes[number] or (1,), trace.call.dtypes[number]
        what = f"{self._place}: {name}"
        if dtype not in ELEMENT_TYPES:
            raise Unsupported(f"{what}: dtype {dtype} is not supported")
        if declared.dtype and declared.dtype.value not in ELEMENT_TYPES:
            raise Unsupported(f"{what}: dtype {declared.dtype.name} is not supported")
        signatures.check_dtype(what, declared, dtype)
        if mismatch := signatures.shape_mismatch(what, declared, shape):
            if signatures.expects_errors:
                raise WrongCall(mismatch)
            trace.warnings[f"{mismatch}; PyPTO refuses that"] = None
        is_input = trace.call.role_of(trace.call.memory_of(number)) == "input"
        storage = Storage(name, shape, dtype, starts_written=is_input, is_shared=True)
        storage.refuses_vector_ops = layout is TileOpFormat.TILEOP_NZ
        if storage.refuses_vector_ops and not can_be_nz(shape, dtype):
            raise WrongCall(
                f"{what} is annotated TILEOP_NZ, which takes rows of whole 32 B blocks, in "
                f"multiples of 16, and no DT_FP32; it is {spelled(dtype)} {list(shape)}"
            )
        is_tagged = number in trace.call.nz_tensors and can_be_nz(shape, dtype)
        storage.is_nz = is_input and (storage.refuses_vector_ops or is_tagged)
        trace.arguments[storage] = "input" if is_input else "output"
        tensor = Tensor._of(Value.of(storage), names_storage=True)
        tensor.name, tensor.format, tensor._declared_shape = name, layout, declared.shape
        tensor._dynamic_axes = [*signatures.dynamic_axes(declared), *at.dynamic_axes]
        return tensor

    def _assigns(self, name: str) -> bool:
        steps = dis.get_instructions(self.function)
        return any(step.opname.startswith("STORE_") and step.argval == name for step in steps)

    def _lost_outputs(self, trace: Trace) -> list[str]:
        """Warn of outputs that are never written: `out = x` is easily typed for `out[:] = x`."""
        used = {box.base for op in trace.ops for box in (*op.values, op.target) if box}
        found = [
            f"{self._place}: {argument.name} is never written: `{argument.name} = ...` only "
            f"gives the name another value, so write `{argument.name}[:] = ...`"
            for argument in trace.arguments
            if argument not in used and not trace.read_data and self._assigns(argument.name)
        ]
        if found or any(argument.last_write >= 0 for argument in trace.arguments) or not trace.ops:
            return found
        return [f"{self._place}: the kernel writes none of its tensors"]
