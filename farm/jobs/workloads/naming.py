"""A step's job is named after its model and its options, so that runs can be told apart."""

import os
import re
from pathlib import Path

from farm.jobs.workloads.architecture import Architecture
from farm.jobs.workloads.config_file import ConfigKeys
from farm.jobs.workloads.step.card import Serving


def model_title(file: ConfigKeys, model: Architecture) -> str:
    """A plain `config.json` may lie in any folder, so a folder's name counts only if it is apt."""
    path = Path(os.path.abspath(file.path))
    if stem := re.sub(r"[-_.]?config$", "", path.stem, flags=re.IGNORECASE):
        return stem
    family = model.model_type.removesuffix("_text")
    # The hub's cache keeps a model in models--MAKER--NAME/snapshots/REVISION.
    folder = path.parents[2] if path.parent.parent.name == "snapshots" else path.parent
    for place in (folder.name, str(file.get("_name_or_path") or "")):
        name = re.split(r"--|[/\\]", place.rstrip("/\\"))[-1][:80]
        is_sized = re.search(r"(?<![a-z0-9])[\d.x]*\d[bm](?![a-z0-9])", name.lower())
        if is_sized or family[:3] in name.lower() or (name and place.startswith("models--")):
            return name
    return f"{family}-{billions(model.weights)}b"


def billions(weights: int) -> str:
    return f"{round(weights / 1e9, 1 if weights > 1e9 else 2):g}"


def phase(model: Architecture, serving: Serving) -> str:
    if model.is_encoder:
        return "encoding"
    return "decoding" if serving.requests.tokens == 1 else "prefill"


def job_name(title: str, model: Architecture, serving: Serving, *others: str | None) -> str:
    """`others` are the options that are not the step's own, such as the device."""
    requests = serving.requests
    sizes = {"tp": serving.tp, "ep": serving.ep, "batch": requests.batch, "tokens": requests.tokens}
    sizes["context"] = requests.context if requests.context > requests.tokens else 1
    options = [f"{name}{size}" for name, size in sizes.items() if size > 1]
    return "_".join(filter(None, (title, phase(model, serving), *options, serving.scheme, *others)))
