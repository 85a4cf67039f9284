"""Errors that users read. Their text names the value, the expectation and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class VidgraphError(Exception):
    """A failure with a message fit to show without a traceback."""


class UsageError(VidgraphError):
    """A wrong call, config or input path."""


class SetupError(VidgraphError):
    """A fault of the set-up, such as bad weights or a full disk, that would fail every video."""


class VideoError(VidgraphError):
    """One video or track file cannot be used. The rest of the job goes on."""


def suggest(word: str, known: Iterable[str], *, list_up_to: int = 12) -> str:
    """A sentence that names the nearest known word, or all of them if they are few."""
    options = sorted(known)
    if nearest := get_close_matches(word.lower(), options, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if 0 < len(options) <= list_up_to:
        return f"Choose from: {', '.join(options)}."
    nearest = get_close_matches(word.lower(), options, n=1, cutoff=0)
    return f"The nearest known is {nearest[0]!r}." if nearest else ""
