"""What `import tbe` gives: the one corner of CANN's package where libraries ask for UB's size."""

from typing import Any, NoReturn

from farm.frontends import session
from farm.frontends.torch_npu.npu import get_device_name
from farm.frontends.tracing.faults import unsupported
from farm.frontends.tracing.unknown_names import Namespace, unknown_name

_CONSTANTS = {
    "UB_SIZE": "ub_bytes",
    "L1_SIZE": "l1_bytes",
    "L0A_SIZE": "l0a_bytes",
    "L0B_SIZE": "l0b_bytes",
    "L0C_SIZE": "l0c_bytes",
    "L2_SIZE": "l2_bytes",
    "CORE_NUM": "cube_cores",
    "CUBE_CORE_CNT": "cube_cores",
    "VECTOR_CORE_CNT": "vector_cores",
}


def _get_soc_spec(key: str) -> int | str:
    if key in ("SOC_VERSION", "FULL_SOC_VERSION"):
        return get_device_name()
    if key not in _CONSTANTS:
        raise unsupported(f"get_soc_spec({key!r})")
    return int(getattr(session.reported_profile(), _CONSTANTS[key]))


def _set_current_compile_soc_info(soc_version: str, *options: Any, **named_options: Any) -> None:
    if soc_version != get_device_name():
        raise unsupported(f"asking about {soc_version} while {get_device_name()} is simulated")


common = Namespace(
    "tbe.common",
    platform=Namespace(
        "tbe.common.platform",
        get_soc_spec=_get_soc_spec,
        set_current_compile_soc_info=_set_current_compile_soc_info,
    ),
)


def __getattr__(name: str) -> NoReturn:
    raise unknown_name("tbe", name)
