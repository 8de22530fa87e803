"""What a release offers to programs: Python names, commands, job keys and columns.

Run as a script, with that release's `farm` importable, it prints what `surface.json` holds.
"""

import dataclasses
import importlib
import inspect
import json
import re
import tempfile
from pathlib import Path

from typer.testing import CliRunner

import farm
from farm.cli import app
from farm.jobs.model import JobModel, SweepModel
from farm.kernels import kernels_of, params_of, swept_of
from farm.ops import OPS
from farm.store.schema import RESULT_SCHEMA, RUN_SCHEMA
from farm.store.views import VIEWS

MODULES = (
    "farm",
    "farm.aclnn",
    "farm.device_sim",
    "farm.device_sim.hazards",
    "farm.device_sim.timing",
    "farm.device_sim.values",
)
JOB = "{verify: all, sweeps: [{op: relu, shapes: [8, 64], loop_orders: [ij, ji], tiles: [4, 32]}]}"


def parameters(function):
    """Each parameter as `name:KIND`, followed by `=default` if it has one."""

    def default(value):
        is_plain = value is None or isinstance(value, bool | int | float | str | tuple)
        return f"={value!r}" if is_plain else "=..."

    return [
        f"{name}:{its.kind.name}" + ("" if its.default is its.empty else default(its.default))
        for name, its in inspect.signature(function).parameters.items()
    ]


def members(cls):
    """The public attributes that the farm's own classes give to `cls`."""
    own = [base for base in cls.__mro__ if base.__module__.startswith("farm")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    return sorted(name for name in names if not name.startswith("_"))


def python_names():
    """The parameters of each function, method and constructor; None for any other name."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            found[path] = parameters(value) if inspect.isroutine(value) else None
            if not inspect.isclass(value):
                continue
            if dataclasses.is_dataclass(value) or inspect.isfunction(value.__init__):
                # Only the farm can build a class whose constructor needs something private.
                needs = parameters(value)
                is_private = any(each.startswith("_") and "=" not in each for each in needs)
                found[path] = None if is_private else needs
            for member in members(value):
                attribute = getattr(value, member, None)
                is_method = inspect.isfunction(attribute) or inspect.ismethod(attribute)
                found[f"{path}.{member}"] = parameters(attribute) if is_method else None
    return found


def commands():
    """Each command's flags, and the words that its options choose among, as its help gives them."""

    def help_of(*command):
        return CliRunner().invoke(app, [*command, "--help"]).output

    def words(text):
        flags = re.findall(r"(?:^  |, )(--?[a-z-]+)", text, re.MULTILINE)
        return flags + "|".join(re.findall(r"[<\[]([a-z]+\|[a-z|]+)", text)).split("|")

    names = re.findall(r"^  (\w+)", help_of().partition("Commands:")[2], re.MULTILINE)
    helps = {"farm": help_of()} | {name: help_of(name) for name in names}
    return {name: list(filter(None, words(text))) for name, text in helps.items()}


def job_keys():
    keys = {"job": list(JobModel.model_fields), "sweep": list(SweepModel.model_fields)}
    for name, op in OPS.items():
        rank = op.ranks[-1]
        keys[name] = [
            *(f"{p.name}={p.default!r}{'*' * p.of_problem}" for p in params_of(op).values()),
            *(f"kernel {kernel}" for kernel in kernels_of(op)),
            f"default kernel {next(iter(kernels_of(op)))}",
            *(f"dtype {dtype}" for dtype in op.dtypes),
            *(f"shape axis {axis}" for axis in op.shape_axes(rank)),
            *(f"tile axis {axis}" for axis in swept_of(op).tile_form.axes(rank)),
            f"loop order {swept_of(op).loop_axes(rank)}",
        ]
    return keys


def columns():
    with tempfile.TemporaryDirectory() as folder:
        job, store = Path(folder, "job.yaml"), Path(folder, "store")
        job.write_text(JOB)
        farm.submit(job, store=store, local=True)
        schemas = {"result files": RESULT_SCHEMA, "run files": RUN_SCHEMA}
        schemas |= {view: farm.query(f"FROM {view}", store=store).schema for view in VIEWS}
        answers = {
            "summary": farm.summary(store=store),
            "export": farm.export(store=store),
            "compare": farm.compare("latest", "latest", store=store),
            "compare by": farm.compare("latest", store=store, by="loop_order"),
        }
        for name, answer in answers.items():
            for member in members(type(answer)):
                if hasattr(table := getattr(answer, member), "schema"):
                    schemas[f"{name} {member}"] = table.schema
    return {name: [f"{c.name}: {c.type}" for c in schema] for name, schema in schemas.items()}


def languages():
    farm.enable()
    return {
        name: [
            member
            for member, value in vars(importlib.import_module(name)).items()
            if not member.startswith("_")
            and not hasattr(value, "__file__")  # a module that the package imports for itself
            and getattr(value, "__module__", "farm.frontends").startswith("farm.frontends")
        ]
        for name in ("pypto", "pypto_pro.language")
    }


LISTS = {"commands": commands, "job keys": job_keys, "columns": columns, "languages": languages}

if __name__ == "__main__":
    parts = {"python": python_names()} | {name: read() for name, read in LISTS.items()}
    entries = {f"{part}/{name}": its for part in parts for name, its in parts[part].items()}
    lines = (f"{json.dumps(name)}: {json.dumps(its)}" for name, its in entries.items())
    print("{\n" + ",\n".join(lines) + "\n}")
