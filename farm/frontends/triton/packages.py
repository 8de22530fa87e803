"""The subpackages of `triton`, which give the same things by the vendor's longer names."""

from collections.abc import Callable
from typing import Any, NoReturn

from farm.frontends import session
from farm.frontends.tracing.faults import unsupported
from farm.frontends.tracing.unknown_names import Namespace, unknown_name
from farm.frontends.triton import arguments, autotuner, decorators, driver, kernel, testing
from farm.frontends.triton.errors import MLIRCompilationError, OutOfResources, TritonError
from farm.frontends.triton.options import NPUOptions
from farm.frontends.triton.parsing import CompilationError


class _ChipFacts(Namespace):
    """Its members are asked of the chip each time, since `farm.enable` may choose another."""

    def __getattr__(self, name: str) -> Any:
        if name not in _CHIP_FACTS:
            raise unknown_name(self.__name__, name)
        return _CHIP_FACTS[name](session.reported_profile())


_CHIP_FACTS: dict[str, Callable[[Any], Any]] = {
    "is_compile_on_910_95": lambda chip: chip.is_950,
    "num_cube_core": lambda chip: chip.cube_cores,
    "num_vector_core": lambda chip: chip.vector_cores,
    "ub_size_in_kbytes": lambda chip: chip.ub_bytes // 1024,
}


def _package(name: str, *modules: Namespace, **members: Any) -> Namespace:
    inner = {module.__name__.rpartition(".")[2]: module for module in modules}
    return Namespace(f"triton.{name}", **members, **inner)


def _attrs_descriptor(*args: Any, **keywords: Any) -> NoReturn:
    """Kernels that were taken from Inductor's output still import this, and seldom call it."""
    raise unsupported("AttrsDescriptor")


_JIT = {
    "JITFunction": kernel.JITFunction,
    "KernelInterface": kernel.KernelInterface,
    "MockTensor": arguments.MockTensor,
    "TensorWrapper": arguments.TensorWrapper,
    "reinterpret": arguments.TensorWrapper,
}
_TUNING = {
    "Autotuner": autotuner.Autotuner,
    "Config": autotuner.Config,
    "Heuristics": decorators.Heuristics,
    "autotune": autotuner.autotune,
    "heuristics": decorators.heuristics,
}
_RUNTIME_ERRORS = {"OutOfResources": OutOfResources, "TritonError": TritonError}
_COMPILER_ERRORS = {
    "CompilationError": CompilationError,
    "CompileTimeAssertionFailure": CompilationError,
    "UnsupportedLanguageConstruct": CompilationError,
    "MLIRCompilationError": MLIRCompilationError,
}

runtime = _package(
    "runtime",
    driver.driver,
    _package("runtime.jit", **_JIT, jit=kernel.jit),
    _package("runtime.autotuner", **_TUNING, **_RUNTIME_ERRORS),
    _package("runtime.errors", **_RUNTIME_ERRORS),
    _package(
        "runtime.libentry",
        libentry=decorators.libentry,
        LibEntry=decorators.LibEntry,
        libtuner=autotuner.autotune,
    ),
    **_JIT,
    **_TUNING,
    **_RUNTIME_ERRORS,
)
compiler = _package(
    "compiler",
    _package("compiler.errors", **_COMPILER_ERRORS),
    _package(
        "compiler.compiler", CompiledKernel=kernel.CompiledKernel, AttrsDescriptor=_attrs_descriptor
    ),
    CompiledKernel=kernel.CompiledKernel,
    **_COMPILER_ERRORS,
)
backends = _package(
    "backends",
    _package("backends.compiler", GPUTarget=driver.GPUTarget),
    _package(
        "backends.ascend",
        _package("backends.ascend.compiler", NPUOptions=NPUOptions),
        _package("backends.ascend.driver", NPUDriver=driver.NPUDriver, NPUUtils=driver.NPUUtils),
        _package(
            "backends.ascend.runtime", _ChipFacts("triton.backends.ascend.runtime.utils"), **_TUNING
        ),
        _package("backends.ascend.testing", do_bench_npu=testing.do_bench_each),
        _ChipFacts("triton.backends.ascend.utils"),
    ),
    backends={"ascend": Namespace("triton.backends.backends['ascend']", driver=driver.NPUDriver)},
)
tools = _package("tools", _ChipFacts("triton.tools.get_ascend_devices"))
