"""Gathers every measure over a split, for a model and for the prior."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vidgraph.schemas.annotations import LabelledVideo
from vidgraph.schemas.settings.relate import DEFAULT_MIN_SCORE
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.training.metrics.calibration import FilterQuality
from vidgraph.training.metrics.frames import FrameRecall, PooledPrecision, match_frames
from vidgraph.training.metrics.predictions import Predictions
from vidgraph.training.metrics.video import (
    PREDICTIONS_PER_VIDEO,
    VideoScore,
    VideoScorer,
    summarise,
)

FRAME_MIN_SCORE = 0.01

Figures = dict[str, Any]


def own_rows(table: pa.Table, predicates: Sequence[str]) -> pa.Table:
    """A predicate that a data set lacks is unknown there, not false, so it is not counted."""
    return table.filter(pc.is_in(table["predicate"], pa.array(predicates, pa.string())))


class Scorecard:
    """`on_images` adds mean AP over all frames. `calibrated` adds the default filter's quality."""

    def __init__(self, predicates: Sequence[str], *, on_images: bool, calibrated: bool) -> None:
        self._videos: list[VideoScore] = []
        self._recall = FrameRecall(predicates)
        self._precision = PooledPrecision(predicates) if on_images else None
        self._calibrated, self._has_frames = calibrated, False
        self._filter, self._frame_filter = FilterQuality(), FilterQuality()

    def add_spans(self, truth: LabelledVideo, tracks: TrackedVideo, spans: Predictions) -> None:
        scorer = VideoScorer.on_tracks(truth, tracks)
        self._videos.append(scorer(spans.best(PREDICTIONS_PER_VIDEO)))
        if self._calibrated:
            passed = spans.take(spans.scores >= DEFAULT_MIN_SCORE)
            self._filter.add(passed.scores, scorer(passed).hits, len(truth.relations))

    def add_frames(
        self, truth: LabelledVideo, tracks: TrackedVideo, rows: Predictions, frames: np.ndarray
    ) -> None:
        self._has_frames = True
        self._recall.add(truth, tracks, rows, frames)
        if self._precision:
            self._precision.add(truth, tracks, rows, frames)
        if self._calibrated:
            passed = rows.take(rows.scores >= DEFAULT_MIN_SCORE)
            hits, true = match_frames(truth, tracks, passed, frames)
            self._frame_filter.add(passed.scores, hits, len(true))

    def figures(self) -> Figures:
        figures: Figures = {**summarise(self._videos)}
        if self._calibrated:
            figures["default_filter"] = self._filter.figures()
        if self._has_frames:
            figures["frames"] = frames = dict[str, Any](self._recall.figures())
            if self._precision:
                frames["mean_AP"] = self._precision.mean()
            if self._calibrated:
                frames["default_filter"] = self._frame_filter.figures()
        return figures
