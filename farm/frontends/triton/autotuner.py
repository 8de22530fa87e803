"""`@triton.autotune`: tries each config in simulated time, and keeps the fastest."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any

import torch

from farm.base.errors import FarmError
from farm.base.text import and_more
from farm.device_sim import KernelFault, RuleViolation
from farm.frontends import launching, session
from farm.frontends.kernel import Call, Unsupported, frozen
from farm.frontends.session import Tried, Tuning
from farm.frontends.torch_npu.device import host_of
from farm.frontends.tracing.faults import place, warn
from farm.frontends.triton import tilings
from farm.frontends.triton.arguments import WrongArgument
from farm.frontends.triton.decorators import Decorated, Heuristics
from farm.frontends.triton.errors import LaunchError, MLIRCompilationError
from farm.frontends.triton.kernel import tuned_names
from farm.frontends.triton.options import NAMES, is_set
from farm.frontends.triton.parsing import CompilationError

_INVENTING_MODULE = "triton.backends.ascend.runtime"
_DEFAULTS = {"num_warps": 4, "num_stages": 2, "num_ctas": 1}
_SENTENCE_END = re.compile(r"\n|\. (?=[A-Z])")
_MOST_REASONS = 12  # in the error for a kernel none of whose configs runs
# Why a config is dropped, by its error. The first that applies counts.
_VERDICTS = (
    (MLIRCompilationError, "overflows"),
    (LaunchError, "refused"),
    (Unsupported, "unsupported"),
    (CompilationError, "does not compile"),
    (KernelFault, "faults"),
    (RuleViolation, "refused"),
)


class Config:
    """`kwargs` holds constants of the kernel, and may hold launch options too."""

    def __init__(
        self,
        kwargs: dict[str, Any],
        num_warps: int = _DEFAULTS["num_warps"],
        num_stages: int = _DEFAULTS["num_stages"],
        num_ctas: int = _DEFAULTS["num_ctas"],
        *,
        pre_hook: Callable[[dict[str, Any]], Any] | None = None,
        **options: Any,
    ) -> None:
        self.kwargs, self.pre_hook = kwargs, pre_hook
        self.num_warps, self.num_stages, self.num_ctas = num_warps, num_stages, num_ctas
        vars(self).update({"maxnreg": None, "multibuffer": None} | options)

    def all_kwargs(self) -> dict[str, Any]:
        options = {n: value for n, value in vars(self).items() if n in NAMES and value is not None}
        return options | self.kwargs

    def chosen(self) -> dict[str, Any]:
        """All but the options that were left at their defaults."""
        options = self.all_kwargs().items()
        return self.kwargs | {n: value for n, value in options if _DEFAULTS.get(n) != value}

    def __str__(self) -> str:
        return ", ".join(f"{n}: {value}" for n, value in (self.kwargs | self.all_kwargs()).items())


class Autotuner(Decorated):
    def __init__(
        self,
        fn: Any,
        arg_names: Any,
        configs: Sequence[Config] | None,
        key: Sequence[str] | Mapping[str, str],
        reset_to_zero: Sequence[str] | None = None,
        restore_value: Sequence[str] | None = None,
        pre_hook: Callable[..., Any] | None = None,
        post_hook: Callable[..., Any] | None = None,
        prune_configs_by: Mapping[str, Any] | None = None,
        *measuring: Any,
        hints: Mapping[str, Any] | None = None,
        **named_measuring: Any,
    ) -> None:
        """How to measure, by `warmup`, `rep` or `do_bench`, changes no simulated time."""
        super().__init__(fn)
        self.configs = list(configs or ())
        self.keys = list(key.values() if isinstance(key, Mapping) else key)
        self.reset_to_zero, self.restore_value = reset_to_zero or [], restore_value or []
        self.pre_hook, self.post_hook = pre_hook or self._zero, post_hook
        # Libraries subclass the vendor's autotuner, and read or replace these attributes.
        self.user_defined_pre_hook, self.user_defined_post_hook = bool(pre_hook), bool(post_hook)
        pruning = prune_configs_by or {}
        self.early_config_prune = pruning.get("early_config_prune")
        self.perf_model, self.configs_top_k = pruning.get("perf_model"), pruning.get("top_k", 1.0)
        self._hints = hints or {}
        self.cache: dict[tuple[Any, ...], Config] = {}
        self.configs_timings: dict[Config, list[float]] = {}  # simulated, in milliseconds
        self._cached_for = ""  # the digest of the chip profile

    def run(self, /, *args: Any, **keywords: Any) -> Any:
        self.nargs = self._named(args)
        if launching.passes_over(self):
            config = [*self.configs, Config(dict.fromkeys(self._open_parameters(keywords), 1))][0]
        elif len(self.configs) == 1 and not self._open_parameters(keywords):
            config = self.configs[0]
        else:
            config = self._tuned(args, keywords)
        self.best_config = config
        return self._run_with(config, args, keywords)

    def warmup(self, /, *args: Any, **keywords: Any) -> list[Any]:
        self.nargs = self._named(args)
        configs = self.prune_configs(keywords)
        return [self.fn.warmup(*args, **self._with(config, keywords)) for config in configs]

    def prune_configs(self, keywords: Mapping[str, Any]) -> list[Config]:
        kept = self.configs
        if prune := self.early_config_prune:
            kept = list(prune(kept, self.nargs, **keywords))
        if model := self.perf_model:
            top_k = self.configs_top_k
            top_k = int(len(self.configs) * top_k) if isinstance(top_k, float) else top_k
            known = self.nargs | dict(keywords)
            kept = sorted(kept, key=lambda config: model(**known | config.all_kwargs()))[:top_k]
        return kept

    def _with(self, config: Config, keywords: Mapping[str, Any]) -> dict[str, Any]:
        if twice := sorted(config.kwargs.keys() & keywords.keys()):
            raise WrongArgument(
                f"{place()}: both a config and the launch give {', '.join(twice)}; "
                "leave that to the config"
            )
        # A kernel may have a parameter `num_stages`, which needs even the default.
        wanted = {n: value for n, value in config.all_kwargs().items() if n in self.arg_names}
        return wanted | config.chosen() | dict(keywords)

    def _run_with(self, config: Config, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
        keywords = self._with(config, keywords)
        if config.pre_hook:
            config.pre_hook(self._named(args) | keywords)
        token = tuned_names.set(tuple(config.all_kwargs()))
        try:
            return self.fn.run(*args, **keywords)
        finally:
            tuned_names.reset(token)

    def _zero(self, values: Mapping[str, Any], reset_only: bool = False) -> None:
        for name in self.reset_to_zero:
            if values.get(name) is not None:
                host_of(values[name]).zero_()

    def _open_parameters(self, keywords: Mapping[str, Any]) -> list[str]:
        """The constants that nothing gives, for which tilings are invented."""
        if self.configs and not self._hints.get("auto_gen_config"):
            return []
        given, inner = {*self.nargs, *keywords}, self.fn
        while isinstance(inner, Decorated):
            given |= set(inner.values if isinstance(inner, Heuristics) else ())
            inner = inner.fn
        parameters = self.jit_function.params
        return [p.name for p in parameters if not (p.has_default or p.name in given)]

    def _tuned(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Config:
        digest = session.chosen_profile().digest
        if self._cached_for not in ("", digest):  # a script may fill the cache before any launch
            self.cache.clear()
        self._cached_for = digest
        values = {n: value for n, value in (self.nargs | keywords).items() if n in self.arg_names}
        sizes = {name: values[name] for name in self.keys if name in values}
        dtypes = [str(value.dtype) for value in values.values() if hasattr(value, "dtype")]
        key = (*map(_hashable, sizes.values()), *dtypes)
        if key not in self.cache:
            words = [f"{name}={_brief(size)}" for name, size in sizes.items()]
            words += dict.fromkeys(dtype.removeprefix("torch.") for dtype in dtypes)
            best = self._best(args, keywords, sizes, ", ".join(words))
            self.pre_hook(self.nargs | self._with(best, keywords), reset_only=True)
            self.cache[key] = best
        return self.cache[key]

    def _best(
        self, args: tuple[Any, ...], keywords: dict[str, Any], sizes: dict[str, Any], key: str
    ) -> Config:
        tried: dict[Config, Tried] = {}
        errors: list[FarmError] = []

        def runtime_us(config: Config) -> float:
            try:
                tried[config] = self._trial(config, args, keywords)
            except tuple(kind for kind, _ in _VERDICTS) as error:
                verdict = next(word for kind, word in _VERDICTS if isinstance(error, kind))
                tried[config] = Tried(_text(config), verdict, _SENTENCE_END.split(str(error))[0])
                errors.append(error)
            return tried[config].runtime_us or inf

        open_parameters = self._open_parameters(keywords)
        kept = self.prune_configs(keywords) if self.configs else []
        for config in kept if self.configs or open_parameters else [Config({})]:
            runtime_us(config)
        if open_parameters:
            self._invent(open_parameters, sizes, runtime_us)
        self.configs_timings = {c: [(t.runtime_us or inf) / 1000] * 3 for c, t in tried.items()}
        best = min(tried, key=self.configs_timings.__getitem__, default=None)
        texts = {trial.config for trial in tried.values()}  # pruning may return copies
        pruned = [Tried(text, "pruned") for text in map(_text, self.configs) if text not in texts]
        profile = session.chosen_profile()
        tuning = Tuning(self.jit_function, profile, key, (*tried.values(), *pruned))
        for listener in session.tuning_listeners:
            listener(tuning)
        if best is None or len(errors) == len(tried):
            error = _none_runs(tuning, errors)
            launching.note_failure(self.jit_function, Call(profile=profile, tensors=()), error)
            raise error
        if is_set("TRITON_PRINT_AUTOTUNING"):
            print(f"The best config of {self.base_fn.__name__} by simulated time is {best}")
        return best

    def _invent(
        self, names: list[str], sizes: dict[str, Any], runtime_us: Callable[[Config], float]
    ) -> None:
        if not (self._hints or _INVENTING_MODULE in sys.modules):
            warn(f"a board invents tilings only after `import {_INVENTING_MODULE}`")
        largest = max((size for size in sizes.values() if isinstance(size, int)), default=0)
        tilings.search(self.base_fn, names, largest, lambda tiling: runtime_us(Config(tiling)))

    def _trial(self, config: Config, args: tuple[Any, ...], keywords: dict[str, Any]) -> Tried:
        values = self.nargs | self._with(config, keywords)
        has_hooks = self.pre_hook != self._zero or self.post_hook or config.pre_hook
        hooked = values.values() if has_hooks or self.reset_to_zero else ()
        hosts = [host_of(value) for value in hooked if isinstance(value, torch.Tensor)]
        failure = None
        with launching.undoing_writes(hosts), launching.rehearsal() as launches:
            self.pre_hook(values)
            try:
                self._run_with(config, args, keywords)
            except Exception as error:
                failure = error
                raise
            finally:
                if self.post_hook:
                    self.post_hook(values, exception=failure)
        if not launches:  # its grid is empty
            return Tried(_text(config), "launches nothing")
        *_, launch = launches
        assert launch.compiled
        runtime_us = launch.outcome.runtime_us
        return Tried(_text(config), "runs", "", runtime_us, launch.compiled.is_single_buffered)


def _none_runs(tuning: Tuning, errors: list[FarmError]) -> FarmError:
    if errors and len(set(map(str, errors))) == 1:  # the configs have nothing to do with it
        return errors[0]
    lines = [f"{place()}: no config of {tuning.kernel.function.__name__} runs for {tuning.key}"]
    for trial in tuning.trials[:_MOST_REASONS]:
        lines.append(f"  {trial.config}: {trial.verdict}: {trial.reason}".removesuffix(": "))
    lines += and_more(len(tuning.trials), _MOST_REASONS, "  {}")
    lines += ["The first in full:", *map(str, errors[:1])] * bool(errors)
    rule = next((error.rule for error in errors if isinstance(error, RuleViolation)), "compiler")
    return MLIRCompilationError(rule, "\n".join(lines))


def _hashable(value: Any) -> Any:
    return frozen(value) if isinstance(value, list | dict) else value


def _brief(value: Any) -> str:
    return "a tensor" if isinstance(value, torch.Tensor) else str(value)


def _text(config: Config) -> str:
    return ", ".join(f"{name}={value}" for name, value in config.chosen().items()) or "defaults"


def autotune(
    configs: Sequence[Config] | None,
    key: Sequence[str] | Mapping[str, str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    **options: Any,
) -> Callable[[Any], Autotuner]:
    return partial(
        Autotuner,
        arg_names=None,
        configs=configs,
        key=key,
        prune_configs_by=prune_configs_by,
        reset_to_zero=reset_to_zero,
        restore_value=restore_value,
        **options,
    )
