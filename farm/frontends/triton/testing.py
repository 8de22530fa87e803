"""`triton.testing`. Its benchmarks give simulated time, which is the same at every repeat."""

import csv
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import nan
from pathlib import Path
from typing import Any, NoReturn

import torch

from farm.frontends import session
from farm.frontends.tracing.faults import unsupported, warn
from farm.frontends.tracing.unknown_names import unknown_name


def _simulated_us(function: Callable[[], Any]) -> float:
    start_us = session.elapsed_us
    function()
    if session.elapsed_us > start_us:
        return session.elapsed_us - start_us
    warn(
        "this function launches no kernel, and torch's own ops have no simulated time, so its "
        "time is given as NaN"
    )
    return nan


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[torch.Tensor] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
    **options: Any,
) -> Any:
    """The simulated milliseconds of the kernels that one call of `fn` launches."""
    for tensor in grad_to_none or ():
        tensor.grad = None
    time_ms = _simulated_us(fn) / 1000
    if quantiles is not None and len(quantiles) > 1:
        return [time_ms] * len(quantiles)
    return [time_ms] if return_mode == "all" and quantiles is None else time_ms


def do_bench_cudagraph(fn: Callable[[], Any], rep: float = 20, *args: Any, **options: Any) -> Any:
    return do_bench(fn, 0, rep, *args, **options)


def do_bench_npu(fn: Callable[[], Any], *repeats: Any, **options: Any) -> float:
    """In simulated microseconds, as release 3.2.0 has it here."""
    return _simulated_us(fn)


def do_bench_each(funcs: Any, *repeats: Any, **options: Any) -> float | list[float]:
    """The backend's own `do_bench_npu`, which gives milliseconds, and also takes a list."""
    times_ms = list(map(do_bench, funcs if isinstance(funcs, list) else [funcs]))
    return times_ms[0] if len(times_ms) == 1 else times_ms


def assert_close(x: Any, y: Any, atol: Any = None, rtol: Any = None, err_msg: str = "") -> None:
    actual, expected = (torch.as_tensor(value).detach().cpu() for value in (x, y))
    atol, rtol = (given(actual.dtype) if callable(given) else given for given in (atol, rtol))
    torch.testing.assert_close(
        *torch.broadcast_tensors(actual.double(), expected.double()),
        atol=1e-2 if atol is None else atol,
        rtol=rtol or 0.0,
        equal_nan=True,
        msg=lambda text: f"{err_msg} {text}".lstrip(),
    )


@dataclass
class Benchmark:
    x_names: Sequence[str]
    x_vals: Sequence[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: dict[str, Any] = field(default_factory=dict)
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Any = None


@dataclass
class Mark:
    """Prints and saves each benchmark's table. It draws no plot, and says so if asked for one."""

    fn: Callable[..., Any]
    benchmarks: Benchmark | Sequence[Benchmark]

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str = "",
        return_df: bool = False,
        diff_col: bool = False,
        save_precision: int = 6,
        **keywords: Any,
    ) -> None:
        if not session.runs_benchmarks:
            return
        if return_df:
            raise unsupported("return_df, as the tables are no data frames here,")
        if show_plots:
            warn("no plot is drawn; use print_data or save_path")
        benchmarks = self.benchmarks
        for benchmark in [benchmarks] if isinstance(benchmarks, Benchmark) else benchmarks:
            rows = [[*benchmark.x_names, *benchmark.line_names]]
            rows += [self._row(benchmark, x, keywords, save_precision) for x in benchmark.x_vals]
            if print_data:
                widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
                print(f"{benchmark.plot_name} (from simulated time):")
                print(*("  ".join(map(str.rjust, row, widths)) for row in rows), sep="\n")
            if save_path:
                Path(save_path).mkdir(parents=True, exist_ok=True)
                with Path(save_path, f"{benchmark.plot_name}.csv").open("w", newline="") as file:
                    csv.writer(file).writerows(rows)

    def _row(
        self, benchmark: Benchmark, x: Any, keywords: dict[str, Any], decimals: int
    ) -> list[str]:
        xs = x if isinstance(x, list | tuple) else [x] * len(benchmark.x_names)
        given = dict(zip(benchmark.x_names, xs, strict=True)) | benchmark.args | keywords
        results = (self.fn(**given, **{benchmark.line_arg: line}) for line in benchmark.line_vals)
        # A function may return its least and greatest figures after the usual one.
        figures = (result[0] if isinstance(result, list | tuple) else result for result in results)
        return [*map(str, xs), *(f"{figure:.{decimals}f}" for figure in figures)]


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[..., Mark]:
    return partial(Mark, benchmarks=benchmarks)


def __getattr__(name: str) -> NoReturn:
    raise unknown_name("triton.testing", name)
