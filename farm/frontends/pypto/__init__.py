"""PyPTO's tensor level: what `import pypto` gives under the farm. See docs/pypto.md.

A kernel is traced with its real sizes: each of its `operations/` adds steps to a `graph`. `tasks/`
then fuses and orders those steps, and lowers them onto a Program.
"""

# ruff: noqa: F401
from typing import Any

from farm.frontends import session
from farm.frontends.pypto import control, enums, signatures, tracing
from farm.frontends.pypto.compiling import jit
from farm.frontends.pypto.control import (
    SymbolicScalar,
    ceildiv,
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
from farm.frontends.pypto.enums import (
    CachePolicy,
    CastMode,
    CompStage,
    DataType,
    PrecisionType,
    ReLuType,
    RunMode,
    SaturationMode,
    TileOpFormat,
)
from farm.frontends.pypto.operations import arithmetic, indexing, methods, products
from farm.frontends.pypto.operations.casting import cast
from farm.frontends.pypto.operations.indexing import gather, scatter, scatter_, scatter_update
from farm.frontends.pypto.operations.products import matmul
from farm.frontends.pypto.operations.ranking import topk
from farm.frontends.pypto.operations.shaping import (
    arange,
    assemble,
    atomic_add,
    clone,
    concat,
    expand_clone,
    fillpad,
    full,
    ones,
    reshape,
    transpose,
    unsqueeze,
    view,
    zeros,
)
from farm.frontends.pypto.tensors import Element, Tensor
from farm.frontends.tracing.unknown_names import Namespace, unknown_name
from farm.ops.outcome import WrongCall


def __getattr__(name: str) -> Any:
    if name in DataType.__members__:
        return DataType[name]
    if name == "error":
        signatures.expect_errors()
        return Namespace("pypto.error", FeError=WrongCall)
    raise unknown_name("pypto", name)


tensor, element, symbolic_scalar = Tensor, Element, SymbolicScalar
# These are modules too, as in `from pypto.tensor import Tensor`.
for _class in (tensor, element, symbolic_scalar):
    setattr(_class, _class.__name__, _class)
DYNAMIC = DYN = enums.Dimension.DYNAMIC
STATIC = enums.Dimension.STATIC

globals().update(arithmetic.OPERATIONS)
# These take the names of Python's built-ins, so they have others where they are defined.
min, max = control.scalar_min, control.scalar_max

set_pass_options = control.set_pass_options
set_host_options = control.hint("host_options")
set_codegen_options = control.hint("codegen_options")
set_runtime_options = control.hint("runtime_options")
set_verify_options = control.hint("verify_options")
set_debug_options = control.hint("debug_options")
set_semantic_label = control.hint("set_semantic_label")
set_matrix_size = control.hint("set_matrix_size")

set_verify_golden_data = control.hint("set_verify_golden_data")


class _Platform(Namespace):
    @property
    def npuarch(self) -> str:
        trace = tracing.Trace.active()
        return f"DAV_{(trace.call.profile if trace else session.reported_profile()).architecture}"


platform = _Platform("pypto.platform")
frontend = Namespace("pypto.frontend", jit=jit, function=signatures.checked_helper)
runtime = Namespace("pypto.runtime", _device_synchronize=lambda: None)
experimental = Namespace(
    "pypto.experimental",
    set_operation_options=control.hint("operation_options"),
    gather_in_ub=indexing.gather_in_ub,
    gather_in_l1=indexing.gather_in_l1,
    transposed_batchmatmul=products.transposed_batchmatmul,
)
pypto_impl = Namespace(
    "pypto.pypto_impl",
    DataType=DataType,
    Element=Element,
    ScalarDivS=arithmetic.scalar_divide,
    GetCompilerMonitorTotalElapsed=lambda: 0.0,
)

methods.attach(globals())
operation = Namespace("pypto.operation", op_wrapper=lambda f: f, **methods.functions(globals()))
