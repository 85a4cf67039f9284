"""Measures a command together with every process that it starts, and describes the machine."""

import contextlib
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import psutil

ROOT = Path(__file__).parents[2]
VIDGRAPH = (sys.executable, "-m", "vidgraph")
_SAMPLE_S = 0.25
_SAMPLES_PER_MEMORY_READING = 4  # reading it walks every page table

Figures = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Measured:
    wall_s: float
    core_s: float  # of its processes, each as last sampled, so a little too low
    machine_core_s: float  # of the whole machine, so too high unless it is otherwise idle
    peak_memory_mb: float  # of all its processes at once, with shared pages counted once
    stdout: str


def measure(*command: object) -> Measured:
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        busy_before, started = _others_busy_s(), time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=ROOT, stdout=stdout, stderr=stderr)
        core_s: dict[int, float] = {}
        peak = samples = 0
        while process.returncode is None:
            memory = 0
            for member in _family(process.pid):
                with contextlib.suppress(psutil.Error):
                    core_s[member.pid] = sum(member.cpu_times()[:2])
                    if samples % _SAMPLES_PER_MEMORY_READING == 1:
                        usage = member.memory_full_info()
                        memory += getattr(usage, "pss", usage.rss)
            peak, samples = max(peak, memory), samples + 1
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SAMPLE_S)
        wall_s, machine_core_s = time.perf_counter() - started, _others_busy_s() - busy_before
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{stderr.read()[-3000:]}")
        return Measured(wall_s, sum(core_s.values()), machine_core_s, peak / 1e6, stdout.read())


def time_command(*command: object) -> float:
    """Wall seconds of a short command, which sampling would disturb."""
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def _family(pid: int) -> list[psutil.Process]:
    try:
        return [parent := psutil.Process(pid), *parent.children(recursive=True)]
    except psutil.Error:
        return []


def _others_busy_s() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system - time.process_time()


def spread(values: Sequence[float]) -> Figures:
    low, first, median, third, high = np.percentile(values, [0, 25, 50, 75, 100]).round(4).tolist()
    return {"median": median, "quartiles": [first, third], "range": [low, high], "n": len(values)}


def describe_machine() -> Figures:
    probe = (
        "import torch; from benchmarks.linking import matrix_gflops;"
        "print(matrix_gflops(), torch.backends.cpu.get_cpu_capability(),"
        "torch.cuda.get_device_name() if torch.cuda.is_available() else '', sep='|', end='')"
    )
    one_core = os.environ | {"OMP_NUM_THREADS": "1"}
    answer = subprocess.check_output(
        [sys.executable, "-c", probe], cwd=ROOT, env=one_core, text=True
    )
    gflops, instructions, gpu = answer.split("|")
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    packages = ("vidgraph", "torch", "transformers", "ray", "av")
    return {
        "processor": names[0] if names else platform.processor(),
        "instructions": instructions,
        "cores": psutil.cpu_count(),
        "core_fp32_gflops": round(float(gflops), 1),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "gpu": gpu or None,
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"python": platform.python_version()} | {p: version(p) for p in packages},
    }
