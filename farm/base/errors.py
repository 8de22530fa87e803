"""Errors that are shown to the user as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class FarmError(Exception):
    """Base of every error that the farm raises on purpose."""


class InputError(FarmError, ValueError):
    """Bad input: a job, chip profile, query or argument. Nothing was run."""


def did_you_mean(word: object, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown word, with the nearest known one if any is near."""
    by_lower_case = {choice.lower(): choice for choice in known}
    nearest = get_close_matches(str(word).lower(), by_lower_case, n=1, cutoff=0.5)
    return f"; did you mean {by_lower_case[nearest[0]]!r}?" if nearest else "."


def unknown_word(what: str, word: object, known: Iterable[str]) -> str:
    """Say that `word` is not a valid `what`, with the nearest valid one."""
    choices = list(known)
    hint = did_you_mean(word, choices)
    return f"unknown {what} {word!r}{hint} Valid: {', '.join(choices) or 'none'}"
