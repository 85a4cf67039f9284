"""Runs `vidgraph` as a user would, and measures its whole tree of processes."""

import json
import os
import platform
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

# The generators of tracks and videos are the tests' own.
sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

_SAMPLE_S = 0.2


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float  # sampled, so up to 0.2 s of each process's last work is missed
    peak_mb: float | None  # proportional set size: shared pages count once


def start(*arguments: object) -> subprocess.Popen:
    command = [sys.executable, "-m", "vidgraph", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def measure(*arguments: object, memory: bool = False) -> Cost:
    started, job = time.perf_counter(), start(*arguments)
    driver, cpu_s, peak = psutil.Process(job.pid), {}, 0
    while job.poll() is None:
        total = 0
        with suppress(psutil.Error):
            for process in (driver, *driver.children(recursive=True)):
                with suppress(psutil.Error):
                    cpu_s[process.pid] = sum(process.cpu_times()[:2])
                    total += process.memory_full_info().pss if memory else 0
        peak = max(peak, total)
        with suppress(subprocess.TimeoutExpired):
            job.wait(_SAMPLE_S)
    if job.returncode:
        sys.exit(f"vidgraph ended with status {job.returncode}.")
    return Cost(time.perf_counter() - started, sum(cpu_s.values()), peak / 1e6 if memory else None)


def report(**figures: object) -> None:
    machine = {
        "processor": platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "load_average": round(os.getloadavg()[1], 2),
    }
    print(json.dumps(figures | {"machine": machine}, indent=2, default=vars))
