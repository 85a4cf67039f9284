"""Prints an output folder's status."""

import json
from dataclasses import asdict
from datetime import timedelta

from vidgraph.cli.wording import count, printable
from vidgraph.store.snapshot import Snapshot
from vidgraph.store.status import read_status

_PROBLEMS_SHOWN = 50
_STATES = {
    "running": "A run is at work",
    "interrupted": "The last run was interrupted; the same command resumes it",
    "unfinished": "A run on another machine is at work, or was interrupted",
}


def print_status(out: str, *, as_json: bool) -> None:
    status = read_status(Snapshot.open(out))
    if as_json:
        print(json.dumps(asdict(status), indent=2))
        return
    print(
        f"{count(status.videos, 'video')} in {status.out}: {status.done:,} done, "
        f"{status.partial:,} partial, {status.failed:,} failed."
    )
    length = timedelta(seconds=round(status.duration_s))
    print(f"{length} of video, {count(status.frames_analysed, 'frame')} analysed.")
    if status.state in _STATES:
        left = status.videos_left
        print(_STATES[status.state] + ("." if left is None else f": {count(left, 'video')} left."))
    if status.updating:
        print("An update is unfinished. Until it ends, the tables have the earlier settings.")
    if total_s := sum(status.stage_seconds.values()):
        print("\nTime per stage, summed over the workers:")
        for stage, seconds in status.stage_seconds.items():
            print(f"  {stage:<8}{seconds:>12,.1f} s {seconds / total_s:>5.0%}")
    if status.problems:
        print()
    for problem in status.problems[:_PROBLEMS_SHOWN]:
        print(printable(f"{problem['status']:<8}{problem['uri']}: {problem['error']}"))
    if (more := len(status.problems) - _PROBLEMS_SHOWN) > 0:
        print(f"... and {more:,} more, which --json lists.")
