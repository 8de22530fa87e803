"""Descriptions of device memory as strided tensors, and scalars."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import prod
from numbers import Real
from weakref import WeakSet

import numpy as np

from farm.frontends.aclnn.codes import ACL_SUCCESS, gives_status, gives_value, require
from farm.frontends.aclnn.codes import ACLNN_ERR_PARAM_INVALID as INVALID
from farm.frontends.aclnn.codes import ACLNN_ERR_PARAM_NULLPTR as NULL
from farm.frontends.aclnn.runtime import is_count, memory


class aclDataType(IntEnum):
    ACL_FLOAT = 0
    ACL_FLOAT16 = 1
    ACL_INT8 = 2
    ACL_INT32 = 3
    ACL_UINT8 = 4
    ACL_INT16 = 6
    ACL_INT64 = 9
    ACL_DOUBLE = 11
    ACL_BOOL = 12
    ACL_COMPLEX64 = 16
    ACL_COMPLEX128 = 17
    ACL_BF16 = 27


class aclFormat(IntEnum):
    ACL_FORMAT_NCHW = 0
    ACL_FORMAT_NHWC = 1
    ACL_FORMAT_ND = 2
    ACL_FORMAT_FRACTAL_NZ = 29


_RENAMED = {"ACL_FLOAT": "float32", "ACL_DOUBLE": "float64", "ACL_BF16": "bfloat16"}


@dataclass(frozen=True, eq=False)
class aclTensor:
    """Strides and the offset count elements."""

    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...]
    offset: int
    format: aclFormat
    storage_elements: int
    address: int


@dataclass(frozen=True, eq=False)
class aclScalar:
    value: float


_alive: WeakSet[aclTensor | aclScalar] = WeakSet()


@gives_value
def aclCreateTensor(
    viewDims: Sequence[int],
    viewDimsNum: int,
    dataType: aclDataType,
    stride: Sequence[int] | None,
    offset: int,
    format: aclFormat,
    storageDims: Sequence[int],
    storageDimsNum: int,
    tensorData: int,
) -> aclTensor:
    """Gives None if the description makes no sense. Without strides, the tensor is contiguous."""
    shape = _sizes("viewDims", viewDims, viewDimsNum)
    dense = tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
    strides = dense if stride is None else _sizes("stride", stride, viewDimsNum)
    storage = prod(_sizes("storageDims", storageDims, storageDimsNum))
    require(is_count(offset), INVALID, f"offset {offset!r} is not a number of elements")
    require(dataType in list(aclDataType), INVALID, f"{dataType!r} is not an aclDataType")
    require(format in list(aclFormat), INVALID, f"{format!r} is not an aclFormat")
    name = aclDataType(dataType).name
    dtype = _RENAMED.get(name, name.removeprefix("ACL_").lower())
    tensor = aclTensor(shape, dtype, strides, int(offset), aclFormat(format), storage, tensorData)
    _alive.add(tensor)
    return tensor


def _sizes(what: str, given: Sequence[int] | None, count: int) -> tuple[int, ...]:
    sizes = () if given is None else tuple(given)
    valid = len(sizes) == count and all(map(is_count, sizes))
    require(valid, INVALID, f"{what} must be {count} numbers, none negative, not {given}")
    return tuple(map(int, sizes))


@gives_value
def aclCreateScalar(value: float, dataType: aclDataType) -> aclScalar:
    require(isinstance(value, Real), INVALID, f"{value!r} is not a real number")
    require(dataType in list(aclDataType), INVALID, f"{dataType!r} is not an aclDataType")
    scalar = aclScalar(float(value))
    _alive.add(scalar)
    return scalar


@gives_status
def aclDestroyTensor(tensor: aclTensor) -> int:
    """The tensor's memory stays allocated."""
    check_alive(aclTensor, tensor=tensor)
    _alive.remove(tensor)
    return ACL_SUCCESS


@gives_status
def aclDestroyScalar(scalar: aclScalar) -> int:
    check_alive(aclScalar, scalar=scalar)
    _alive.remove(scalar)
    return ACL_SUCCESS


def check_alive(kind: type, /, **handles: object) -> None:
    for name, handle in handles.items():
        require(handle is not None, NULL, f"{name} is null")
    for name, handle in handles.items():
        require(isinstance(handle, kind), INVALID, f"{name} is not an {kind.__name__}")
        require(handle in _alive, INVALID, f"{name} was destroyed")


def storage_dtype(tensor: aclTensor) -> np.dtype:
    return np.dtype("uint16" if tensor.dtype == "bfloat16" else tensor.dtype)


def size_bytes(tensor: aclTensor) -> int:
    return prod(tensor.shape) * storage_dtype(tensor).itemsize


def is_contiguous(tensor: aclTensor) -> bool:
    axes = enumerate(zip(tensor.shape, tensor.strides, strict=True))
    return all(size < 2 or step == prod(tensor.shape[at + 1 :]) for at, (size, step) in axes)


def check_memory(name: str, tensor: aclTensor, code: int) -> int:
    """Gives the bytes from the tensor's address to its last element. All must be allocated."""
    if not size_bytes(tensor):
        return 0
    require(tensor.address, NULL, f"the address of {name} is null")
    steps = zip(tensor.shape, tensor.strides, strict=True)
    reach = tensor.offset + 1 + sum((size - 1) * stride for size, stride in steps)
    message = f"{name} reaches {reach} elements into a storage of {tensor.storage_elements}"
    require(reach <= tensor.storage_elements, code, message)
    reach_bytes = reach * storage_dtype(tensor).itemsize
    memory.check(name, tensor.address, reach_bytes, code)
    return reach_bytes


def elements(name: str, tensor: aclTensor, code: int) -> np.ndarray:
    """A view of device memory."""
    dtype = storage_dtype(tensor)
    if not (reach_bytes := check_memory(name, tensor, code)):
        return np.empty(tensor.shape, dtype)
    content = memory.bytes_at(name, tensor.address, reach_bytes, code)
    strides = [stride * dtype.itemsize for stride in tensor.strides]
    return np.ndarray(tensor.shape, dtype, content, tensor.offset * dtype.itemsize, strides)
