"""The names of `pypto` that the farm leaves out on purpose, each with the reason."""

from farm.frontends.tracing.unknown_names import Namespace, unknown_name

_NAMES = {
    "the farm has no convolution": (
        "conv ConvParams ConvTile ConvReLuType TileL1Info TileL0Info "
        "set_conv_tile_shapes get_conv_tile_shapes"
    ),
    "the farm has no MX formats": "scaled_mm quant_mx",
    "the farm simulates one card, with no communication inside a kernel": (
        "distributed ShmemTensor shmem_store shmem_load nop"
    ),
    "it belongs to another project called PyPTO (hw-native-sys), whose kernels the farm does not "
    "run. This is CANN's PyPTO, whose tile language is `pypto_pro.language`": "language",
    "it looks into PyPTO's compiler, which the farm does not run": (
        "Function get_last_function get_current_function verify get_current_scope "
        "get_options_tree get_global_config get_pass_configs ConfigScope PassConfigs cost_model"
    ),
    "mark the function with `@pypto.frontend.jit`, and call it with its tensors": (
        "function _device_run_once_data_from_host _cost_model_run_once_data_from_host"
    ),
}
_REASONS = {name: reason for reason, names in _NAMES.items() for name in names.split()}


def absent_name(owner: str, name: str) -> Exception:
    return unknown_name(owner, name, _REASONS.get(name, ""))


class Module(Namespace):
    """One of the package's submodules."""

    def __getattr__(self, name: str) -> object:
        raise absent_name(self.__name__, name)
