"""Scenes of boxes that move in straight lines, and small untrained predicate models."""

import numpy as np
import torch

from vidgraph.models.checkpoints import build_model
from vidgraph.schemas.checkpoint import CheckpointInfo
from vidgraph.schemas.frames import VideoInfo
from vidgraph.schemas.scene import Scene
from vidgraph.schemas.settings.relate import RelateSettings
from vidgraph.schemas.tracks import Track, Tubelets
from vidgraph.stages.predict import Predictor


def make_scene(objects, seconds=2.0, fps=5.0, size=(1280, 720), score=1.0):
    """`objects` are (label, box) or (label, box, pixels a second), in a 30 frames/s video."""
    frame_count = round(seconds * 30)
    frames = np.arange(0, frame_count, round(30 / fps))
    boxes = np.array([each[1] for each in objects], float)
    speeds = np.array([(*each[2], *each[2]) if len(each) > 2 else (0,) * 4 for each in objects])
    moved = boxes + speeds * (frames / 30)[:, None, None]
    count = len(frames) * len(objects)
    tubelets = Tubelets(
        track_ids=np.tile(np.arange(len(objects)), len(frames)),
        frames=np.repeat(frames, len(objects)),
        times_s=np.repeat(frames / 30, len(objects)),
        boxes_xyxy=moved.reshape(-1, 4).astype(np.float32),
        scores=np.full(count, score, np.float32),
        interpolated=np.zeros(count, bool),
    )
    tracks = tuple(
        Track(track_id, each[0], score, 0.0, seconds, 0, frame_count)
        for track_id, each in enumerate(objects)
    )
    return Scene(VideoInfo(*size, 30.0, frame_count, seconds), fps, tracks, tubelets)


def crowd(count, seconds, seed=0, score=1.0):
    rng = np.random.default_rng(seed)
    corners = rng.uniform((100, 100), (1100, 500), (count, 2))
    labels = rng.choice(["person", "dog", "car"], count).tolist()
    speeds = rng.uniform(-80, 80, (count, 2)) / seconds
    objects = [
        (label, (*low, low[0] + 60, low[1] + 120), speed)
        for label, low, speed in zip(labels, corners, speeds, strict=True)
    ]
    return make_scene(objects, seconds, score=score)


def untrained(model, predicates=("chase", "walk_left", "walk_right", "left"), **architecture):
    torch.manual_seed(0)
    classes = ("car", "dog", "object", "person")
    info = CheckpointInfo(
        model=model,
        classes=classes,
        words=classes,
        predicates=predicates,
        architecture=architecture,
    )
    built = build_model(info).eval()
    for name, parameter in built.named_parameters():
        if "classes" in name:
            torch.nn.init.normal_(parameter)
    return built


def scores_on_a_fixed_scene(checkpoints):
    predict = Predictor(checkpoints, min_score=0, settings=RelateSettings(), device="cpu")
    objects = [
        ("dog", (100, 300, 220, 400), (90, 0)),
        ("person", (400, 200, 480, 420), (40, -10)),
        ("car", (700, 250, 1100, 450)),
    ]
    found = predict(make_scene(objects, seconds=0.6, score=0.9))
    return {
        table: [round(score, 5) for score in getattr(found, table)["score"].tolist()]
        for table in ("proposals", "relations", "frame_relations")
    }
