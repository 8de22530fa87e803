"""Which of our ops each of the vendor's kernels computes, and how to read its launch."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from farm.base.errors import InputError, unknown_word
from farm.board.profiler import products, vector_ops
from farm.board.profiler.attention import attention
from farm.board.profiler.launch import Launch
from farm.board.times.cases import Inexpressible, vendor_case
from farm.device_sim.dtypes import dtype_name
from farm.jobs.values import whole_number
from farm.ops import OPS
from farm.ops.base import Op
from farm.ops.case import Case

Reader = Callable[[Op, Launch], Case]

# By our op: its reader, and the vendor's types for it, less any suffix for a version.
_OPS: dict[str, tuple[Reader, str]] = {
    "add": (vector_ops.binary, "Add Adds"),
    "sub": (vector_ops.binary, "Sub"),
    "mul": (vector_ops.binary, "Mul Muls"),
    "div": (vector_ops.binary, "Div RealDiv"),
    "maximum": (vector_ops.binary, "Maximum"),
    "relu": (vector_ops.flat, "Relu"),
    "exp": (vector_ops.flat, "Exp"),
    "gelu": (vector_ops.flat, "Gelu FastGelu"),
    "sigmoid": (vector_ops.flat, "Sigmoid"),
    "silu": (vector_ops.flat, "Silu Swish"),
    "cast": (vector_ops.flat, "Cast TensorMove"),  # the latter is a cast to the same dtype
    "softmax": (vector_ops.along_rows, "Softmax"),
    "swiglu": (vector_ops.along_rows, "SwiGlu"),
    "dynamic_quant": (vector_ops.along_rows, "DynamicQuant"),
    "swiglu_quant": (vector_ops.along_rows, "SwiGluQuant DequantSwigluQuant"),
    "rms_norm": (vector_ops.norm, "RmsNorm GemmaRmsNorm"),
    "layer_norm": (vector_ops.norm, "LayerNorm"),
    "add_rms_norm": (vector_ops.norm, "AddRmsNorm InplaceAddRmsNorm AddRmsNormCast AddRmsNormBias"),
    "add_rms_norm_quant": (vector_ops.norm, "AddRmsNormQuant AddRmsNormDynamicQuant"),
    "reduce_sum": (vector_ops.reduction, "ReduceSum ReduceSumD ReduceMean ReduceMeanD"),
    "reduce_max": (vector_ops.reduction, "ReduceMax ReduceMaxD"),
    "transpose": (vector_ops.transpose, "Transpose TransposeD"),
    "rope": (vector_ops.rope, "RotaryPositionEmbedding RotaryMul ApplyRotaryPosEmb InterleaveRope"),
    "matmul": (products.matmul, "MatMul BatchMatMul"),
    "quant_matmul": (products.quantised, "QuantBatchMatmul QuantMatmul WeightQuantBatchMatmul"),
    "grouped_matmul": (products.grouped, "GroupedMatmul"),
    "attention": (
        attention,
        "FlashAttentionScore FusedInferAttentionScore PromptFlashAttention IncreFlashAttention "
        "PagedAttentionMaskNdKernel",  # it is skipped, but with the true reason
    ),
}
OP_TYPES = {name.lower(): op for op, (_, names) in _OPS.items() for name in names.split()}

# What toolchains add to a kernel's name: its kinds of core, a tiling's number, or a hash.
_ADDED_SUFFIXES = r"(_(kernel|mix|aic|aiv|high_performance|high_precision|\d{1,15}|[0-9a-f]{16,}))*"


def op_of_type(op_type: str) -> str | None:
    return OP_TYPES.get(re.sub(r"v\d+$", "", op_type.lower()))


def case_of(op: str, launch: Launch) -> Case:
    if op not in _OPS:
        raise Inexpressible(f"the shape of a {op} cannot be read from a profile; give it in --op")
    return _OPS[op][0](OPS[op], launch)


@dataclass(frozen=True, eq=False)
class OwnKernel:
    """What `--op` says of a user's kernel."""

    name: str
    op: str
    case: Case | None  # for a file that records no shapes

    def is_named(self, *names: str) -> bool:
        pattern = re.escape(self.name) + _ADDED_SUFFIXES
        return any(re.fullmatch(pattern, name, re.IGNORECASE) for name in names)


def own_kernels(given: str | Iterable[str] | Mapping[str, str] | None) -> list[OwnKernel]:
    """From texts such as `my_gemm=matmul` or `my_gemm=matmul:512x1024x512:float16`."""
    if isinstance(given, Mapping):
        given = [f"{name}={op}" for name, op in given.items()]
    kernels = []
    for text in [given] if isinstance(given, str) else given or ():
        try:
            kernels.append(_own_kernel(text))
        except (InputError, Inexpressible) as error:
            raise InputError(f"--op {text}: {error}") from None
    return sorted(kernels, key=lambda kernel: -len(kernel.name))  # the closest match comes first


def _own_kernel(text: str) -> OwnKernel:
    name, _, meaning = (part.strip() for part in text.rpartition("="))
    op, *problem = (part.strip() for part in meaning.lower().split(":"))
    if not name or len(problem) not in (0, 2):
        raise InputError("write NAME=OP, or with a shape and a dtype NAME=OP:512x1024x512:float16")
    if op not in OPS:
        raise InputError(unknown_word("op", op, OPS))
    if not problem:
        return OwnKernel(name, op, None)
    shape = [whole_number(size) for size in re.split("[x×,]", problem[0])]
    return OwnKernel(name, op, vendor_case(OPS[op], shape, dtype_name(problem[1])))
