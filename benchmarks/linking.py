"""How well and how fast linking works, on VidVRD's boxes given as detections.

python benchmarks/linking.py accuracy DATASET/train [--noisy]
OMP_NUM_THREADS=1 python benchmarks/linking.py speed [--minutes 60]
"""

import argparse
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil
from scipy.optimize import linear_sum_assignment

from vidgraph.schemas.boxes import box_area, intersection_area
from vidgraph.schemas.frames import Detections
from vidgraph.schemas.settings.link import LinkSettings
from vidgraph.schemas.tracks import Track, TrackedVideo, Tubelets
from vidgraph.stages.link import Linker
from vidgraph.stages.sampling import is_analysed
from vidgraph.stages.track_files import read_tracks

FPS = 5.0
REFERENCE_GFLOPS = 90


def as_detections(
    video: TrackedVideo, classes: Sequence[str], noise: np.random.Generator | None
) -> Iterator[Detections]:
    """The true boxes of each analysed frame, shuffled. There are no pixels, so all look alike."""
    rows, info = video.tubelets, video.info
    label_of = {track.track_id: classes.index(track.label) for track in video.tracks}
    frames = np.arange(info.frame_count)
    for frame in frames[is_analysed(frames, info.fps, FPS)].tolist():
        here = np.random.default_rng(frame).permutation(np.flatnonzero(rows.frames == frame))
        boxes = rows.boxes_xyxy[here]
        labels = np.array([label_of[track_id] for track_id in rows.track_ids[here]], int)
        scores = np.ones(len(here))
        if noise is not None:
            boxes, labels, scores = spoil(boxes, labels, len(classes), noise)
        yield Detections(
            frame=frame,
            time_s=frame / info.fps,
            starts_shot=False,
            boxes_xyxy=boxes.astype(np.float32),
            scores=scores.astype(np.float32),
            class_scores=(np.eye(len(classes))[labels] * scores[:, None]).astype(np.float32),
            appearance=np.ones((len(boxes), 1), np.float32),
        )


def spoil(
    boxes: np.ndarray, labels: np.ndarray, class_count: int, noise: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Misses 15%, adds 10% of stray boxes, moves edges by 5% of the side, flips 10% of classes."""
    sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    strays = boxes + sides * np.tile(noise.normal(0, 1, (len(boxes), 2)), 2)
    scores = np.r_[1 - 0.5 * noise.random(len(boxes)) ** 3, noise.uniform(0.5, 0.85, len(boxes))]
    kept = noise.random(len(scores)) < np.repeat([0.85, 0.1], len(boxes))
    boxes = np.r_[boxes, strays] + np.r_[sides, sides] * noise.normal(0, 0.05, (len(scores), 4))
    flipped = noise.random(len(scores)) < 0.1
    labels = np.where(flipped, noise.integers(class_count, size=len(scores)), np.r_[labels, labels])
    return boxes[kept], labels[kept], scores[kept]


def count_recovered(truth: TrackedVideo, rows: Tubelets, tracks: Sequence[Track]) -> int:
    """True tracks matched one to one, with the right label, at vIoU 0.5 over all source frames."""
    found = []
    for track in tracks:
        own, span = rows.track_ids == track.track_id, np.arange(track.start_frame, track.end_frame)
        corners = [np.interp(span, rows.frames[own], corner) for corner in rows.boxes_xyxy[own].T]
        found.append(_on_every_frame(span, np.stack(corners, axis=1), truth.info.frame_count))
    matched = np.zeros((len(truth.tracks), len(tracks)), bool)
    for index, track in enumerate(truth.tracks):
        own = truth.tubelets.take(truth.tubelets.track_ids == track.track_id)
        true = _on_every_frame(own.frames, own.boxes_xyxy, truth.info.frame_count)
        shared = intersection_area(true, np.array(found)).sum(axis=1)
        viou = shared / (box_area(true).sum() + box_area(np.array(found)).sum(axis=1) - shared)
        matched[index] = (viou >= 0.5) & [other.label == track.label for other in tracks]
    return int(matched[linear_sum_assignment(matched, maximize=True)].sum())


def _on_every_frame(frames: np.ndarray, boxes_xyxy: np.ndarray, frame_count: int) -> np.ndarray:
    boxes = np.zeros((frame_count, 4))
    boxes[frames] = boxes_xyxy + np.array([0, 0, 1, 1])  # VidVRD's corners are inclusive
    return boxes


def score(
    videos: Iterable[tuple[TrackedVideo, Iterable[Detections]]], classes: Sequence[str]
) -> dict[str, int]:
    totals = {"true_tracks": 0, "tracks_made": 0, "recovered": 0}
    for video, frames in videos:
        linker = Linker(classes, LinkSettings(), fps=FPS)
        for detections in frames:
            linker.push(detections)
        rows, tracks = linker.finish(video.info)
        totals["true_tracks"] += len(video.tracks)
        totals["tracks_made"] += len(tracks)
        totals["recovered"] += count_recovered(video, rows, tracks) if rows else 0
    return totals


def measure_accuracy(folder: Path, *, noisy: bool) -> dict[str, int]:
    videos = [read_tracks(path.read_bytes(), path.name) for path in sorted(folder.glob("*.json"))]
    classes = sorted({track.label for video in videos for track in video.tracks})
    noise = np.random.default_rng(0) if noisy else None
    return score(((video, as_detections(video, classes, noise)) for video in videos), classes)


def wandering_objects(frame_count: int, objects: int, vector_size: int) -> Iterator[Detections]:
    """Objects that circle, each missed on 5% of frames, with vectors of the detector's size."""
    random = np.random.default_rng(0)
    looks = random.normal(size=(objects, vector_size)).astype(np.float32)
    looks /= np.linalg.norm(looks, axis=1, keepdims=True)
    class_scores = np.eye(80, dtype=np.float32)[np.arange(objects) % 3] * 0.95
    homes, phases = random.uniform(0, 1000, (objects, 2)), random.uniform(0, 6, (objects, 2))
    for frame in range(frame_count):
        seen = random.random(objects) > 0.05
        corners = homes + 100 * np.sin(phases + frame / FPS)
        boxes = np.c_[corners, corners + 120][seen].astype(np.float32)
        scores = class_scores[seen].max(axis=1)
        yield Detections(
            *(frame, frame / FPS, False, boxes, scores, class_scores[seen], looks[seen]),
            features={"visual": looks[seen]},
        )


def matrix_gflops() -> float:
    matrix = np.ones((1024, 1024), np.float32)
    seconds = []
    for _ in range(10):
        start = time.process_time()
        matrix @ matrix
        seconds.append(time.process_time() - start)
    return 2 * 1024**3 / min(seconds) / 1e9


def measure_speed(minutes: float, objects: int) -> dict[str, object]:
    """CPU time a frame, and the process's memory, in each tenth of the video."""
    tenth = round(minutes * 60 * FPS / 10)
    linker = Linker([str(index) for index in range(80)], LinkSettings(), fps=FPS)
    core_ms, memory_mb, spent_s = [], [], 0.0
    for detections in wandering_objects(10 * tenth, objects, vector_size=2048):
        start = time.process_time()
        linker.push(detections)
        if detections.frame % 250 == 0:
            linker.drain()
        spent_s += time.process_time() - start
        if (detections.frame + 1) % tenth == 0:
            core_ms.append(round(1000 * spent_s / tenth, 3))
            memory_mb.append(psutil.Process().memory_info().rss // 2**20)
            spent_s = 0.0
    gflops = matrix_gflops()
    return {
        "core_ms_per_frame": core_ms,
        "memory_mb": memory_mb,
        "gflops": round(gflops),
        "worst_core_ms_at_90_gflops": round(max(core_ms) * gflops / REFERENCE_GFLOPS, 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    accuracy = commands.add_parser("accuracy")
    accuracy.add_argument("folder", type=Path, help="a folder of VidVRD annotation files")
    accuracy.add_argument("--noisy", action="store_true", help=spoil.__doc__.replace("%", "%%"))
    speed = commands.add_parser("speed")
    speed.add_argument("--minutes", type=float, default=60)
    speed.add_argument("--objects", type=int, default=10)
    arguments = parser.parse_args()
    if arguments.command == "accuracy":
        print(json.dumps(measure_accuracy(arguments.folder, noisy=arguments.noisy)))
    else:
        print(json.dumps(measure_speed(arguments.minutes, arguments.objects)))


if __name__ == "__main__":
    main()
