"""The `npu` device of torch: tensors that say `npu` and keep their data on the host."""

from __future__ import annotations

from functools import partial, wraps
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from farm.frontends import capture
from farm.frontends.torch_npu.as_on_board import COMPOSITES, REPLACEMENTS

_aten = torch.ops.aten
_KEY = torch._C.DispatchKey.PrivateUse1
_KEEPING_FORMAT = (
    _aten.detach.default,
    _aten.alias.default,
    _aten.clone.default,
    _aten._to_copy.default,
)
# The ops that a board allows between devices.
_CROSSING = (_aten.copy_, _aten._to_copy, _aten.index, _aten.index_put, _aten.index_put_)
_libraries: list[torch.library.Library] = []  # a library's kernels last only as long as it does
_addressed: WeakKeyDictionary[torch.UntypedStorage, torch.dtype] = WeakKeyDictionary()


class NpuTensor(torch.Tensor):
    host: torch.Tensor
    is_nz = False

    @staticmethod
    def __new__(cls, host: torch.Tensor, device: torch.device) -> NpuTensor:
        if device.index is None:
            device = torch.device("npu", torch.get_device_module("npu").current_device())
        # Under `inference_mode`, torch wants a view of an ordinary tensor to be ordinary too.
        with torch.inference_mode(host.is_inference()):
            tensor = torch.Tensor._make_wrapper_subclass(
                cls,
                host.shape,
                strides=host.stride(),
                storage_offset=host.storage_offset(),
                dtype=host.dtype,
                device=device,
            )
        tensor.host = host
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
        return NpuTensor, (self.host, self.device)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def tolist(self) -> Any:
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
        return self.host.numpy(force=True)


def host_of(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor on the host that shares this one's data."""
    return (tensor.host if isinstance(tensor, NpuTensor) else tensor).detach()


def addressed_storages() -> dict[int, tuple[torch.UntypedStorage, torch.dtype]]:
    """The live storages whose addresses a script may know, by those addresses."""
    return {storage.data_ptr(): (storage, dtype) for storage, dtype in list(_addressed.items())}


def _on_host(func: Any, *args: Any, **kwargs: Any) -> Any:
    if func in COMPOSITES:
        return func.decompose(*args, **kwargs)
    if func.namespace != "aten" and func.has_kernel_for_dispatch_key(_KEY):  # the script's own op
        return func._op_dk(_KEY, *args, **kwargs)
    tensors = _tensors((args, kwargs))
    wrappers = [tensor for tensor in tensors if isinstance(tensor, NpuTensor)]
    on_cpu = any(tensor.ndim and not isinstance(tensor, NpuTensor) for tensor in tensors)
    if wrappers and on_cpu and func.overloadpacket not in _CROSSING:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{wrappers[0].device} and cpu, in {func.overloadpacket.__name__}"
        )
    device = kwargs.get("device") or (wrappers[0].device if wrappers else torch.device("npu"))
    if kwargs.get("device"):
        kwargs["device"] = torch.device("cpu")
    given = {id(t.host if isinstance(t, NpuTensor) else t): t for t in tensors}
    args, kwargs = tree_map(lambda x: x.host if isinstance(x, NpuTensor) else x, (args, kwargs))

    def wrapped(host: torch.Tensor) -> torch.Tensor:
        if func._schema.is_mutable and id(host) in given:
            return _refreshed(given[id(host)])
        return host if device.type == "cpu" else NpuTensor(host, device)

    work = partial(REPLACEMENTS.get(func, func), *args, **kwargs)
    result = tree_map_only(
        torch.Tensor, wrapped, _captured(func, work) if capture.current else work()
    )
    if func in _KEEPING_FORMAT and isinstance(result, NpuTensor):
        result.is_nz = bool(wrappers) and wrappers[0].is_nz
    return result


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
        graph.record(work, _tensors([(given | work.keywords).get(name) for name in names]))
        return work()
    results = _tensors(first := work())
    graph.record(lambda: list(map(torch.Tensor.copy_, results, _tensors(work()))))
    return first


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _refreshed(tensor: torch.Tensor) -> torch.Tensor:
    """Follow an op such as `squeeze_`, which changes a shape in place."""
    if isinstance(tensor, NpuTensor):
        host = tensor.host
        if (tensor.shape, tensor.stride()) != (host.shape, host.stride()):
            tensor.data = NpuTensor(host, tensor.device)
    return tensor


def _copy_from(source: torch.Tensor, target: torch.Tensor, non_blocking: bool = False) -> Any:
    work = partial(_aten.copy_.default, host_of(target), host_of(source))
    _ = _captured(_aten.copy_.default, work) if capture.current else work()
    return target


def _accepting_npu(method: Any) -> Any:
    """Scripts register their ops for "NPU", which torch knows by another name."""

    @wraps(method)
    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **keywords: Any) -> Any:
        return method(library, op_name, fn, dispatch_key.replace("NPU", _KEY.name), **keywords)

    return impl


def register(module: ModuleType) -> None:
    from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

    _setup_privateuseone_for_python_backend("npu", module)
    fallback, kernels = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    fallback.fallback(_on_host, "PrivateUse1")
    for name, func in (
        ("empty.memory_format", _aten.empty.memory_format),
        ("empty_strided", _aten.empty_strided.default),
    ):
        kernels.impl(name, lambda *a, func=func, **k: _on_host(func, *a, **k), "PrivateUse1")
    kernels.impl("_copy_from", _copy_from, "PrivateUse1")
    _libraries.extend((fallback, kernels))
    torch.library.Library.impl = _accepting_npu(torch.library.Library.impl)  # type: ignore[method-assign]
