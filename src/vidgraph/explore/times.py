"""Times as people read and type them."""

import re

from vidgraph.schemas.errors import UsageError

_TIME = re.compile(r"(?:(?:(\d{1,6}):)?(\d{1,6}):)?(\d{1,9}(?:\.\d*)?|\.\d+)\s*s?", re.IGNORECASE)


def parse_time(text: str) -> float:
    """Seconds from `90`, `90.5s`, `1:30` or `0:01:30.5`."""
    if not (match := _TIME.fullmatch(text.strip())):
        raise UsageError(f"{text!r} is not a time. Write seconds, as in 90.5, or 1:30.5.")
    hours, minutes, seconds = match.groups("0")
    return 3600 * int(hours) + 60 * int(minutes) + float(seconds)


def format_time(seconds: float) -> str:
    """`1:30.5`, or `1:01:30.5` from an hour on."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    start = f"{hours}:{minutes:02}" if hours else str(minutes)
    return f"{start}:{tenths / 10:04.1f}"
