"""The vendor's import names. They exist only in a process that asks for them."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from farm.base.errors import FarmError
from farm.device_sim import load_profile
from farm.frontends import session, upstream
from farm.frontends.languages import (
    CANN_NAMES,
    LANGUAGES,
    PRO,
    TORCH_NPU_MODULE,
    TRITON,
    VENDOR_NAMES,
)
from farm.frontends.tracing.faults import refusal
from farm.frontends.tracing.unknown_names import Namespace, UnknownImport
from farm.ops.params import HAZARDS

_HOMES = {language.import_name: language.module for language in (*LANGUAGES, TRITON)} | {
    **dict.fromkeys(CANN_NAMES, "farm.frontends.tbe"),
    "torch_npu": TORCH_NPU_MODULE,
    "pypto_pro.runtime.tilingkey": f"{PRO.module}.tiling_keys",
}


class _Aliases(MetaPathFinder, Loader):
    """Gives the farm's own module objects, so that no class exists twice."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        is_ours = not upstream.is_in_place if package == TRITON.package else package in VENDOR_NAMES
        return ModuleSpec(name, self, is_package=True) if is_ours else None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name not in _HOMES and any(alias.startswith(f"{name}.") for alias in _HOMES):
            sys.modules[name] = Namespace(name)  # a package that only holds others
            if name == PRO.package:
                import_module(PRO.import_name)
            return
        for alias, home in _HOMES.items():
            if f"{name}.".startswith(f"{alias}."):
                found: Any = import_module(home)
                for part in name.removeprefix(alias).split(".")[1:]:
                    found = getattr(found, part, None)
                if found is not None:
                    if isinstance(found, ModuleType):  # any of them may hold further modules
                        vars(found).setdefault("__path__", [])
                    sys.modules[name] = found
                    return
        error = UnknownImport(refusal(name))
        error.name = name
        raise error


_ALIASES = _Aliases()


def enable(device: str | Path | None = None, *, hazards: str = "fail") -> None:
    """Provide `pypto`, `pypto_pro`, `triton`, `torch_npu` and `torch.npu` in this process.

    Kernels then run on `device`, a chip profile's name or file. By default that is ascend910b3,
    or ascend950 once `pypto_pro` is imported. With `hazards="warn"`, a race or a read of unwritten
    memory is a warning. Call it again to change either.
    """
    session.hazards = HAZARDS.parse(hazards)
    profile = None if device is None else load_profile(device)
    if _ALIASES not in sys.meta_path:
        if loaded := [name for name in VENDOR_NAMES if name in sys.modules]:
            raise FarmError(f"the real {loaded[0]} is already imported; call farm.enable() first")
        import_module(TORCH_NPU_MODULE)
        sys.meta_path.insert(0, _ALIASES)
        upstream.step_aside()
    session.choose_profile(profile)
