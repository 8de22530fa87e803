"""The vendor's compilers, which judge trials with no NPU. Neither is a dependency of the farm.

`environments.py` finds and installs them, `requests.py` says what a trial asks of them, and
`asking.py` runs the `judges/` in their environments.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Toolchain:
    name: str  # as `farm compilers` takes it, which is also its language's package
    title: str
    packages: tuple[str, ...]  # their versions name the compiler; it cannot lack the first
    requirements: tuple[str, ...]  # for pip
    licence: str
    judge: str  # the module that runs in its environment

    @property
    def variable(self) -> str:
        """The environment variable that names a Python which has it."""
        return f"FARM_{self.name.upper()}_PYTHON"


PYPTO = Toolchain(
    name="pypto",
    title="PyPTO",
    packages=("pypto",),
    requirements=("pypto==0.2.0",),
    licence="CANN Open Software License 2.0, which allows use only for Ascend systems",
    judge=f"{__name__}.judges.pypto_judge",
)
TRITON = Toolchain(
    name="triton",
    title="Triton-Ascend",
    packages=("triton-ascend", "ascendnpu-ir"),
    requirements=("triton-ascend==3.2.0", "ascendnpu-ir==1.2.0", "pybind11", "numpy", "setuptools"),
    licence="MIT, and Apache 2.0 for AscendNPU-IR",
    judge=f"{__name__}.judges.triton_judge",
)
TOOLCHAINS = {toolchain.name: toolchain for toolchain in (PYPTO, TRITON)}
