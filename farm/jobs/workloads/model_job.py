"""From a model's `config.json` and the requests that it serves, to a job."""

import os
from collections.abc import Iterator
from pathlib import Path

from farm.base.errors import InputError
from farm.base.text import counted
from farm.device_sim import Profile, load_profile
from farm.jobs.model import MAX_COUNT
from farm.jobs.values import MAX_SIZE, whole_number
from farm.jobs.workloads.architecture import left_out, read_architecture
from farm.jobs.workloads.config_file import ConfigFile
from farm.jobs.workloads.job_file import Workload, device_in_job, workload_of
from farm.jobs.workloads.step import Requests, Step
from farm.kernels.kernel import DEFAULT_DEVICE
from farm.ops.params import one_of
from farm.ops.products.matmul_product import WEIGHT_BITS

DECODING_CONTEXT = 4096  # keys of each request, unless the user says otherwise


def model_workload(
    path: Path,
    tp: int,
    requests: Requests,
    quant: str | None,
    device: str | Path | None,
    target: str | None,
) -> Workload:
    """The job for one step on one of `tp` cards. `path` is a `config.json`, or its folder."""
    cards, scheme = _positive("--tp", tp), _scheme(quant)
    given_device = os.path.expanduser(device or DEFAULT_DEVICE)
    profile = load_profile(given_device)
    config = ConfigFile(path / "config.json" if os.path.isdir(path) else path)
    model = read_architecture(config, cards)
    step = Step(model, requests, scheme)
    _check_sizes(config, step)

    place = Path(os.path.abspath(config.path))
    title = place.parent.name if place.stem == "config" else place.stem
    phase = "decoding" if requests.tokens == 1 else "prefill"
    about = (
        f"One {phase} step of {title} ({model.model_type}, {counted(model.layers, 'layer')}) on "
        f"{'one card' if cards == 1 else f'one of {cards} cards'}, in {scheme or model.dtype}: "
        f"{counted(requests.batch, 'request')} with {counted(requests.tokens, 'new token')} and "
        f"{counted(requests.context, 'key')} each. The card holds {_gib(step.weight_bytes)} of "
        f"weights and {_gib(step.cache_bytes)} of cache."
    )
    return workload_of(
        step.launches,
        name=f"{title}_{phase}",
        device=device_in_job(profile, given_device),
        about=about,
        left_out=left_out(config, model, cards, requests.context),
        notes=_warnings(config, step, profile, scheme, model.dtype),
        target=target,
    )


def _positive(flag: str, value: int) -> int:
    try:
        return whole_number(value)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def checked_requests(batch: int, tokens: int, context: int | None) -> Requests:
    tokens = _positive("--tokens", tokens)
    if context is None:
        context = DECODING_CONTEXT if tokens == 1 else tokens
    requests = Requests(_positive("--batch", batch), tokens, _positive("--context", context))
    if requests.context < tokens:
        raise InputError(
            f"--context {context} is less than --tokens {tokens}; a request's keys include those "
            "of its new tokens"
        )
    return requests


def _scheme(quant: str | None) -> str | None:
    try:
        scheme = one_of("none", *WEIGHT_BITS)(quant or "none")
    except InputError as error:
        raise InputError(f"--quant: {error}") from None
    return None if scheme == "none" else scheme


def _check_sizes(config: ConfigFile, step: Step) -> None:
    """Refuses a step whose job `farm submit` would refuse."""
    for launch in step.launches:
        try:
            if max(launch.shape) > MAX_SIZE or launch.count > MAX_COUNT:
                raise InputError(
                    f"{list(launch.shape)}, {launch.count:,} times, is past a job's limits"
                )
            launch.case()
        except InputError as error:
            raise InputError(
                f"{config.path}: the step is too large: {launch.name}: {error}"
            ) from None


def _warnings(
    config: ConfigFile, step: Step, profile: Profile, scheme: str | None, dtype: str
) -> Iterator[str]:
    if step.weight_bytes + step.cache_bytes > profile.memory_bytes:
        yield (
            f"The weights ({_gib(step.weight_bytes)}) and the cache ({_gib(step.cache_bytes)}) "
            f"exceed the memory of one {profile.name} ({_gib(profile.memory_bytes)}). "
            "Raise --tp, use --quant, or lower --batch or --context."
        )
    if config.get("quantization_config") and not scheme:
        yield (
            f"The model's quantization_config is not followed: this step is timed in {dtype}. "
            f"--quant takes {', '.join(WEIGHT_BITS)}; FP8 is not modelled."
        )


def _gib(size_bytes: int) -> str:
    return f"{size_bytes / 2**30:,.1f} GiB"
