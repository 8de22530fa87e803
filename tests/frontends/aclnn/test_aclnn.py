import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from farm import aclnn as acl

TYPES = {
    "float32": acl.ACL_FLOAT,
    "float16": acl.ACL_FLOAT16,
    "float64": acl.ACL_DOUBLE,
    "complex64": acl.ACL_COMPLEX64,
    "complex128": acl.ACL_COMPLEX128,
    "int32": acl.ACL_INT32,
    "uint16": acl.ACL_BF16,
}
A = np.array([[1, 2], [3, 4]], np.float32)


@pytest.fixture
def stream():
    assert acl.aclInit(None) == acl.aclrtSetDevice(0) == 0
    yield acl.aclrtCreateStream()[0]
    assert acl.aclFinalize() == 0


def malloc(size):
    return acl.aclrtMalloc(size, acl.ACL_MEM_MALLOC_HUGE_FIRST)[0]


class OnDevice:
    """A copy of `storage`, seen through the same strides and offset as `view(storage)`."""

    def __init__(self, storage, view=lambda whole: whole, format=acl.ACL_FORMAT_ND):
        self.storage, self.view, size = storage.copy(), view, storage.nbytes
        self.address = malloc(size)
        if size:
            kind = acl.ACL_MEMCPY_HOST_TO_DEVICE
            assert acl.aclrtMemcpy(self.address, size, self.storage, size, kind) == 0
        seen, item = view(self.storage), storage.itemsize
        offset = (seen.ctypes.data - self.storage.ctypes.data) // item
        layout = [step // item for step in seen.strides], offset, format
        described = seen.shape, seen.ndim, TYPES[storage.dtype.name], *layout
        self.tensor = acl.aclCreateTensor(*described, storage.shape, storage.ndim, self.address)

    def read(self):
        if size := self.storage.nbytes:
            kind = acl.ACL_MEMCPY_DEVICE_TO_HOST
            assert acl.aclrtMemcpy(self.storage, size, self.address, size, kind) == 0
        return self.view(self.storage)


def zeros(*shape, dtype="float32", **keywords):
    return OnDevice(np.zeros(shape, dtype), **keywords)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def plan(op, *arguments):
    handles = [a.tensor if isinstance(a, OnDevice) else a for a in arguments]
    return getattr(acl, f"aclnn{op}GetWorkspaceSize")(*handles)


def enqueue(stream, op, *arguments):
    size, executor, status = plan(op, *arguments)
    assert status == 0, acl.aclGetRecentErrMsg()
    workspace = malloc(size) if size else None
    assert getattr(acl, f"aclnn{op}")(workspace, size, executor, stream) == 0
    return workspace


def run(stream, op, *arguments):
    enqueue(stream, op, *arguments)
    assert acl.aclrtSynchronizeStream(stream) == 0


def test_the_example_gives_numpys_factors():
    names = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "aclnn_qr.py"))
    np.testing.assert_allclose([names["host_q"], names["host_r"]], np.linalg.qr(A), atol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "complex128"])
def test_qr_follows_strides_and_offsets(stream, dtype):
    values = normal(2, 6, 12) + (1j * normal(2, 12, 6).swapaxes(1, 2) if "c" in dtype else 0)
    a = OnDevice(values.astype(dtype), lambda x: x[:, 1:5, 2::2].swapaxes(1, 2))
    q = zeros(2, 4, 5, dtype=dtype, view=lambda x: x.swapaxes(1, 2))
    r = OnDevice(np.full((2, 5, 9), 7, dtype), lambda x: x[:, 1:, 1::2])
    run(stream, "Qr", a, True, q, r)
    expected = np.linalg.qr(a.read().astype("complex128"))
    for got, wanted in zip((q, r), expected, strict=True):
        np.testing.assert_allclose(got.read(), wanted, atol=30 * np.finfo(dtype).eps, rtol=0)
    assert (r.storage == 7).sum() == r.storage.size - r.read().size


def test_qr_of_no_columns_needs_no_workspace_and_gives_the_identity(stream):
    q = zeros(3, 3)
    assert enqueue(stream, "Qr", zeros(3, 0), False, q, zeros(3, 0)) is None
    assert acl.aclrtSynchronizeStream(stream) == 0
    assert (q.read() == np.eye(3)).all()


def test_wrong_operands_get_the_documented_codes(stream):
    good = zeros(2, 2)
    for operands in ((None, good, good), (good, None, good), (good, good, None)):
        assert plan("Qr", operands[0], True, *operands[1:]) == (0, None, 161001)
    nz, deep = zeros(2, 2, format=acl.ACL_FORMAT_FRACTAL_NZ), zeros(*[1] * 9)
    repeated = zeros(2, view=lambda x: np.broadcast_to(x, (2, 2)))
    for a, q, r, cause in (
        (*[zeros(2, 2, dtype="int32")] * 3, "int32"),
        (*[zeros(2, 2, dtype="uint16")] * 3, "bfloat16"),
        (good, zeros(2, 2, dtype="int32"), good, "int32"),
        (good, good, nz, "FRACTAL_NZ"),
        (*[zeros(2)] * 3, "rank 1"),
        (deep, deep, deep, "rank 9"),
        (zeros(3, 2), zeros(3, 3), good, "not [3, 2]"),
        (good, repeated, good, "stride of 0"),
    ):
        assert plan("Qr", a, True, q, r) == (0, None, 161002)
        assert cause in acl.aclGetRecentErrMsg()
    one = acl.aclCreateScalar(1, acl.ACL_FLOAT)
    assert plan("Add", good, good, None, good)[2] == 161001
    assert plan("Add", good, zeros(3), one, good)[2] == 161002
    assert plan("Softmax", good, 2, good)[2] == 161002
    assert plan("Matmul", good, zeros(3, 2), good, 0)[2] == 161002


def test_a_view_must_lie_in_its_storage_and_its_allocation(stream):
    good = zeros(2, 2)
    for storage, size in (([4], 64), ([5], 16)):
        described = [2, 2], 2, acl.ACL_FLOAT, [2, 1], 1, acl.ACL_FORMAT_ND, storage, 1
        assert plan("Qr", acl.aclCreateTensor(*described, malloc(size)), 1, good, good)[2] == 161002


def test_results_appear_in_stream_order_and_not_before(stream):
    a, q, r, product = zeros(2, 2), zeros(2, 2), zeros(2, 2), zeros(2, 2)
    up, down, host = acl.ACL_MEMCPY_HOST_TO_DEVICE, acl.ACL_MEMCPY_DEVICE_TO_HOST, 0 * A
    assert acl.aclrtMemcpyAsync(a.address, 16, A, 16, up, stream) == 0
    enqueue(stream, "Qr", a, True, q, r)
    enqueue(stream, "Matmul", q, r, product, 0)
    assert acl.aclrtMemcpyAsync(host, 16, product.address, 16, down, stream) == 0
    assert acl.aclrtSynchronizeStream(acl.aclrtCreateStream()[0]) == 0
    assert not q.read().any() and not host.any() and stream.simulated_us == 0
    assert acl.aclrtSynchronizeStream(stream) == 0
    np.testing.assert_allclose(host, A, rtol=1e-6)
    assert stream.simulated_us > 0


def test_the_second_phase_checks_its_workspace_and_executor(stream):
    size, executor, _ = plan("Qr", OnDevice(A), True, zeros(2, 2), zeros(2, 2))
    workspace = malloc(size)
    assert acl.aclnnQr(workspace, size - 1, executor, stream) == 161002
    assert acl.aclnnQr(malloc(size - 1), size, executor, stream) == 161002
    assert acl.aclnnQr(None, size, executor, stream) == 161001
    assert acl.aclnnQr(workspace, size, None, stream) == 161001
    assert acl.aclnnAdd(workspace, size, executor, stream) == 161002
    assert acl.aclnnQr(workspace, size, executor, stream) == 0
    assert acl.aclnnQr(workspace, size, executor, stream) == 161002
    assert "used before" in acl.aclGetRecentErrMsg()


def test_use_after_free_is_caught_at_every_step(stream):
    a, q, r = OnDevice(A), zeros(2, 2), zeros(2, 2)
    assert acl.aclrtFree(enqueue(stream, "Qr", a, True, q, r)) == 0
    assert acl.aclrtSynchronizeStream(stream) == 507018
    enqueue(stream, "Softmax", a, 0, q)
    size, executor, _ = plan("Qr", a, True, q, r)
    assert acl.aclrtFree(a.address) == 0
    assert acl.aclrtSynchronizeStream(stream) == 507015
    assert acl.aclnnQr(malloc(size), size, executor, stream) == 161002
    assert plan("Qr", a, True, q, r)[2] == 161002
    assert acl.aclrtMemcpy(0 * A, 16, a.address, 16, acl.ACL_MEMCPY_DEVICE_TO_HOST) == 100000
    assert "freed" in acl.aclGetRecentErrMsg()
    assert acl.aclrtFree(a.address) == 100000
    assert acl.aclDestroyTensor(q.tensor) == 0
    assert plan("Softmax", q, 0, r)[2] == acl.aclDestroyTensor(q.tensor) == 161002
    assert acl.aclrtDestroyStream(stream) == 0
    assert acl.aclrtSynchronizeStream(stream) == 100000


def test_device_memory_runs_out_and_comes_back(stream):
    first = malloc(40 << 30)
    assert acl.aclrtMalloc(40 << 30, acl.ACL_MEM_MALLOC_HUGE_FIRST) == (None, 207001)
    assert acl.aclrtFree(first) == 0
    assert malloc(40 << 30)


def test_calls_out_of_order_are_refused():
    assert acl.aclrtSetDevice(0) == 100001
    assert (acl.aclInit(None), acl.aclInit(None)) == (0, 100002)
    assert (acl.aclrtSetDevice(1), acl.aclrtCreateStream()) == (107001, (None, 107002))
    assert (acl.aclFinalize(), acl.aclFinalize()) == (0, 100037)


def test_qr_casts_its_factors_to_their_own_dtypes(stream):
    q, r = zeros(2, 2, dtype="float16"), zeros(2, 2, dtype="complex128")
    run(stream, "Qr", OnDevice(A), True, q, r)
    np.testing.assert_allclose(q.read() @ r.read(), A, atol=5e-3)


def test_only_the_last_reset_gives_the_device_up_and_it_waits_for_the_work(stream):
    a, host = OnDevice(A), np.zeros_like(A)
    assert acl.aclrtMemcpyAsync(host, 16, a.address, 16, acl.ACL_MEMCPY_DEFAULT, stream) == 0
    assert acl.aclrtSetDevice(0) == acl.aclrtResetDevice(0) == 0
    assert not host.any() and (a.read() == A).all()
    assert acl.aclrtResetDevice(0) == 0
    assert (host == A).all() and acl.aclrtResetDevice(0) == 107002


def test_a_copy_can_take_its_direction_from_its_ends(stream):
    first, second = zeros(2, 2), zeros(2, 2)
    assert acl.aclrtMemcpy(first.address, 16, A, 16, 4) == 0
    assert acl.aclrtMemcpy(second.address, 16, first.address, 16, 4) == 0
    assert (second.read() == A).all()


@pytest.mark.parametrize("alpha", [1, -2.5])
def test_add_broadcasts_and_scales(stream, alpha):
    a, b, out = OnDevice(normal(33, 5), np.transpose), OnDevice(normal(2, 1, 33)), zeros(2, 5, 33)
    run(stream, "Add", a, b, acl.aclCreateScalar(alpha, acl.ACL_FLOAT), out)
    np.testing.assert_array_equal(out.read(), a.read() + alpha * b.read())


def test_add_takes_bfloat16(stream):
    def bits(x):
        return torch.tensor(x).bfloat16().view(torch.uint16).numpy()

    a, out = OnDevice(bits(A)), zeros(2, 2, dtype="uint16")
    run(stream, "Add", a, a, acl.aclCreateScalar(1.5, acl.ACL_FLOAT), out)
    assert (out.read() == bits(2.5 * A)).all()


@pytest.mark.parametrize("dim", [0, 2, -1])
def test_softmax_along_any_axis(stream, dim):
    x, out = normal(3, 2, 5, 2, 7), zeros(7, 2, 5, 2, 3, view=np.transpose)
    run(stream, "Softmax", OnDevice(x), dim, out)
    np.testing.assert_allclose(out.read(), torch.tensor(x).softmax(dim), rtol=1e-5)


@pytest.mark.parametrize(
    "shapes", [((2, 1, 17, 40), (3, 40, 9)), ((40,), (40, 9)), ((5, 4), (4,)), ((3, 0), (0, 2))]
)
def test_matmul_takes_numpys_shapes(stream, shapes):
    a, b = (normal(*shape) for shape in shapes)
    out = OnDevice(np.ones_like(a @ b))
    run(stream, "Matmul", OnDevice(a), OnDevice(b), out, 1)
    np.testing.assert_allclose(out.read(), a @ b, atol=1e-4)


def test_a_tensor_that_is_passed_twice_is_one_memory(stream):
    x, y, out = OnDevice(normal(512, 2048)), OnDevice(normal(512, 2048)), zeros(512, 2048)
    one, times_us = acl.aclCreateScalar(1.0, acl.ACL_FLOAT), []
    for operands in ((x, y, one, out), (x, x, one, out), (x, x, one, x)):
        before_us = stream.simulated_us
        run(stream, "Add", *operands)
        times_us.append(stream.simulated_us - before_us)
    np.testing.assert_array_equal(x.read(), 2 * normal(512, 2048))
    assert max(times_us[1:]) < 0.9 * times_us[0]  # HBM serves half of the bytes


def test_an_output_may_be_the_input_but_not_another_output(stream):
    a, r = OnDevice(A), zeros(2, 2)
    assert plan("Qr", a, True, r, r)[2] == acl.ACLNN_ERR_PARAM_INVALID
    assert "Q and R share memory" in acl.aclGetRecentErrMsg()
    run(stream, "Qr", a, True, a, r)
    np.testing.assert_allclose([a.read(), r.read()], np.linalg.qr(A), atol=1e-6)
