"""Puts a trial's constants and launch options into the launches of an untouched launcher.

It works alike on the farm's Triton, on upstream's and on the vendor's.
"""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

_LAUNCH_KEYWORDS = ("grid", "warmup")


class PrunedConfig(ValueError):
    """The kernel's own `prune_configs_by` rules the trial's config out for these arguments."""


class Choices:
    """A name in `chosen` is a constexpr or one of the `options`. `kernel.NAME` is one kernel's.

    The `dropped` options are left out of every launch, since this Triton does not know them.
    `on_launch` is given each launch's jit function, its arguments by name, and its keywords.
    """

    def __init__(
        self,
        chosen: Mapping[str, Any],
        options: Collection[str],
        dropped: Collection[str] = (),
        on_launch: Callable[[Any, Mapping[str, Any], dict[str, Any]], None] | None = None,
    ) -> None:
        self._on_launch = on_launch
        self._chosen, self._options, self._dropped = chosen, options, dropped
        self.used: set[str] = set()
        self.stale_grids: dict[str, str] = {}  # by constexpr: a kernel whose grid did not follow it
        self.autotuned: dict[str, set[str]] = {}  # by kernel: what its autotuner's configs set
        self._narrowed: set[Any] = set()

    @contextmanager
    def applied(self, runtime: Any) -> Iterator[None]:
        """`runtime` is `triton.runtime`. Its launches follow the choices while this is held."""
        with ExitStack() as self._undoing:
            for kind, run in (
                (runtime.JITFunction, self._run_jit),
                (runtime.Heuristics, self._run_heuristics),
                (runtime.Autotuner, self._run_autotuner),
            ):
                self._replace(kind, "run", self._before(run, kind.run))
            yield

    def _replace(self, owner: Any, name: str, value: Any) -> None:
        self._undoing.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    @staticmethod
    def _before(change: Callable[..., Any], usual: Callable[..., Any]) -> Callable[..., Any]:
        def run(kernel: Any, /, *args: Any, **keywords: Any) -> Any:
            arguments = list(args)
            change(kernel, arguments, keywords)
            return usual(kernel, *arguments, **keywords)

        return run

    def _wanted(self, kernel: Any, also: Collection[str] = ()) -> dict[str, Any]:
        """The choices that concern this kernel, by their plain names."""
        while not hasattr(kernel, "params"):  # a decorator's `fn` is what it decorates
            kernel = kernel.fn
        takes = {p.name for p in kernel.params if p.is_constexpr} | set(also)
        takes |= set(self._options) - set(kernel.arg_names)
        wanted = {}
        for key in sorted(self._chosen, key=lambda key: "." in key):  # the narrower name wins
            owner, _, name = key.rpartition(".")
            if name in takes and owner in ("", kernel.fn.__name__):
                wanted[name] = self._chosen[key]
                self.used.add(key)
        return wanted

    def _put(
        self, kernel: Any, wanted: Mapping[str, Any], args: list[Any], keywords: dict[str, Any]
    ) -> None:
        for name, value in wanted.items():
            if name in kernel.arg_names[: len(args)]:
                place = kernel.arg_names.index(name)
                old, args[place] = args[place], value
            else:
                old, keywords[name] = keywords.get(name), value
            if _is_stale(keywords.get("grid"), old, value, [*args, *keywords.values()]):
                function = getattr(kernel, "base_fn", kernel.fn)
                self.stale_grids[name] = getattr(function, "__name__", "the kernel")

    def _run_jit(self, kernel: Any, args: list[Any], keywords: dict[str, Any]) -> None:
        self._put(kernel, self._wanted(kernel), args, keywords)
        for name in set(self._dropped) - {*kernel.arg_names, *_LAUNCH_KEYWORDS}:
            keywords.pop(name, None)
        if self._on_launch:
            values = dict(zip(kernel.arg_names, args, strict=False)) | keywords
            self._on_launch(kernel, values, keywords)

    def _run_heuristics(self, kernel: Any, args: list[Any], keywords: dict[str, Any]) -> None:
        """A rule such as `K % BLOCK_K == 0` must see the chosen value."""
        wanted = self._wanted(kernel)
        if kernel not in self._narrowed:
            self._narrowed.add(kernel)
            fixed = {name: _constantly(wanted[name]) for name in kernel.values if name in wanted}
            self._replace(kernel, "values", {**kernel.values, **fixed})
        if _tunes(kernel.fn):  # an autotuner refuses a name that its configs have too
            wanted = _given(kernel, wanted, args, keywords)
        self._put(kernel, wanted, args, keywords)

    def _run_autotuner(self, tuner: Any, args: list[Any], keywords: dict[str, Any]) -> None:
        configured = {name for config in tuner.configs for name in config.kwargs}
        wanted = self._wanted(tuner, also=configured)
        given = _given(tuner, wanted, args, keywords)
        self._put(tuner, given, args, keywords)
        wanted = {name: value for name, value in wanted.items() if name not in given}
        if not tuner.configs:  # it invents tilings for the constants that nothing gives
            keywords.update(wanted)
        elif wanted and tuner not in self._narrowed:
            self._narrowed.add(tuner)
            had_several = len(tuner.configs) > 1
            self._replace(tuner, "configs", _narrowed(tuner.configs, wanted))
            self._replace(tuner, "cache", {})
            prune = getattr(tuner, "early_config_prune", None)
            named = dict(zip(tuner.arg_names, args, strict=False))
            # An autotuner does not prune a lone config, but this one may be wrong for the sizes.
            if prune and had_several and not prune(list(tuner.configs), named, **keywords):
                raise PrunedConfig("the kernel's own `prune_configs_by` rules this config out")
        names = {name for config in tuner.configs for name in config.all_kwargs()}
        self.autotuned[tuner.base_fn.__name__] = names


def _constantly(value: Any) -> Callable[[Any], Any]:
    return lambda _: value


def _tunes(kernel: Any) -> bool:
    """Whether an autotuner lies among the decorators from this one inwards."""
    return not hasattr(kernel, "params") and (hasattr(kernel, "configs") or _tunes(kernel.fn))


def _given(
    kernel: Any, wanted: Mapping[str, Any], args: list[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """The choices for which the launch itself has a value."""
    given = {*kernel.arg_names[: len(args)], *keywords}
    return {name: value for name, value in wanted.items() if name in given}


def _narrowed(configs: list[Any], wanted: Mapping[str, Any]) -> list[Any]:
    """The config that the choices spell out, or else each config with the choices put in."""
    defaults = type(configs[0])({}).all_kwargs()
    for config in configs:
        has = config.all_kwargs()
        own = {n for n, value in has.items() if n in config.kwargs or value != defaults.get(n)}
        if own <= wanted.keys() and wanted.items() <= has.items():
            return [config]
    changed: dict[str, Any] = {}
    for config in map(copy.copy, configs):
        config.kwargs = dict(config.kwargs)
        for name, value in wanted.items():
            is_attribute = name not in config.kwargs and name in config.all_kwargs()
            (vars(config) if is_attribute else config.kwargs)[name] = value
        changed.setdefault(repr(sorted(config.all_kwargs().items())), config)
    return list(changed.values())


def _is_stale(grid: Any, old: Any, new: Any, arguments: list[Any]) -> bool:
    """Whether a grid of fixed sizes looks as if an argument was divided by the old value."""
    if not (isinstance(grid, tuple | list) and type(old) is type(new) is int and min(old, new) > 0):
        return False
    sizes = [size for size in arguments if type(size) is int and size > old]
    return any(-(-size // old) in grid and -(-size // new) not in grid for size in sizes)
