"""Shows progress on standard error: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from vidgraph.pipeline.progress import Progress, ProgressCallback

_FIRST_LINES_S, _LATER_LINES_S = 5, 60


def describe(progress: Progress) -> str:
    total = "?" if progress.videos_total is None else f"{progress.videos_total:,}"
    parts = [f"{progress.videos_finished:,}/{total} videos"]
    if progress.videos_not_done:
        parts.append(f"{progress.videos_not_done:,} partial or failed")
    if progress.frames:
        parts.append(f"{progress.frames_per_s:,.1f} frames/s")
    elif not progress.videos_finished:
        parts.append("starting")
    if progress.seconds_left is not None:
        parts.append(f"{timedelta(seconds=round(progress.seconds_left))} left")
    return ", ".join(parts)


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (bars.SpinnerColumn(), bars.BarColumn(), bars.TextColumn("{task.description}"))
    with bars.Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
    ) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda progress: bar.update(
            task,
            description=describe(progress),
            total=None if progress.share is None else 1,
            completed=progress.share,
        )


class _Lines:
    """Often at first, and once a minute in a long job."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._due = self._started

    def __call__(self, progress: Progress) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + min(max((now - self._started) / 4, _FIRST_LINES_S), _LATER_LINES_S)
            print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {describe(progress)}", file=sys.stderr)
