"""The hashes that name trials. Stores hold them, so the texts that are hashed must never change."""

import json
from collections.abc import Collection, Mapping
from hashlib import blake2b
from typing import Any

from farm.ops.case import Shape
from farm.ops.tile_forms import tile_text


def params_key(params: Mapping[str, Any], names: Collection[str]) -> str:
    return ",".join(
        f"{name}={json.dumps(params[name])}" for name in sorted(params) if name in names
    )


def problem_id(device: str, op: str, shape: Shape, dtype: str, params: str) -> str:
    return _hash(f"{device}|{op}|{tile_text(shape)}|{dtype}|{params}", 8)


def trial_id(problem: str, kernel: str, tile: str, loop_order: str, params: str) -> str:
    return _hash(f"{problem}|{kernel}|{tile}|{loop_order}|{params}", 8)


def circumstances(
    source_digest: str, profile_digest: str, seed: int, rtol: float | None, atol: float | None
) -> str:
    """What can change a trial's result, apart from the trial itself."""
    return _hash(f"{source_digest}|{profile_digest}|{seed}|{rtol}|{atol}", 12)


def fingerprint(trial: str, circumstances_hash: str) -> str:
    return _hash(f"{trial}|{circumstances_hash}", 12)


def _hash(text: str, size_bytes: int) -> str:
    return blake2b(text.encode(), digest_size=size_bytes).hexdigest()
