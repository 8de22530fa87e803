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
from farm.frontends import session
from farm.frontends.languages import LANGUAGES, TORCH_NPU_MODULE, VENDOR_NAMES

_HOMES = {its.import_name: its.module for its in LANGUAGES} | {"torch_npu": TORCH_NPU_MODULE}


class _Aliases(MetaPathFinder, Loader):
    """Gives the farm's own module objects, so that no class exists twice."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in VENDOR_NAMES:
            return None
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        for alias, home in _HOMES.items():
            if name == alias.rpartition(".")[0]:  # a package that only holds a language
                vars(module)[alias.rpartition(".")[2]] = import_module(alias)
                return
            if f"{name}.".startswith(f"{alias}."):
                found: Any = import_module(home)
                for part in name.removeprefix(alias).split(".")[1:]:
                    found = getattr(found, part, None)
                if found is not None:
                    sys.modules[name] = found
                    return
        raise ModuleNotFoundError(f"{name} is not supported by the farm", name=name)


_ALIASES = _Aliases()


def enable(device: str | Path | None = None) -> None:
    """Provide `pypto`, `pypto_pro`, `torch_npu` and `torch.npu` in this process.

    Kernels then run on `device`, a profile's name or file. By default Pro kernels run on
    ascend950 and tensor-level ones on ascend910b3. Call it again to change the device.
    """
    profile = None if device is None else load_profile(device)
    if _ALIASES not in sys.meta_path:
        if loaded := [name for name in VENDOR_NAMES if name in sys.modules]:
            raise FarmError(f"the real {loaded[0]} is already imported; call farm.enable() first")
        import_module(TORCH_NPU_MODULE)
        sys.meta_path.insert(0, _ALIASES)
    session.choose_profile(profile)
