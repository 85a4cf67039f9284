"""What an output folder holds and whether a run is at work on it. Safe at any moment."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from vidgraph.store.ledger import LEDGER
from vidgraph.store.parts import read_small_files
from vidgraph.store.snapshot import Snapshot

# By whether the writer is alive, which is not known of one on another machine.
_STATES = {True: "running", False: "interrupted", None: "unfinished"}


@dataclass(frozen=True, slots=True)
class Status:
    out: str
    format_version: int
    state: str  # `finished`, or one of `_STATES`
    updating: bool  # the figures are then those from before the update
    videos: int
    done: int
    partial: int
    failed: int
    videos_left: int | None  # for a run that has not finished, once it has listed its inputs
    duration_s: float
    frames_analysed: int
    stage_seconds: dict[str, float]
    problems: list[dict[str, str]]  # video_id, uri, status and error of each that is not done
    tables: list[str]
    config: dict[str, Any]


def read_status(snapshot: Snapshot) -> Status:
    statuses: Counter[str] = Counter()
    problems = []
    duration_s, frames = 0.0, 0
    for table in read_small_files(snapshot.filesystem, snapshot.files("videos")):
        for row in table.to_pylist():
            statuses[row["status"]] += 1
            duration_s += row["duration_s"] or 0
            frames += row["frames_analysed"] or 0
            if row["status"] != "done":
                problems.append({key: row[key] for key in ("video_id", "uri", "status", "error")})
    seconds: dict[str, float] = {}
    for table in read_small_files(snapshot.filesystem, snapshot.files(LEDGER)):
        for stages in table["seconds"].to_pylist():
            for stage, spent in stages:
                seconds[stage] = seconds.get(stage, 0) + spent
    run = snapshot.manifest.run
    return Status(
        out=snapshot.folder.shown,
        format_version=snapshot.manifest.format_version,
        state=_STATES[run.owner.is_alive()] if run else "finished",
        updating=snapshot.manifest.update is not None,
        videos=statuses.total(),
        done=statuses["done"],
        partial=statuses["partial"],
        failed=statuses["failed"],
        videos_left=run.videos_left if run else 0,
        duration_s=duration_s,
        frames_analysed=frames,
        stage_seconds=dict(sorted(seconds.items(), key=lambda item: -item[1])),
        problems=sorted(problems, key=lambda problem: problem["uri"]),
        tables=list(snapshot.tables),
        config=snapshot.config,
    )
