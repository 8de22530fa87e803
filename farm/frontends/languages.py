"""The languages in which users write kernels, and what a sweep must know of each."""

from dataclasses import dataclass

from farm.kernels.kernel import DEFAULT_DEVICE


@dataclass(frozen=True, kw_only=True)
class Language:
    import_name: str  # as the user's file spells it
    module: str  # the farm's module that answers to that name
    default_device: str
    dispatch: str  # how its kernels' work reaches the cores
    applied_params: tuple[str, ...]  # the choices that hold for a kernel with no such parameter
    has_setters: bool  # its kernels set tiles by calls, which a sweep can override
    may_have_hazards: bool  # the user orders the pipes, where otherwise the lowering does

    @property
    def package(self) -> str:
        return self.import_name.partition(".")[0]


TENSOR_LEVEL = Language(
    import_name="pypto",
    module="farm.frontends.pypto",
    default_device=DEFAULT_DEVICE,
    dispatch="pypto",
    applied_params=("cores", "buffers", "hazards"),
    has_setters=True,
    may_have_hazards=False,
)
PRO = Language(
    import_name="pypto_pro.language",
    module="farm.frontends.pro",
    default_device="ascend950",
    dispatch="static",
    applied_params=("cores", "hazards"),
    has_setters=False,
    may_have_hazards=True,
)
TRITON = Language(
    import_name="triton",
    module="farm.frontends.triton.public",
    default_device=DEFAULT_DEVICE,
    dispatch="blocks",
    applied_params=("hazards",),
    has_setters=False,
    may_have_hazards=False,
)
# A job can name a jit kernel in these languages. It reaches one in Triton through a launcher.
# Until a file's kernel is found, it is taken to be in the last of these that the file mentions.
LANGUAGES = (TENSOR_LEVEL, PRO)
TORCH_NPU_MODULE = "farm.frontends.torch_npu"
CANN_NAMES = ("tbe", "asc_op_compile_base")  # libraries ask either for the sizes of buffers
VENDOR_NAMES = (*(language.package for language in LANGUAGES), "torch_npu", *CANN_NAMES)
