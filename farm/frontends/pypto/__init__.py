"""PyPTO's tensor level: what `import pypto` gives under the farm. See docs/pypto.md.

A kernel is traced with its real sizes: each of its `operations/` adds steps to a `graph`. `tasks/`
then fuses and orders those steps, and lowers them onto a Program.
"""

# ruff: noqa: F401
from typing import Any

from farm.frontends import session
from farm.frontends.pypto import (
    compiling,
    configuration,
    control,
    enums,
    scalars,
    signatures,
    tracing,
)
from farm.frontends.pypto.absent import Module, absent_name
from farm.frontends.pypto.control import (
    cond,
    get_cube_tile_shapes,
    get_vec_tile_shapes,
    is_loop_begin,
    is_loop_end,
    loop,
    loop_unroll,
    options,
    set_cube_tile_shapes,
    set_vec_tile_shapes,
)
from farm.frontends.pypto.operations import arithmetic, indexing, methods, products
from farm.frontends.pypto.passing import from_torch
from farm.frontends.pypto.refusals.guards import guarded
from farm.frontends.pypto.scalars import SymbolicScalar, ceildiv
from farm.frontends.pypto.tensors import Element, Tensor, bytes_of
from farm.ops.outcome import WrongCall


def __getattr__(name: str) -> Any:
    if name == "error":
        signatures.expect_errors()
        return Module("pypto.error", FeError=WrongCall)
    raise absent_name("pypto", name)


jit = compiling.short_jit
tensor, element, symbolic_scalar = Tensor, Element, SymbolicScalar
SymInt = int | SymbolicScalar
# These are modules too, as in `from pypto.tensor import Tensor`.
for _class in (tensor, element, symbolic_scalar):
    setattr(_class, _class.__name__, _class)
Tensor.TensorAnnotation, SymbolicScalar.SymInt = Tensor, SymInt  # type: ignore[attr-defined]

methods.attach()
# Some take the names of Python's built-ins, so they have others where they are defined.
_OPERATIONS = {name: guarded(name, function) for name, function in methods.OPERATIONS.items()}
_OPERATIONS |= {"min": scalars.scalar_min, "max": scalars.scalar_max}
globals().update(_OPERATIONS | enums.BY_NAME | configuration.FUNCTIONS)


def op_wrapper(function: Any) -> Any:
    return function


class _Platform(Module):
    @property
    def npuarch(self) -> str:
        trace = tracing.Trace.active()
        return f"DAV_{(trace.call.profile if trace else session.reported_profile()).architecture}"


def _module(name: str, borrowed: str = "", /, **members: Any) -> Module:
    """`borrowed` names the members that the package itself has too."""
    return Module(
        f"pypto.{name}", **{each: globals()[each] for each in borrowed.split()}, **members
    )


_OP_MODULES = "comparison creation indexing joining math matmul mutating other reduction verify"
_DECORATORS = {"jit": compiling.jit, "function": signatures.checked_helper}
_WITH_SCALAR = {"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Max": "maximum"}

platform = _Platform("pypto.platform")
op = _module(
    "op",
    "pass_verify_print pass_verify_save",
    **{name: _module(f"op.{name}", **_OPERATIONS) for name in _OP_MODULES.split()} | _OPERATIONS,
)
op.matmul.matmul = op.matmul  # type: ignore[attr-defined]  # a module and its function share the name
operation = _module("operation", "op_wrapper", **_OPERATIONS)
operator = _module("operator", "sin cos sigmoid softmax rms_norm")
enum = _module("enum", **enums.BY_NAME)
config = _module("config", "options CompStage", **configuration.FUNCTIONS)
pass_config = _module("pass_config", "PassConfigKey", **configuration.FUNCTIONS)
converter = _module("converter", "from_torch")
_utils = _module("_utils", "ceildiv bytes_of")
_element = _module("_element", "Element")
_op_wrapper = _module("_op_wrapper", "op_wrapper")
frontend = _module(
    "frontend",
    "SymbolicScalar",
    **_DECORATORS,
    dynamic=scalars.dynamic,
    parser=_module("frontend.parser", **_DECORATORS),
)
runtime = _module(
    "runtime",
    "jit RunMode set_verify_golden_data",
    **dict.fromkeys(("_device_init", "_device_fini", "_device_synchronize"), lambda: None),
)
experimental = _module(
    "experimental",
    "set_operation_options get_operation_options",
    set_operation_config=configuration.FUNCTIONS["set_operation_options"],
    gather_in_ub=guarded("gather_in_ub", indexing.gather_in_ub),
    gather_in_l1=indexing.gather_in_l1,
    transposed_batchmatmul=guarded("transposed_batchmatmul", products.transposed_batchmatmul),
)
pypto_impl = _module(
    "pypto_impl",
    "Element",
    **enums.BY_NAME,
    **{f"Scalar{kind}S": arithmetic.with_scalar(name) for kind, name in _WITH_SCALAR.items()},
    GetCompilerMonitorTotalElapsed=lambda: 0.0,
)
