"""Trials and outcomes as plain tuples, which pickle several times as fast as their classes."""

from dataclasses import fields
from operator import attrgetter
from typing import Any

from farm.devices.trial import Trial
from farm.ops.case import Case
from farm.ops.outcome import PIPE_RATIO_COLUMNS, Outcome

Packed = tuple[Any, ...]

_CASE_FIELDS = [field.name for field in fields(Case)]
_TRIAL_FIELDS = [field.name for field in fields(Trial) if field.name != "case"]
_OUTCOME_FIELDS = [field.name for field in fields(Outcome) if field.name != "pipe_ratios"]
_outcome_fields = attrgetter(*_OUTCOME_FIELDS)

PACKED_OUTCOME_NAMES = (*_OUTCOME_FIELDS, *PIPE_RATIO_COLUMNS)

packed_trial = attrgetter(*_TRIAL_FIELDS, *(f"case.{name}" for name in _CASE_FIELDS))


def unpacked_trial(values: Packed) -> Trial:
    own = dict(zip(_TRIAL_FIELDS, values, strict=False))
    return Trial(**own, case=Case(*values[len(own) :]))


def packed_outcome(outcome: Outcome) -> Packed:
    return (*_outcome_fields(outcome), *map(outcome.pipe_ratios.get, PIPE_RATIO_COLUMNS))


def unpacked_outcome(values: Packed) -> Outcome:
    own = dict(zip(_OUTCOME_FIELDS, values, strict=False))
    ratios = zip(PIPE_RATIO_COLUMNS, values[len(own) :], strict=True)
    return Outcome(**own, pipe_ratios={name: ratio for name, ratio in ratios if ratio is not None})
