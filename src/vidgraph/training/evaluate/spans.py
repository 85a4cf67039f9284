"""Scores data sets in VidVRD's layout: a model's output, or a prediction file."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import pyarrow.compute as pc

from vidgraph.models.files import read_file
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.stages.track_files.predictions import (
    PredictedRelation,
    is_prediction_file,
    read_predictions,
    with_trajectories,
    write_predictions,
)
from vidgraph.training.evaluate.outputs import Output
from vidgraph.training.evaluate.scorecard import FRAME_MIN_SCORE, Figures, Scorecard, own_rows
from vidgraph.training.evaluate.splits import Split
from vidgraph.training.metrics.predictions import Predictions
from vidgraph.training.metrics.video import (
    PREDICTIONS_PER_VIDEO,
    score_records,
    score_video,
    summarise,
)


def score_outputs(
    split: Split, outputs: Iterable[Output], *, per_frame: bool, save: Path | None
) -> Figures:
    """`per_frame` adds the measures on `frame_relations`. `save` gets the relations counted."""
    model = Scorecard(split.predicates, on_images=split.is_images, calibrated=True)
    prior = Scorecard(split.predicates, on_images=split.is_images, calibrated=False)
    missing = []

    def score_each() -> Iterator[tuple[str, Iterator[PredictedRelation]]]:
        for output in outputs:
            truth, tracks, frames = output.truth, output.tracks, output.frames
            if tracks is None:
                missing.append(truth.name)
                tracks = TrackedVideo(truth.video.info, (), truth.video.tubelets.take(slice(0)))
            relations = own_rows(output.relations, split.predicates)
            spans = Predictions.from_table(relations)
            model.add_spans(truth, tracks, spans)
            if split.prior:
                guessed = split.prior.spans(tracks, longest_step=output.box_step)
                prior.add_spans(truth, tracks, guessed)
            if per_frame:
                rows = own_rows(output.frame_relations, split.predicates)
                rows = rows.filter(pc.greater_equal(rows["score"], FRAME_MIN_SCORE))
                model.add_frames(truth, tracks, Predictions.from_table(rows), frames)
                if split.prior:
                    prior.add_frames(truth, tracks, split.prior.frames(tracks, frames), frames)
            counted = relations.take(spans.ranking()[:PREDICTIONS_PER_VIDEO])
            yield truth.name, with_trajectories(counted, tracks.tubelets)

    if save:
        _save(save, score_each())
    else:
        for _ in score_each():
            pass
    figures = model.figures() | {"videos_without_results": len(missing)}
    return figures | ({"prior": prior.figures()} if split.prior else {})


def _save(path: Path, videos: Iterable[tuple[str, Iterable[PredictedRelation]]]) -> None:
    """The file appears whole or not at all, and replaces nothing but a prediction file."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        if path.exists() and path.stat().st_size and not is_prediction_file(path):
            raise UsageError(f"--save {path} exists and is not a prediction file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("w", encoding="utf-8") as file:
                write_predictions(file, videos)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error


def score_file(split: Split, path: Path, tracks: Mapping[str, TrackedVideo]) -> Figures:
    """As the official evaluator does, with no cap and no filter. The prior runs on `tracks`."""
    records = read_predictions(read_file(path), str(path))
    missing = [video.name for video in split.videos if video.name not in records]
    if records and len(missing) == len(split.videos):
        raise UsageError(f"{path} has none of the {split.name} videos, such as {missing[0]}.")
    figures: Figures = {
        **summarise(score_records(video, records.get(video.name, ())) for video in split.videos),
        "videos_without_results": len(missing),
    }
    if split.prior:
        scores = []
        for truth in split.videos:
            own = tracks.get(truth.name)
            guessed = split.prior.spans(own) if own else Predictions.from_labels(())
            scores.append(
                score_video(truth, own or truth.video, guessed.best(PREDICTIONS_PER_VIDEO))
            )
        figures["prior"] = summarise(scores)
    return figures
