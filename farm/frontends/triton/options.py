"""The keywords of a launch that are not the kernel's own parameters."""

import os
from collections.abc import Mapping
from dataclasses import make_dataclass
from enum import IntEnum, IntFlag
from math import isfinite
from typing import Any, NamedTuple

from farm.base.errors import FarmError, unknown_word
from farm.device_sim import Profile
from farm.frontends.tracing.faults import place

_FOLLOWED = ("multibuffer", "debug", "stream")
# These tune a GPU, or parts of the vendor's compiler that the model lacks. None changes a value.
_IGNORED = (
    *("num_warps", "num_stages", "num_ctas", "maxnreg", "warp_size", "cluster_dims"),
    *("num_buffers_warp_spec", "num_consumer_groups", "reg_dec_producer", "reg_inc_consumer"),
    *("enable_warp_specialization", "enable_persistent", "optimize_epilogue", "enable_fp_fusion"),
    *("launch_cooperative_grid", "sanitize_overflow", "llvm_version", "kernel_name", "extern_libs"),
    *("allow_fp8e4nv", "allowed_dot_input_precisions", "max_num_imprecise_acc_default"),
    *("compile_mode", "parallel_mode", "force_simt_only", "force_simt_template"),
    *("compile_on_910_95", "shared_mem_dynamic_size", "simt_stack_limit"),
    *("enable_linearize", "enable_nd2nz_on_vector", "enable_select_analysis", "enable_flatten"),
    *("enable_auto_bind_sub_block", "enable_hivm_auto_cv_balance", "enable_mixed_cv"),
    *("sync_solver", "unit_flag", "inject_barrier_all", "inject_block_all"),
    *("disable_auto_inject_block_sync", "enable_sync_block_lock", "enable_ubuf_saving"),
    *("limit_auto_multi_buffer_only_for_local_buffer", "limit_auto_multi_buffer_of_local_buffer"),
    *("set_workspace_multibuffer", "tile_mix_vector_loop", "tile_mix_cube_loop"),
    *("auto_blockify_size", "enable_auto_blockify", "optimize_dynamic_offset"),
    *("enable_mask_fallback_conversion", "enable_drop_unit_dims", "enable_preload"),
    *("enable_auto_vectorize_v2", "enable_vf_fusion", "vf_merge_level", "add_auto_scheduling"),
    *("disable_tightly_coupled_buffer_reuse", "disable_auto_cv_work_space_manage"),
    *("enable_dynamic_cv_pipeline", "use_bytecode", "bisheng_options"),
    *("buf_slot_num_of_veccore", "launch_pdl"),
)
NAMES = (*_FOLLOWED, *_IGNORED)
# Libraries look among its fields for the options that a release takes.
NPUOptions = make_dataclass("NPUOptions", [(name, Any, None) for name in NAMES], frozen=True)


class UnknownOption(FarmError, KeyError):
    __str__ = Exception.__str__  # a KeyError would put its message in quotes


class Options(NamedTuple):
    multibuffer: bool
    checks_asserts: bool
    loops_over_blocks: bool
    ignored: tuple[str, ...]


def options_of(given: Mapping[str, Any], parameters: list[str], profile: Profile) -> Options:
    for name in given:
        if name not in NAMES:
            problem = unknown_word("keyword", name, [*parameters, *NAMES]).partition(" Valid:")[0]
            raise UnknownOption(
                f"{place()}: {problem} It is neither a launch option nor one of "
                f"{', '.join(parameters)}"
            )
    multibuffer = given.get("multibuffer")
    return Options(
        multibuffer=not profile.is_950 if multibuffer is None else bool(multibuffer),
        checks_asserts=bool(given.get("debug")) or is_set("TRITON_DEBUG"),
        loops_over_blocks=is_set("TRITON_ALL_BLOCKS_PARALLEL"),
        ignored=tuple(name for name in given if name not in _FOLLOWED),
    )


def stored_setting(setting: Any) -> int | float | str:
    """A setting as a row's params hold it. A function goes by its name."""
    setting = setting.value if isinstance(setting, IntEnum | IntFlag) else setting
    is_number = isinstance(setting, int) or (isinstance(setting, float) and isfinite(setting))
    return setting if is_number else str(getattr(setting, "__name__", setting))


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "0").lower() in ("1", "true")
