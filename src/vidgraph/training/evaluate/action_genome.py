"""PredCls, SGCls and SGDet: TEMPURA on Action Genome's labelled frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from rich.console import Console
from rich.progress import track as show_progress

from vidgraph.models.catalog import Checkpoint
from vidgraph.schemas.annotations import LabelledVideo
from vidgraph.schemas.boxes import box_iou
from vidgraph.schemas.config import Config
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.runs import run_bounds
from vidgraph.schemas.tracks import Track, TrackedVideo
from vidgraph.training.datasets import action_genome as ag
from vidgraph.training.evaluate.scorecard import Figures
from vidgraph.training.evaluate.splits import Split
from vidgraph.training.metrics.frames import FrameRecall
from vidgraph.training.metrics.predictions import Predictions
from vidgraph.training.pixel_features import video_paths

TASKS = ("predcls", "sgcls", "sgdet")
_DUPLICATE_IOU = 0.6


@dataclass(frozen=True, slots=True)
class Graph:
    """A model's reading of one video. Rows are those of `video.tubelets`."""

    video: TrackedVideo
    labels: Sequence[str]  # (R,)
    label_scores: np.ndarray  # (R,)
    predictions: Predictions  # between rows; the scores are the predicates' probabilities


def new_recall() -> FrameRecall:
    groups = (ag.ATTENTION, ag.SPATIAL, ag.CONTACTING)
    return FrameRecall(ag.PREDICATES, groups=groups, exclusive=(ag.ATTENTION,))


def boxes_as_tracks(graph: Graph) -> TrackedVideo:
    """Each box as a track of its own, with its row as its id."""
    rows = graph.video.tubelets
    described = zip(graph.labels, graph.label_scores.tolist(), rows.frames.tolist(), strict=True)
    tracks = tuple(
        Track(row, label, score, 0.0, 0.0, frame, frame + 1)
        for row, (label, score, frame) in enumerate(described)
    )
    return TrackedVideo(graph.video.info, tracks, replace(rows, track_ids=np.arange(len(rows))))


def add_graph(recall: FrameRecall, truth: LabelledVideo, graph: Graph, *, detected: bool) -> None:
    """Rank the triplets of each frame's one person by subject, predicate and object score."""
    subjects, objects = _roles(graph, detected)
    found = graph.predictions
    found = found.take(subjects[found.subject_ids] & objects[found.object_ids])
    box_scores = graph.label_scores[found.subject_ids] * graph.label_scores[found.object_ids]
    recall.add(
        truth,
        boxes_as_tracks(graph),
        replace(found, scores=found.scores * box_scores),
        np.unique(truth.video.tubelets.frames),
        probabilities=found.scores,
    )


def _roles(graph: Graph, detected: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are subjects, and which objects. Of detected duplicates, only the best is one."""
    rows, labels = graph.video.tubelets, np.array(graph.labels, object)
    subjects, objects = np.zeros(len(rows), bool), labels != ag.PERSON
    for start, end in zip(*run_bounds(rows.frames), strict=True):
        ranked = start + np.argsort(-graph.label_scores[start:end], kind="stable")
        subjects[ranked[labels[ranked] == ag.PERSON][:1]] = True
        if detected:
            boxes = rows.boxes_xyxy[ranked]
            same = labels[ranked, None] == labels[ranked]
            duplicates = np.triu(same & (box_iou(boxes[:, None], boxes) > _DUPLICATE_IOU), 1)
            for better, worse in ranked[np.argwhere(duplicates)]:
                objects[worse] &= not objects[better]
    return subjects, objects


def _graphs(
    videos: Sequence[LabelledVideo], task: str, checkpoint: Checkpoint, config: Config
) -> Iterator[Graph]:
    from vidgraph.stages.predict import Predictor
    from vidgraph.training.devices import choose_device
    from vidgraph.training.evaluate.keyframes import KeyframeReader

    info, device, read = checkpoint.info, choose_device(config.device), None
    if task != "predcls" or info.features:
        video_paths(videos)
        read = KeyframeReader(task, checkpoint, config, device)
    predictor = Predictor([checkpoint], min_score=0, settings=config.relate, device=device)
    console = Console(stderr=True)
    for truth in show_progress(
        videos, task, console=console, transient=True, disable=not console.is_terminal
    ):
        video, class_scores = read(truth) if read else (truth.video, None)
        rows = video.tubelets
        if not len(rows):
            yield Graph(video, [], np.zeros(0), Predictions.from_labels(()))
            continue
        by_id = {track.track_id: track.label for track in video.tracks}
        labels, label_scores = [by_id[i] for i in rows.track_ids.tolist()], np.ones(len(rows))
        if class_scores is not None and info.architecture["ospu_layers"]:
            shares = class_scores / class_scores.sum(axis=1, keepdims=True)
            graph = predictor.frame_graph(video, class_scores=shares)
            labels, label_scores = [info.classes[i] for i in graph.labels], graph.label_scores
        else:
            graph = predictor.frame_graph(video)
            label_scores = label_scores if class_scores is None else class_scores.max(axis=1)
        from_person = np.flatnonzero(np.array(labels, object)[graph.subject_rows] == ag.PERSON)
        pairs = from_person.repeat(len(info.predicates))
        frames = rows.frames[graph.subject_rows[pairs]]
        predictions = Predictions(
            graph.subject_rows[pairs],
            np.tile(np.array(info.predicates, object), len(from_person)),
            graph.object_rows[pairs],
            frames,
            frames + 1,
            graph.probabilities[from_person].ravel(),
        )
        yield Graph(video, labels, label_scores, predictions)


def score_task(split: Split, task: str, checkpoint: Checkpoint, config: Config) -> Figures:
    """Spatial predicates stay person to object, in truth and model alike: recall is the same."""
    if checkpoint.info.model != "tempura" or not set(ag.ATTENTION) & set(
        checkpoint.info.predicates
    ):
        raise UsageError(
            "Action Genome needs --model with a TEMPURA checkpoint that was trained on it."
        )
    videos = split.videos if task == "predcls" else list(ag.without_small_boxes(split.videos))
    model, prior = new_recall(), new_recall()
    for truth, graph in zip(videos, _graphs(videos, task, checkpoint, config), strict=True):
        add_graph(model, truth, graph, detected=task == "sgdet")
        if split.prior:
            named = boxes_as_tracks(replace(graph, label_scores=np.ones(len(graph.labels))))
            guessed = split.prior.frames(named, np.unique(named.tubelets.frames))
            add_graph(prior, truth, replace(graph, predictions=guessed), detected=task == "sgdet")
    figures: Figures = {"task": task, "videos": len(videos), "frames": model.figures()}
    return figures | ({"prior": {"frames": prior.figures()}} if split.prior else {})
