"""The two-phase aclnn interface, on the simulator. docs/ops.md describes it.

Names and arguments are those of the C interface. What C writes through a pointer is returned,
ahead of the status.
"""

from farm.frontends.aclnn.codes import (
    ACL_ERROR_INVALID_PARAM,
    ACL_ERROR_REPEAT_FINALIZE,
    ACL_ERROR_REPEAT_INITIALIZE,
    ACL_ERROR_RT_AICORE_EXCEPTION,
    ACL_ERROR_RT_AICPU_EXCEPTION,
    ACL_ERROR_RT_CONTEXT_NULL,
    ACL_ERROR_RT_INVALID_DEVICEID,
    ACL_ERROR_RT_MEMORY_ALLOCATION,
    ACL_ERROR_UNINITIALIZE,
    ACL_SUCCESS,
    ACLNN_ERR_INNER_TILING_ERROR,
    ACLNN_ERR_PARAM_INVALID,
    ACLNN_ERR_PARAM_NULLPTR,
    ACLNN_ERR_RUNTIME_ERROR,
    aclGetRecentErrMsg,
)
from farm.frontends.aclnn.executor import aclOpExecutor
from farm.frontends.aclnn.operators import (
    aclnnAdd,
    aclnnAddGetWorkspaceSize,
    aclnnMatmul,
    aclnnMatmulGetWorkspaceSize,
    aclnnQr,
    aclnnQrGetWorkspaceSize,
    aclnnSoftmax,
    aclnnSoftmaxGetWorkspaceSize,
)
from farm.frontends.aclnn.runtime import (
    aclFinalize,
    aclInit,
    aclrtCreateStream,
    aclrtDestroyStream,
    aclrtFree,
    aclrtMalloc,
    aclrtMemcpy,
    aclrtMemcpyAsync,
    aclrtMemcpyKind,
    aclrtMemMallocPolicy,
    aclrtResetDevice,
    aclrtSetDevice,
    aclrtStream,
    aclrtSynchronizeStream,
)
from farm.frontends.aclnn.tensors import (
    aclCreateScalar,
    aclCreateTensor,
    aclDataType,
    aclDestroyScalar,
    aclDestroyTensor,
    aclFormat,
    aclScalar,
    aclTensor,
)

# As in C, an enumeration's members are also plain names.
ACL_MEM_MALLOC_HUGE_FIRST = aclrtMemMallocPolicy.ACL_MEM_MALLOC_HUGE_FIRST
ACL_MEM_MALLOC_HUGE_ONLY = aclrtMemMallocPolicy.ACL_MEM_MALLOC_HUGE_ONLY
ACL_MEM_MALLOC_NORMAL_ONLY = aclrtMemMallocPolicy.ACL_MEM_MALLOC_NORMAL_ONLY
ACL_MEMCPY_HOST_TO_HOST = aclrtMemcpyKind.ACL_MEMCPY_HOST_TO_HOST
ACL_MEMCPY_HOST_TO_DEVICE = aclrtMemcpyKind.ACL_MEMCPY_HOST_TO_DEVICE
ACL_MEMCPY_DEVICE_TO_HOST = aclrtMemcpyKind.ACL_MEMCPY_DEVICE_TO_HOST
ACL_MEMCPY_DEVICE_TO_DEVICE = aclrtMemcpyKind.ACL_MEMCPY_DEVICE_TO_DEVICE
ACL_MEMCPY_DEFAULT = aclrtMemcpyKind.ACL_MEMCPY_DEFAULT
ACL_FLOAT = aclDataType.ACL_FLOAT
ACL_FLOAT16 = aclDataType.ACL_FLOAT16
ACL_INT8 = aclDataType.ACL_INT8
ACL_INT32 = aclDataType.ACL_INT32
ACL_UINT8 = aclDataType.ACL_UINT8
ACL_INT16 = aclDataType.ACL_INT16
ACL_INT64 = aclDataType.ACL_INT64
ACL_DOUBLE = aclDataType.ACL_DOUBLE
ACL_BOOL = aclDataType.ACL_BOOL
ACL_COMPLEX64 = aclDataType.ACL_COMPLEX64
ACL_COMPLEX128 = aclDataType.ACL_COMPLEX128
ACL_BF16 = aclDataType.ACL_BF16
ACL_FORMAT_NCHW = aclFormat.ACL_FORMAT_NCHW
ACL_FORMAT_NHWC = aclFormat.ACL_FORMAT_NHWC
ACL_FORMAT_ND = aclFormat.ACL_FORMAT_ND
ACL_FORMAT_FRACTAL_NZ = aclFormat.ACL_FORMAT_FRACTAL_NZ

__all__ = [
    "ACLNN_ERR_INNER_TILING_ERROR",
    "ACLNN_ERR_PARAM_INVALID",
    "ACLNN_ERR_PARAM_NULLPTR",
    "ACLNN_ERR_RUNTIME_ERROR",
    "ACL_BF16",
    "ACL_BOOL",
    "ACL_COMPLEX64",
    "ACL_COMPLEX128",
    "ACL_DOUBLE",
    "ACL_ERROR_INVALID_PARAM",
    "ACL_ERROR_REPEAT_FINALIZE",
    "ACL_ERROR_REPEAT_INITIALIZE",
    "ACL_ERROR_RT_AICORE_EXCEPTION",
    "ACL_ERROR_RT_AICPU_EXCEPTION",
    "ACL_ERROR_RT_CONTEXT_NULL",
    "ACL_ERROR_RT_INVALID_DEVICEID",
    "ACL_ERROR_RT_MEMORY_ALLOCATION",
    "ACL_ERROR_UNINITIALIZE",
    "ACL_FLOAT",
    "ACL_FLOAT16",
    "ACL_FORMAT_FRACTAL_NZ",
    "ACL_FORMAT_NCHW",
    "ACL_FORMAT_ND",
    "ACL_FORMAT_NHWC",
    "ACL_INT8",
    "ACL_INT16",
    "ACL_INT32",
    "ACL_INT64",
    "ACL_MEMCPY_DEFAULT",
    "ACL_MEMCPY_DEVICE_TO_DEVICE",
    "ACL_MEMCPY_DEVICE_TO_HOST",
    "ACL_MEMCPY_HOST_TO_DEVICE",
    "ACL_MEMCPY_HOST_TO_HOST",
    "ACL_MEM_MALLOC_HUGE_FIRST",
    "ACL_MEM_MALLOC_HUGE_ONLY",
    "ACL_MEM_MALLOC_NORMAL_ONLY",
    "ACL_SUCCESS",
    "ACL_UINT8",
    "aclCreateScalar",
    "aclCreateTensor",
    "aclDataType",
    "aclDestroyScalar",
    "aclDestroyTensor",
    "aclFinalize",
    "aclFormat",
    "aclGetRecentErrMsg",
    "aclInit",
    "aclOpExecutor",
    "aclScalar",
    "aclTensor",
    "aclnnAdd",
    "aclnnAddGetWorkspaceSize",
    "aclnnMatmul",
    "aclnnMatmulGetWorkspaceSize",
    "aclnnQr",
    "aclnnQrGetWorkspaceSize",
    "aclnnSoftmax",
    "aclnnSoftmaxGetWorkspaceSize",
    "aclrtCreateStream",
    "aclrtDestroyStream",
    "aclrtFree",
    "aclrtMalloc",
    "aclrtMemMallocPolicy",
    "aclrtMemcpy",
    "aclrtMemcpyAsync",
    "aclrtMemcpyKind",
    "aclrtResetDevice",
    "aclrtSetDevice",
    "aclrtStream",
    "aclrtSynchronizeStream",
]
