"""`@triton.jit`: parses and plans once for each specialisation, and lowers once for each call."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Collection, Hashable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

from farm import blocks
from farm.device_sim import Profile, RuleViolation
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends import launching, session
from farm.frontends.kernel import Call, Compiled, JitKernel
from farm.frontends.languages import TRITON
from farm.frontends.tracing.faults import place
from farm.frontends.tracing.tracebacks import with_users_frames
from farm.frontends.tracing.unknown_names import unknown_name
from farm.frontends.triton.anatomy import anatomy_of
from farm.frontends.triton.arguments import Arguments, MockTensor, WrongArgument, dtype_name
from farm.frontends.triton.errors import LaunchError, MLIRCompilationError
from farm.frontends.triton.options import Options, options_of, stored_setting
from farm.frontends.triton.parsing import JitFunction, Parsed, parse

_GRID_AXES = 3
# What the config that an autotuner is launching sets.
tuned_names: ContextVar[tuple[str, ...]] = ContextVar("tuned_names", default=())


class KernelInterface:
    """Whatever is launched as `kernel[grid](...)`: a jit function, or a decorator around one."""

    language = TRITON
    run: Callable[..., Any]

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return partial(with_users_frames(self.run), grid=grid, warmup=False)

    def __class_getitem__(cls, item: Any) -> type:
        return cls

    @with_users_frames
    def warmup(self, /, *args: Any, grid: Any, **keywords: Any) -> Any:
        """Compile, and launch nothing. A dtype may stand in for a tensor."""
        return self.run(*map(MockTensor.wrap_dtype, args), grid=grid, warmup=True, **keywords)


@dataclass(frozen=True, eq=False)
class Specialisation:
    """The kernel for one set of constants and dtypes."""

    parsed: Parsed
    plan: blocks.Plan

    @cached_property
    def reaches_any_memory(self) -> bool:
        return self.plan.reaches_any_memory

    @cached_property
    def needs_addresses(self) -> bool:
        ops = self.parsed.region.walk()
        return self.reaches_any_memory or any(op.kind == "address" for op in ops)


@dataclass(frozen=True, kw_only=True)
class TritonCall(Call):
    given: Arguments
    options: Options
    grid: tuple[int, int, int]
    specialisation: Specialisation


class JITFunction(KernelInterface, JitFunction, JitKernel):
    remembered_calls = 64

    def __init__(
        self,
        fn: Callable[..., Any],
        version: Any = None,
        do_not_specialize: Collection[int | str] | None = None,
        do_not_specialize_on_alignment: Collection[int | str] | None = None,
        debug: bool | None = None,
        noinline: bool | None = None,
        repr: Callable[..., str] | None = None,
        launch_metadata: Callable[..., Any] | None = None,
        bishengir_option: Mapping[str, Any] | None = None,
    ) -> None:
        JitFunction.__init__(self, fn)
        JitKernel.__init__(self, fn)
        del vars(self)["__wrapped__"]  # by which pytest would take a kernel `test_x` for a test
        self.debug, self.do_not_specialize = debug, do_not_specialize or []
        self.params = [
            SimpleNamespace(
                num=number,
                name=name,
                default=parameter.default,
                has_default=parameter.default is not parameter.empty,
                is_constexpr=name in self.constexpr_names,
                do_not_specialize=not {number, name}.isdisjoint(self.do_not_specialize),
                annotated_dtype=_annotated_dtype(parameter.annotation),
            )
            for number, (name, parameter) in enumerate(self.signature.parameters.items())
        ]
        self.constexprs = [parameter.num for parameter in self.params if parameter.is_constexpr]
        self.pre_run_hooks: list[Callable[..., Any]] = []
        self._own_options = {"debug": debug} | dict(bishengir_option or {})
        self._specialisations: dict[Hashable, Specialisation] = {}

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        raise RuntimeError(
            f"{place()}: only another kernel can call a jit function; launch it as "
            f"{self.fn.__name__}[grid](...)"
        )

    def __repr__(self) -> str:
        return f"JITFunction({self.fn.__module__}:{self.fn.__name__})"

    def add_pre_run_hook(self, hook: Callable[..., Any]) -> None:
        self.pre_run_hooks.append(hook)

    @with_users_frames
    def run(self, /, *args: Any, grid: Any, warmup: bool = False, **keywords: Any) -> Any:
        for hook in self.pre_run_hooks:
            hook(*args, **keywords)
        profile = session.chosen_profile()
        others = {n: keywords.pop(n) for n in list(keywords) if n not in self.signature.parameters}
        values = self._bound(args, keywords, others)
        options = options_of(self._own_options | others, self.arg_names, profile)
        if launching.passes_over(self):
            return CompiledKernel(self, values, others)
        given = self._arguments(values)
        tensors = given.storages.tensors
        chosen = {name: given.forms[name] for name in self.constexpr_names} | others
        settings = {
            name: stored_setting(value) for name, value in chosen.items() if name != "stream"
        }
        try:
            specialisation = self._specialised(given, options, profile)
        except Exception as error:
            if not warmup:
                launching.note_failure(
                    self, Call(profile=profile, tensors=tensors, settings=settings), error
                )
            raise
        if not warmup and all(
            sizes := _sizes_of(grid(others | values) if callable(grid) else grid)
        ):
            if specialisation.reaches_any_memory:
                given.storages.add_pointed_into(given.parameters.values())
            call = TritonCall(
                profile=profile,
                tensors=tensors,
                params={"hazards": session.hazards},
                spans=given.storages.spans(),
                settings=settings | {"grid": "x".join(map(str, sizes))},
                tuned=tuned_names.get(),
                given=given,
                options=options,
                grid=sizes,
                specialisation=specialisation,
            )
            launching.launch_call(self, call)
        return CompiledKernel(self, values, others)

    def _bound(
        self, args: tuple[Any, ...], keywords: dict[str, Any], others: dict[str, Any]
    ) -> dict[str, Any]:
        try:
            bound = self.signature.bind(*args, **keywords)
        except TypeError as error:
            # A misspelt keyword is the likelier cause of a missing argument.
            options_of(others, self.arg_names, session.chosen_profile())
            raise WrongArgument(f"{place()}: {self.fn.__name__}: {error}") from None
        bound.apply_defaults()
        return bound.arguments

    def _arguments(self, values: Mapping[str, Any]) -> Arguments:
        given = Arguments()
        for parameter, (name, value) in zip(self.params, values.items(), strict=True):
            if parameter.is_constexpr:
                given.add_constant(name, value)
            else:
                given.add(name, value, not parameter.do_not_specialize, parameter.annotated_dtype)
        return given

    def _specialised(self, given: Arguments, options: Options, profile: Profile) -> Specialisation:
        key = (*given.signature, options.multibuffer, options.checks_asserts, profile.digest)
        known = self._specialisations.get(key)
        if known and known.parsed.is_current():
            return known
        parsed = parse(
            self, given.forms, is_950=profile.is_950, checks_asserts=options.checks_asserts
        )
        try:
            plan = blocks.plan(parsed.region, profile, options.multibuffer)
        except RuleViolation as error:
            raise MLIRCompilationError(error.rule, str(error)) from None
        self._specialisations[key] = Specialisation(parsed, plan)
        return self._specialisations[key]

    def names_tensor(self, parameter: inspect.Parameter) -> bool:
        return False  # only an argument says that it is a pointer

    def compile(self, call: Call) -> Compiled:
        assert isinstance(call, TritonCall)
        storages, specialisation = call.given.storages, call.specialisation
        addresses = storages.addresses if specialisation.needs_addresses else ()
        numbers = repr(call.given.parameters)  # this tells -0.0 from 0.0, and NaN equals itself
        key = (specialisation, call.options, call.grid, numbers, storages.layout, addresses)
        return self._recalled_by(key, partial(_lowered, call))


def _lowered(call: TritonCall) -> Compiled:
    storages, plan = call.given.storages, call.specialisation.plan
    memories = storages.memories()
    launch = blocks.Launch(
        grid=call.grid,
        parameters=call.given.parameters,
        memories=list(map(storages.declaration, memories)),
        addresses=storages.addresses,
        loops_over_blocks=call.options.loops_over_blocks,
    )
    try:
        program = blocks.lower(plan, call.profile, launch)
    except RuleViolation as error:
        raise LaunchError(error.rule, f"{place()}: {error}") from None
    return Compiled(
        program=program,
        memories=memories,
        ignored_options=call.options.ignored,
        anatomy=anatomy_of(plan, call.options.multibuffer),
        may_order_stores=any(op.kind == "atomic" and op.results for op in plan.ops),
    )


def _annotated_dtype(annotation: object) -> str | None:
    """A number's dtype, if the parameter is written like `n: tl.int64`."""
    return name if (name := dtype_name(annotation)) in ELEMENT_TYPES else None


def _sizes_of(grid: Any) -> tuple[int, int, int]:
    try:
        sizes = list(map(operator.index, grid))
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= _GRID_AXES or min(sizes) < 0:
        raise WrongArgument(
            f"{place()}: a grid is a tuple of 1 to {_GRID_AXES} integers, none negative, such as "
            f"(blocks,), or a function that returns one; it is not {grid!r}"
        )
    x, y, z, *_ = *sizes, 1, 1
    return x, y, z


class CompiledKernel:
    """What a launch or a warm-up returns. It can be launched again, with the same constants."""

    n_regs = n_spills = 0  # a core has no registers that limit how many blocks it holds

    def __init__(
        self, kernel: JITFunction, values: Mapping[str, Any], options: Mapping[str, Any]
    ) -> None:
        self._kernel, self._options = kernel, options
        self.constants = {name: values[name] for name in kernel.constexpr_names}
        self.name = kernel.fn.__name__

    @property
    def metadata(self) -> SimpleNamespace:
        # The vendor gives 1 for shared memory, here and in the driver, as a core has none.
        return SimpleNamespace(**{"name": self.name, "shared": 1, **self._options})

    def _init_handles(self) -> None:
        """There is no binary to load."""

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        def launch(*args: Any, stream: Any = None) -> None:
            """Before release 3.3, Triton leaves the constants out of these arguments."""
            names = self._kernel.arg_names
            if len(args) < len(names):
                names = [name for name in names if name not in self.constants]
            values = dict(zip(names, args, strict=False)) | self.constants
            self._kernel.run(grid=grid, **values, **self._options)

        return launch

    def __getattr__(self, name: str) -> Any:
        raise unknown_name("CompiledKernel", name)


def jit(fn: Callable[..., Any] | None = None, **options: Any) -> Any:
    return partial(JITFunction, **options) if fn is None else JITFunction(fn, **options)
