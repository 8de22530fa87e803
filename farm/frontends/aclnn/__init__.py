"""The two-phase aclnn interface, on the simulator. docs/ops.md describes it.

Names and arguments are those of the C interface. What C writes through a pointer is returned,
ahead of the status.
"""

# ruff: noqa: F401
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
for _enumeration in (aclrtMemMallocPolicy, aclrtMemcpyKind, aclDataType, aclFormat):
    globals().update(_enumeration.__members__)

__all__ = [name for name in dir() if name.startswith(("acl", "ACL"))]
