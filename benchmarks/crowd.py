"""Memory and rows of the predicate stages as a scene grows.

python benchmarks/crowd.py
"""

import resource
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from vidgraph.models.catalog import MODEL_NAMES, find_checkpoints
from vidgraph.schemas.config import Config
from vidgraph.schemas.frames import VideoInfo
from vidgraph.schemas.tracks import Track, Tubelets
from vidgraph.stages.predict import Predictor
from vidgraph.stages.relate import relate_video

# Objects, seconds, and the area that they share, in 1080p pictures.
SCENES = ((25, 60, 1), (50, 60, 1), (100, 60, 1), (50, 60, 2), (100, 60, 4), (50, 600, 1))


def wandering(count, seconds, area):
    """People, dogs and bicycles that circle about places spread over the picture."""
    rng = np.random.default_rng(0)
    frames = np.arange(0, seconds * 30, 6)
    phases = frames[:, None, None] / 30 * rng.uniform(0.1, 0.4, (count, 2))
    width, height = (round(side * area**0.5) for side in (1500, 600))
    corners = 150 + rng.uniform(0, (width, height), (count, 2)) + 140 * np.sin(phases)
    boxes = np.concatenate([corners, corners + np.array([80, 160])], axis=-1).reshape(-1, 4)
    tubelets = Tubelets(
        np.tile(np.arange(count), len(frames)),
        np.repeat(frames, count),
        np.repeat(frames / 30, count),
        boxes.astype(np.float32),
        np.full(len(boxes), 0.95, np.float32),
        np.zeros(len(boxes), bool),
    )
    labels = rng.choice(["person", "person", "dog", "bicycle"], count).tolist()
    tracks = [Track(i, label, 0.95, 0, seconds, 0, seconds * 30) for i, label in enumerate(labels)]
    return VideoInfo(width + 420, height + 480, 30, seconds * 30, seconds), tracks, tubelets


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def measure(count, seconds, area):
    config = Config()
    predict = Predictor(
        find_checkpoints(MODEL_NAMES),
        min_score=config.min_score,
        settings=config.relate,
        device="cpu",
    )
    with_models, began, rows = peak_mb(), time.process_time(), Counter()
    info, tracks, tubelets = wandering(count, seconds, area)
    for tables in relate_video(
        "v", info, tracks, [tubelets], predict, fps=config.fps, motion=False
    ):
        rows.update({name: len(table) for name, table in tables.items()})
    return (
        f"{count} objects, {seconds} s, area {area}: "
        f"{peak_mb() - with_models} MB beyond the models, "
        f"{time.process_time() - began:.1f} core-s, {dict(rows)}"
    )


if __name__ == "__main__":
    for scene in SCENES:
        with ProcessPoolExecutor(1) as fresh_process:  # so that each has its own peak
            print(fresh_process.submit(measure, *scene).result(), flush=True)
