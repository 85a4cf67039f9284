"""Whether 16 cores could feed a GPU: the core time of everything but the detector, per frame.

    python -m benchmarks.speed.feed

The real job runs on 720p H.264 at 30 frames a second. The detector alone is replaced, by one that
answers at once with ten boxes and their vectors. The driver and the detector's process cannot be
spread over cores, so each also sets a limit of its own.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.speed.footage import sample_clips
from benchmarks.speed.measure import describe_machine
from benchmarks.speed.steady import steady
from vidgraph.pipeline import api
from vidgraph.pipeline.serving import Loaded, ModelFacts
from vidgraph.schemas.frames import Detections

CORES, OBJECTS, VISUAL_SIZE = 16, 10, 2048
CLASSES = ("person", "bicycle")


class InstantDetector:
    def __init__(self, *_: object) -> None:
        rng = np.random.default_rng(0)
        self._corners = np.stack([np.arange(OBJECTS) * 110, rng.uniform(100, 400, OBJECTS)], 1)
        self._class_scores = np.eye(2, dtype=np.float32)[np.arange(OBJECTS) % 2] * 0.99
        self._appearance = np.eye(OBJECTS, 128, dtype=np.float32)
        self._visual = rng.random((4000, VISUAL_SIZE), np.float32)

    def load(self, **_: object) -> Loaded:
        facts = ModelFacts("none", 128, CLASSES, {"visual": VISUAL_SIZE})
        return Loaded(lambda groups: [list(map(self._find, g.frames)) for g in groups], facts, 2)

    def _find(self, frame) -> Detections:
        corners = self._corners + 30 + 30 * np.sin(frame.time_s + np.arange(OBJECTS))[:, None]
        boxes = np.hstack([corners, corners + 100]).astype(np.float32)
        row = frame.index * 2 % (len(self._visual) - OBJECTS)
        scores, visual = self._class_scores, {"visual": self._visual[row : row + OBJECTS]}
        where = (frame.index, frame.time_s, frame.starts_shot)
        return Detections(*where, boxes, scores.max(1), scores, self._appearance, visual)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=40, help="of ten seconds each")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        clip, folder = Path(scratch, "clip.mp4"), Path(scratch, "videos")
        bikes = sample_clips()[0]
        encoding = ["-vf", "scale=1280:720,fps=30", "-preset", "veryfast", "-b:v", "2500k"]
        subprocess.run(["ffmpeg", "-v", "error", "-i", bikes, *encoding, clip], check=True)
        folder.mkdir()
        for index in range(options.videos):
            os.link(clip, folder / f"{index}.mp4")
        with mock.patch.multiple(
            api, PerceiverLoader=InstantDetector, resolve_perception=mock.Mock()
        ):
            figures = steady(str(folder), f"{scratch}/out")
    core_ms = figures["core_ms_per_frame"]
    limits = {"cores": CORES / sum(core_ms.values())}
    limits |= {role: 1 / core_ms[role] for role in ("driver", "detector")}
    derived = {name: round(1000 * limit) for name, limit in limits.items()}
    about = {"derived_frames_per_s": derived, "machine": describe_machine()}
    print(json.dumps(figures | about, indent=2))


if __name__ == "__main__":
    main()
