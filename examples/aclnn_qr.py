"""A QR through the aclnn interface, call by call as in C: `python examples/aclnn_qr.py`."""

# ruff: noqa: F403, F405
import numpy as np

from farm.aclnn import *


def check(status):
    if status != ACL_SUCCESS:
        raise RuntimeError(f"{status}: {aclGetRecentErrMsg()}")


def upload(host):
    address, status = aclrtMalloc(host.nbytes, ACL_MEM_MALLOC_HUGE_FIRST)
    check(status)
    check(aclrtMemcpy(address, host.nbytes, host, host.nbytes, ACL_MEMCPY_HOST_TO_DEVICE))
    shape, rank = host.shape, host.ndim
    strides = [step // host.itemsize for step in host.strides]
    tensor = aclCreateTensor(
        shape, rank, ACL_FLOAT, strides, 0, ACL_FORMAT_ND, shape, rank, address
    )
    return address, tensor


check(aclInit(None))
check(aclrtSetDevice(0))
stream, status = aclrtCreateStream()
check(status)

host_q, host_r = np.zeros((2, 2, 2), np.float32)
a_address, a = upload(np.array([[1, 2], [3, 4]], np.float32))
q_address, q = upload(host_q)
r_address, r = upload(host_r)

# Phase one checks the operands and sizes the workspace. Phase two queues the work.
size, executor, status = aclnnQrGetWorkspaceSize(a, False, q, r)
check(status)
workspace = None
if size > 0:
    workspace, status = aclrtMalloc(size, ACL_MEM_MALLOC_HUGE_FIRST)
    check(status)
check(aclnnQr(workspace, size, executor, stream))
check(aclrtSynchronizeStream(stream))

for host, address in ((host_q, q_address), (host_r, r_address)):
    check(aclrtMemcpy(host, host.nbytes, address, host.nbytes, ACL_MEMCPY_DEVICE_TO_HOST))
    print(host.round(4))

for tensor, address in ((a, a_address), (q, q_address), (r, r_address)):
    check(aclDestroyTensor(tensor))
    check(aclrtFree(address))
if size > 0:
    check(aclrtFree(workspace))
check(aclrtDestroyStream(stream))
check(aclrtResetDevice(0))
check(aclFinalize())
