"""The `npu` device of torch: tensors that say `npu` and keep their data on the host."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from copy import deepcopy
from functools import partial, wraps
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import torch

from farm.frontends import capture
from farm.frontends.torch_npu import autograd, host_side, moving
from farm.frontends.torch_npu.as_on_board import COMPOSITES, REPLACEMENTS
from farm.frontends.tracing.torch_calls import TorchCall, described, mapped, tensors_of

_aten = torch.ops.aten
_KEY = torch._C.DispatchKey.PrivateUse1
_KEEPING_FORMAT = (
    _aten.detach.default,
    _aten.alias.default,
    _aten.clone.default,
    _aten._to_copy.default,
)
# The ops that a board allows between devices.
_CROSSING = (
    *(_aten.copy_, _aten._to_copy),
    *(_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_),
)
# These reach the device without passing through a tensor's `__torch_dispatch__`.
_BYPASSING = (
    _aten.empty.memory_format,
    _aten.empty_strided.default,
    _aten.tril_indices.default,
    _aten.triu_indices.default,
    _aten._efficientzerotensor.default,
    _aten._local_scalar_dense.default,
)
_libraries: list[torch.library.Library] = []  # a library's kernels last only as long as it does
_addressed: WeakKeyDictionary[torch.UntypedStorage, torch.dtype] = WeakKeyDictionary()

# An op from `torch.library` runs the first of these kernels that it has.
keys_of_own_ops = [_KEY, torch._C.DispatchKey.CompositeExplicitAutograd]
listeners: list[Callable[[TorchCall], None]] = []


class NpuTensor(torch.Tensor):
    host: torch.Tensor
    is_nz = False

    @staticmethod
    def __new__(cls, host: torch.Tensor, device: torch.device) -> NpuTensor:
        if device.index is None:
            device = torch.device("npu", torch.get_device_module("npu").current_device())
        # Under `inference_mode`, torch wants a view of an ordinary tensor to be ordinary too.
        with torch._C._InferenceMode(host.is_inference()):
            tensor = torch.Tensor._make_wrapper_subclass(
                cls,
                host.shape,
                strides=host.stride(),
                storage_offset=host.storage_offset(),
                dtype=host.dtype,
                device=device,
            )
        tensor.host = host
        if host.is_conj() or host.is_neg():  # torch resolves such views before an op arrives here
            torch._C._set_conj(tensor, host.is_conj())
            torch._C._set_neg(tensor, host.is_neg())
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return _on_host(func, *args, **(kwargs or {}))

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"{repr(self.host)[:-1]}, device='{self.device}')"

    def __format__(self, spec: str) -> str:
        return format(self.host, spec) if self.ndim == 0 else object.__format__(self, spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Saved as a board saves it, so that `torch.load` reads it anywhere."""
        if isinstance(self, torch.nn.Parameter):
            return torch._utils._rebuild_parameter, (self.data, self.requires_grad, OrderedDict())
        arguments = (self.host.detach(), self.dtype, str(self.device), self.requires_grad)
        return torch._utils._rebuild_device_tensor_from_cpu_tensor, arguments

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update(deepcopy(moving.scripts_attributes(self), memo))
        if isinstance(self, torch.nn.Parameter):
            vars(copy)["_is_param"] = True
        elif self.is_leaf:
            copy.grad = deepcopy(self.grad, memo)
        return copy

    @property
    def data(self) -> torch.Tensor:
        return super().data

    @data.setter
    def data(self, other: torch.Tensor) -> None:
        if isinstance(other, torch.Tensor) and other.is_cpu:
            return moving.move(self, other)
        torch.Tensor.data.__set__(self, other)  # type: ignore[attr-defined]
        assert isinstance(other, NpuTensor)  # torch has refused any other
        self.host, self.is_nz = other.host.detach(), other.is_nz

    def record_stream(self, stream: Any) -> None:
        """No work outlasts its call, so none can still be using a tensor that is freed."""

    def tolist(self) -> Any:
        _tell(TorchCall("tolist", [self.host], [], crosses_to="host"))
        return self.host.tolist()

    def data_ptr(self) -> int:
        self.untyped_storage()
        return self.host.data_ptr()

    def untyped_storage(self) -> torch.UntypedStorage:
        storage = self.host.untyped_storage()
        _addressed[storage] = self.dtype
        return storage

    def numpy(self, *, force: bool = False) -> Any:
        if not force:
            raise TypeError(f"can't convert {self.device} tensor to numpy. Use Tensor.cpu() first.")
        _tell(TorchCall("numpy", [self.host], [], crosses_to="host"))
        return self.host.numpy(force=True)


def host_of(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor on the host that shares this one's data."""
    return _unwrapped(tensor).detach()


def addressed_storages() -> dict[int, tuple[torch.UntypedStorage, torch.dtype]]:
    """The live storages whose addresses a script may know, by those addresses."""
    return {storage.data_ptr(): (storage, dtype) for storage, dtype in list(_addressed.items())}


def _on_host(func: Any, *args: Any, **kwargs: Any) -> Any:
    if func in COMPOSITES:
        return func.decompose(*args, **kwargs)
    if func.namespace not in ("aten", "prims"):  # the script's own op may launch kernels
        for key in filter(func.has_kernel_for_dispatch_key, keys_of_own_ops):
            return func._op_dk(key, *args, **kwargs)
    tensors = tensors_of((args, *kwargs.values()))
    wrappers = [tensor for tensor in tensors if isinstance(tensor, NpuTensor)]
    on_cpu = any(not isinstance(tensor, NpuTensor) and tensor.ndim for tensor in tensors)
    if wrappers and on_cpu and func.overloadpacket not in _CROSSING:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{wrappers[0].device} and cpu, in {func.overloadpacket.__name__}"
        )
    device = kwargs.get("device") or (wrappers[0].device if wrappers else torch.device("npu"))
    if kwargs.get("device") and device.type != "meta":
        kwargs["device"] = torch.device("cpu")
    given = {id(_unwrapped(tensor)): tensor for tensor in tensors}
    args = mapped(_unwrapped, args)
    kwargs = {name: mapped(_unwrapped, value) for name, value in kwargs.items()}

    def wrapped(host: torch.Tensor) -> torch.Tensor:
        if func._schema.is_mutable and id(host) in given:
            return _refreshed(given[id(host)])
        return host if device.type in ("cpu", "meta") else NpuTensor(host, device)

    work = partial(REPLACEMENTS.get(func, func), *args, **kwargs)
    on_host = _captured(func, work) if capture.current else work()
    result = mapped(wrapped, on_host)
    if listeners and device.type != "meta":
        leaves = not any(isinstance(each, NpuTensor) for each in tensors_of(result))
        arrives = on_cpu or (func.overloadpacket is _aten.copy_ and len(wrappers) == 1)
        _tell(described(func, args, kwargs, on_host, "host" if leaves else "device" * arrives))
    if func in _KEEPING_FORMAT and isinstance(result, NpuTensor):
        result.is_nz = bool(wrappers) and wrappers[0].is_nz
    return result


def _tell(call: TorchCall) -> None:
    for listener in listeners:
        listener(call)


def _captured(func: Any, work: partial[Any]) -> Any:
    """Do the work, and have each replay of the graph do it again into the same tensors."""
    graph, schema = capture.current, func._schema
    assert graph
    if func.is_view or torch.Tag.inplace_view in func.tags or "empty" in func.__name__:
        return work()
    if schema.is_mutable:
        given = dict(zip((argument.name for argument in schema.arguments), work.args, strict=False))
        names = (
            argument.name
            for argument in schema.arguments
            if argument.alias_info and argument.alias_info.is_write
        )
        graph.record(work, tensors_of([(given | work.keywords).get(name) for name in names]))
        return work()
    results = tensors_of(first := work())
    graph.record(lambda: list(map(torch.Tensor.copy_, results, tensors_of(work()))))
    return first


def _unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.host if isinstance(tensor, NpuTensor) else tensor


def _refreshed(tensor: torch.Tensor) -> torch.Tensor:
    """Follow an op such as `squeeze_`, which changes a shape in place."""
    if isinstance(tensor, NpuTensor):
        host = tensor.host
        own, hosts = ((x.shape, x.stride(), x.storage_offset()) for x in (tensor, host))
        if own != hosts:
            tensor.data = NpuTensor(host, tensor.device)
    return tensor


def _copy_from(source: torch.Tensor, target: torch.Tensor, non_blocking: bool = False) -> Any:
    work = partial(_aten.copy_.default, host_of(target), host_of(source))
    _ = _captured(_aten.copy_.default, work) if capture.current else work()
    on_device = [isinstance(each, NpuTensor) for each in (source, target)]
    crosses_to = "" if all(on_device) else "host" if on_device[0] else "device"
    _tell(TorchCall("copy_", list(work.args), [work.args[0]], crosses_to=crosses_to))
    return target


def _accepting_npu(method: Any) -> Any:
    """Scripts register their ops for "NPU", which torch knows by another name."""

    @wraps(method)
    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **keywords: Any) -> Any:
        return method(library, op_name, fn, dispatch_key.replace("NPU", _KEY.name), **keywords)

    return impl


def register(module: ModuleType) -> None:
    from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

    _setup_privateuseone_for_python_backend("npu", module, device_guard=autograd.DeviceGuard())
    fallback, kernels = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    fallback.fallback(_on_host, "PrivateUse1")
    for func in _BYPASSING:
        kernels.impl(func, partial(_on_host, func), "PrivateUse1")
    kernels.impl("_copy_from", _copy_from, "PrivateUse1")
    autograd.register(fallback, kernels)
    host_side.register()
    moving.register()
    torch.accelerator.synchronize = module.synchronize
    vars(torch.accelerator).update(module.MEMORY_FUNCTIONS, get_memory_info=module.mem_get_info)
    # Only torch's compiler needs a wrapper, and torch would accept none but upstream's kernels.
    vars(torch.library)["wrap_triton"] = lambda kernel: kernel
    _libraries.extend((fallback, kernels))
    torch.library.Library.impl = _accepting_npu(torch.library.Library.impl)  # type: ignore[method-assign]
