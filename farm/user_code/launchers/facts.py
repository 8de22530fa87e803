"""What a sweep can choose in a launcher's launches."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any

Config = Mapping[str, Any]  # as a trial's params


@dataclass(frozen=True)
class LauncherFacts:
    kernels: tuple[str, ...] = ()  # the names of its Triton kernels
    constants: tuple[tuple[str, str], ...] = ()  # a kernel's name, and one of its constexprs
    options: tuple[str, ...] = ()  # Triton's launch options, if it is in that language
    configs: tuple[tuple[Config, ...], ...] = ()  # of each autotuner that it goes through

    def has(self, name: str) -> bool:
        """Whether it is a constexpr or a launch option, plainly or as `kernel.NAME`."""
        kernel, _, plain = name.rpartition(".")
        if kernel and kernel not in self.kernels:
            return False
        is_constant = any(n == plain and kernel in ("", owner) for owner, n in self.constants)
        return is_constant or plain in self.options or name in self.configured_names

    @property
    def configured_names(self) -> list[str]:
        return list(dict.fromkeys(n for each in self.configs for config in each for n in config))


def configs_as_params(
    tuners: Sequence[Any], constexprs: Mapping[str, Collection[str]]
) -> tuple[tuple[Config, ...], ...]:
    """`constexprs` are those of each kernel that is launched. A name that several take is given
    its kernel's."""
    owners = Counter(name for names in constexprs.values() for name in names)
    found = []
    for tuner in tuners:
        kernel, settings = tuner.base_fn.__name__, [each.all_kwargs() for each in tuner.configs]
        varying = {
            name
            for name in set().union(*settings)
            if any(other.get(name) != settings[0].get(name) for other in settings)
        }
        configs = []
        for config, own in zip(tuner.configs, settings, strict=True):
            varied = {name: value for name, value in own.items() if name in varying}
            params = {}
            for name, value in (config.chosen() | varied).items():
                is_shared = owners.get(name, len(constexprs)) > 1  # any kernel takes an option
                if _is_plain(value):
                    params[f"{kernel}.{name}" if is_shared else name] = value
            configs.append(params)
        if len(configs) > 1 and any(configs):
            found.append(tuple({repr(config): config for config in configs}.values()))
    return tuple(found)


def _is_plain(value: Any) -> bool:
    """Any other value, such as a dtype, is left to the autotuner."""
    return type(value) in (bool, int, str) or (type(value) is float and isfinite(value))
