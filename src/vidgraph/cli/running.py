"""A job as the terminal sees it: its log lines, an interruption, and the closing summary."""

import logging
import shlex
import signal
import sys
from typing import TYPE_CHECKING, Any

import typer

from vidgraph.cli.wording import count, printable

if TYPE_CHECKING:
    from vidgraph.pipeline.api import RunSummary


class _LogLines(logging.Handler):
    """Looks standard error up for each line, since the progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


def run_job(inputs: list[str] | None, out: str, **settings: Any) -> "RunSummary":
    from vidgraph.pipeline.api import run

    logger = logging.getLogger("vidgraph")
    logger.handlers, logger.propagate = [_LogLines()], False
    logger.setLevel(logging.INFO)
    try:
        return run(inputs, out, **settings)
    except (KeyboardInterrupt, SystemExit) as stop:  # Ray turns SIGTERM into the second
        logger.warning("Stopped. Finished videos are kept; the same command does the rest.")
        number = signal.SIGINT if isinstance(stop, KeyboardInterrupt) else signal.SIGTERM
        raise typer.Exit(128 + number) from None


def print_summary(summary: "RunSummary") -> None:
    total = summary.done + summary.partial + summary.failed
    tally = f"{summary.done:,} done, {summary.partial:,} partial, {summary.failed:,} failed"
    print(f"{count(total, 'video')} in {summary.out}: {tally}.")
    if summary.processed:
        print(
            f"Processed {count(summary.processed, 'video')} and {count(summary.frames, 'frame')} "
            f"in {summary.seconds:,.1f} s."
        )
    else:
        print("Nothing to do: the output is up to date.")
    out = shlex.quote(summary.out)
    commands = {}
    if not summary.ok:
        commands[f"status {out}"] = "the causes; see also --retry-failed"
    if summary.done or summary.partial:
        commands[f'query {out} "* * *"'] = "the best relations"
        commands[f"report {out} -o report"] = "a site to browse"
    width = max(map(len, commands))
    print("Next:")
    for command, purpose in commands.items():
        print(f"  vidgraph {command:<{width}}  # {purpose}")
