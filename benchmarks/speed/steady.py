"""A job's rate once it is under way, through the Python API. It prints its figures as JSON.

python -m benchmarks.speed.steady VIDEOS OUT [CONFIG.yaml]
"""

import json
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import psutil

import vidgraph
from benchmarks.speed.measure import Figures
from vidgraph.pipeline.progress import Progress

_STEADY_SHARES = (0.25, 0.9)  # of the videos, finished
_ROLES = {"ray::Detector": "detector", "ray::Predictor": "predicate models", "ray::": "tasks"}


@dataclass(frozen=True, slots=True)
class _Moment:
    time_s: float
    frames: int
    core_s: Counter[str]


def _core_seconds() -> Counter[str]:
    seconds = Counter(driver=sum(psutil.Process().cpu_times()[:2]))
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, IndexError):
            title = process.cmdline()[0]
            role = next((role for start, role in _ROLES.items() if title.startswith(start)), "Ray")
            seconds["Ray" if "Agent" in title else role] += sum(process.cpu_times()[:2])
    return seconds


def steady(videos: str, out: str, config: str | None = None) -> Figures:
    moments: list[_Moment] = []

    def note(progress: Progress) -> None:
        finished = progress.videos_finished / (progress.videos_total or float("inf"))
        if len(moments) < sum(finished >= share for share in _STEADY_SHARES):
            moments.append(_Moment(time.perf_counter(), progress.frames, _core_seconds()))

    summary = vidgraph.run(videos, out, config=config, progress=note)
    if not summary.ok or len(moments) < 2 or moments[0].frames == moments[1].frames:
        sys.exit(f"The job failed, or had too few videos to become steady: {summary}")
    first, last = moments
    frames = last.frames - first.frames
    return {
        "frames": frames,
        "frames_per_s": frames / (last.time_s - first.time_s),
        "core_ms_per_frame": {
            role: round(1000 * (seconds - first.core_s[role]) / frames, 2)
            for role, seconds in last.core_s.items()
        },
        "whole_job": {"frames": summary.frames, "wall_s": summary.seconds},
        "stage_seconds": summary.stage_seconds,
    }


if __name__ == "__main__":
    print(json.dumps(steady(*sys.argv[1:])))
