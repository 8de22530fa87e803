"""The keys of a job file. Axes stay as typed here, since only the op can tell what they mean."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from farm.base.errors import InputError, unknown_word
from farm.base.yaml_file import shown
from farm.jobs.values import as_integer, whole_number
from farm.ops.params import one_of

MAX_COUNT = 1_000_000_000
MAX_REMARK_CHARACTERS = 1_000  # of each text in `left_out`, `untimed` and `notes`


def _text(value: Any) -> str:
    if isinstance(value, list | dict) or not str(value).strip():
        raise InputError(f"expected text, got {shown(value)}")
    return str(value)


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise InputError(f"expected a number, got {value}")
    return value


def _verify(value: Any) -> str | int:
    count = as_integer(value)
    if type(count) is int and count > 0:
        return count
    word = str(count).strip().lower()
    if word in ("all", "true", "yes", "on"):
        return "all"
    if word in ("none", "false", "no", "off", "0"):
        return "none"
    raise InputError(unknown_word("value", value, ["all", "none"]) + ", or a number of trials")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value


Text = Annotated[str, BeforeValidator(_text)]
Seconds = Annotated[float, Field(gt=0, le=1e7), BeforeValidator(_number)]
Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_number)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_left_out(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        optional = {name for name, info in cls.model_fields.items() if not info.is_required()}
        return {k: value for k, value in data.items() if value is not None or k not in optional}


class SweepModel(_Section):
    op: Any
    name: Text | None = None
    count: Annotated[int, BeforeValidator(lambda n: whole_number(n, 1, MAX_COUNT))] | None = None
    board_us: Annotated[float, Field(gt=0, le=1e12), BeforeValidator(_number)] | None = None
    kernel: Any = None
    shapes: Any = None
    dtypes: Any = None
    tiles: Any = None
    slots: dict[str, Any] = {}
    search: Annotated[str, BeforeValidator(one_of("product", "each", "guided"))] = "product"
    budget: Annotated[int, BeforeValidator(lambda value: whole_number(value))] | None = None
    loop_orders: Any = None
    params: dict[str, Any] = {}
    where: Text | None = None
    sample: Annotated[int, BeforeValidator(lambda value: whole_number(value))] | None = None
    rtol: Tolerance | None = None
    atol: Tolerance | None = None
    timeout: Seconds | None = None


class JobModel(_Section):
    name: Text | None = None
    devices: Any = None
    seed: Annotated[int, BeforeValidator(lambda value: whole_number(value, 0, 2**63 - 1))] = 0
    verify: Annotated[Literal["all", "none"] | int, BeforeValidator(_verify)] = 10
    timeout: Seconds = 300.0
    search: Annotated[str, BeforeValidator(one_of("product", "guided"))] = "product"
    left_out: Any = None
    untimed: Any = None
    notes: Any = None
    sweeps: Annotated[list[SweepModel], BeforeValidator(_listed)]
