"""Core time of `run --tracks` with both models, start-up included, per analysed frame with boxes.

    python benchmarks/corpus/cost.py VIDVRD/train

Scaled to a core that multiplies fp32 matrices at 90 GFLOP/s.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from watch import measure, report

from support.corpus import select  # isort: skip

REFERENCE_GFLOPS = 90


def core_gflops(side: int = 1536) -> float:
    torch.set_num_threads(1)
    matrix, times_s = torch.rand(side, side), []
    for _ in range(8):
        started = time.process_time()
        matrix @ matrix
        times_s.append(time.process_time() - started)
    return 2 * side**3 / min(times_s) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", type=Path)
    tracks = parser.parse_args().tracks
    with tempfile.TemporaryDirectory() as out:
        cost = measure("run", "--tracks", tracks, "-o", out)
        frames = len(select(out, "boxes", "DISTINCT video_id, frame"))
    gflops = core_gflops()
    core_ms = 1000 * cost.cpu_s / frames
    report(
        cost=cost,
        frames_with_boxes=frames,
        gflops=gflops,
        core_ms_a_frame=core_ms,
        scaled_core_ms_a_frame=core_ms * gflops / REFERENCE_GFLOPS,
    )


if __name__ == "__main__":
    main()
