"""What every measure takes: one video's predicted relations, as columns."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pyarrow as pa

from vidgraph.schemas.annotations import LabelledRelation


@dataclass(frozen=True, slots=True)
class Predictions:
    """Relations between tracks on [start_frame, end_frame). A frame's lasts one frame."""

    subject_ids: np.ndarray  # (N,) int64
    predicates: np.ndarray  # (N,) text
    object_ids: np.ndarray  # (N,) int64
    start_frames: np.ndarray  # (N,) int64
    end_frames: np.ndarray  # (N,) int64
    scores: np.ndarray  # (N,) float

    def __post_init__(self) -> None:
        if any(len(getattr(self, column.name)) != len(self) for column in fields(self)):
            raise ValueError(f"Every column of these predictions needs {len(self)} rows.")

    def __len__(self) -> int:
        return len(self.scores)

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        """From rows of `relations` or of `frame_relations`."""
        per_frame = "frame" in table.column_names
        starts = table["frame" if per_frame else "start_frame"].to_numpy()
        return cls(
            table["subject_id"].to_numpy(),
            table["predicate"].to_numpy(),
            table["object_id"].to_numpy(),
            starts,
            starts + 1 if per_frame else table["end_frame"].to_numpy(),
            table["score"].to_numpy(),
        )

    @classmethod
    def from_labels(cls, relations: Sequence[LabelledRelation]) -> Self:
        """Ground truth in the same form, with scores of 1."""
        return cls(
            np.array([relation.subject_id for relation in relations], np.int64),
            np.array([relation.predicate for relation in relations], object),
            np.array([relation.object_id for relation in relations], np.int64),
            np.array([relation.start_frame for relation in relations], np.int64),
            np.array([relation.end_frame for relation in relations], np.int64),
            np.ones(len(relations)),
        )

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    def ranking(self) -> np.ndarray:
        """Row numbers from the best score down. Ties keep their order."""
        return np.argsort(-self.scores, kind="stable")

    def best(self, count: int) -> Self:
        return self.take(self.ranking()[:count])


def inclusive_corners(boxes_xyxy: np.ndarray) -> np.ndarray:
    """Both protocols count a box's last row and column of pixels as part of it."""
    return boxes_xyxy + np.array([0.0, 0.0, 1.0, 1.0])


def average_precision(ranked_hits: np.ndarray, truth_count: int) -> float:
    """The all-point VOC form, from 0 to 1."""
    precision = np.cumsum(ranked_hits) / np.arange(1, len(ranked_hits) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[ranked_hits].sum() / truth_count) if truth_count else 0.0
