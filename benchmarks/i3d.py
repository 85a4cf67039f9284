"""The cost of I3D vectors for twenty boxes of a clip, as a multiple of the cost for one.

python benchmarks/i3d.py [--short-side 256] [--repeats 7] [--device cpu]
"""

import argparse
import json
import time
from statistics import median

import numpy as np

from vidgraph.models import i3d_source
from vidgraph.models.i3d import I3d
from vidgraph.schemas.frames import Clip

BOXES_PER_FRAME = (1, 20)
ANALYSED_FPS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short-side", type=int, default=i3d_source.CLIP_SHORT_SIDE)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    model = I3d(i3d_source.resolve("inflated"), options.device)
    rng = np.random.default_rng(0)
    shape = (i3d_source.CLIP_FRAMES, options.short_side, options.short_side * 16 // 9, 3)
    clip = Clip(
        np.linspace(0, i3d_source.CLIP_SECONDS, i3d_source.CLIP_FRAMES, endpoint=False),
        rng.integers(0, 256, shape, np.uint8),
    )
    frame_times_s = np.arange(0, i3d_source.CLIP_SECONDS, 1 / ANALYSED_FPS)

    def seconds(boxes_per_frame: int) -> float:
        times_s = frame_times_s.repeat(boxes_per_frame)
        boxes = np.sort(rng.random((len(times_s), 2, 2)), axis=1).reshape(-1, 4)
        started = time.perf_counter()
        model.pool(clip, times_s, boxes)
        return time.perf_counter() - started

    seconds(1)  # warm-up
    # Alternating the two makes a change in the machine's load fall on both.
    rounds = [[seconds(count) for count in BOXES_PER_FRAME] for _ in range(options.repeats)]
    result = {
        "clip": shape[:3],
        "one_box_s": round(median(one for one, _ in rounds), 4),
        "twenty_boxes_s": round(median(twenty for _, twenty in rounds), 4),
        "ratio": round(median(twenty / one for one, twenty in rounds), 3),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
