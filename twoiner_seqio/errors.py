"""Errors that the user can fix."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """An error in the user's input or settings. Commands print it without a traceback."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`, or all of them if none is near."""
    by_lower_case = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]}?"
    return f"Choose from: {', '.join(sorted(by_lower_case.values()))}."


class Interrupted(Exception):  # noqa: N818
    """A signal stopped training, after a checkpoint was saved."""
