"""What the predicate models are given, and what they give back."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from vidgraph.schemas.frames import VideoInfo
from vidgraph.schemas.runs import changes, run_ids
from vidgraph.schemas.tracks import Track, Tubelets

Columns = dict[str, np.ndarray]
"""Rows of an output table, column by column."""

MOTION_SIZE = 12  # four corners, and their change on either side
# The models' features that need no pixels: how many numbers each has for a box, and for a pair.
GEOMETRY_SIZES = {"layout": (42, 42), "location": (0, 42), "context": (16, 8)}


def geometry_size(names: Sequence[str]) -> int:
    """Of a pair's row, with both of its boxes."""
    return sum(2 * GEOMETRY_SIZES[name][0] + GEOMETRY_SIZES[name][1] for name in names)


@dataclass(frozen=True, slots=True)
class Scene:
    """A window of a video. Boxes outside [start_s, end_s) are context and yield no rows."""

    info: VideoInfo
    fps: float
    tracks: tuple[Track, ...]
    tubelets: Tubelets
    start_s: float = -np.inf
    end_s: float = np.inf

    @property
    def period_s(self) -> float:
        """The usual time between two analysed frames."""
        return 1 / min(self.fps, self.info.fps)


@dataclass(frozen=True, slots=True)
class SceneRelations:
    """Each holds its table's columns, less ids of rows and what follows from other columns."""

    proposals: Columns | None = None
    relations: Columns | None = None
    frame_relations: Columns | None = None


@dataclass(frozen=True, slots=True)
class BoxRows:
    """Every box of a scene, ordered by track, then time. Each stands for a half-open span."""

    source_rows: np.ndarray  # (R,) into the scene's tubelets
    tracks: np.ndarray  # (R,) ascending; into `PairFrames.labels`
    runs: np.ndarray  # (R,) ascending; a new run begins with each track and after each gap
    track_ids: np.ndarray
    frames: np.ndarray
    times_s: np.ndarray
    start_frames: np.ndarray
    end_frames: np.ndarray
    starts_s: np.ndarray
    ends_s: np.ndarray
    track_scores: np.ndarray
    unit_xyxy: np.ndarray  # (R, 4) as shares of the picture


@dataclass(frozen=True, slots=True)
class PairFrames:
    """Ordered pairs on analysed frames, by subject, object and time: what both models read."""

    labels: tuple[str, ...]  # per track
    boxes: BoxRows
    box_features: dict[str, np.ndarray]  # geometry and pixel features: (R, D)
    union_features: dict[str, np.ndarray]  # (U, D), one row per unordered pair
    subjects: np.ndarray  # (P,) into `boxes`
    objects: np.ndarray  # (P,)
    unions: np.ndarray  # (P,) into `union_features`
    runs: np.ndarray  # (P,) ascending; one pair on consecutive analysed frames
    pair_features: dict[str, np.ndarray]  # geometry: (P, D)

    def __len__(self) -> int:
        return len(self.subjects)

    @property
    def times_s(self) -> np.ndarray:
        return self.boxes.times_s[self.subjects]

    def of_boxes(self, geometry: Sequence[str]) -> list[np.ndarray]:
        """The parts of these features that describe one box."""
        return [self.box_features[name] for name in geometry if GEOMETRY_SIZES[name][0]]

    def geometry(self, names: Sequence[str]) -> np.ndarray:
        """(P, geometry_size(names)): the subject's box, the object's, and the pair."""
        parts = [v[rows] for rows in (self.subjects, self.objects) for v in self.of_boxes(names)]
        parts += [self.pair_features[name] for name in names]
        return np.concatenate([np.zeros((len(self), 0), np.float32), *parts], axis=1)

    def take(self, rows: np.ndarray) -> Self:
        """These pair rows, in ascending order. A run is split where rows are left out."""
        return replace(
            self,
            subjects=self.subjects[rows],
            objects=self.objects[rows],
            unions=self.unions[rows],
            runs=run_ids(changes(self.runs[rows], rows - np.arange(len(rows)))),
            pair_features={name: values[rows] for name, values in self.pair_features.items()},
        )

    def keep_boxes(self, rows: np.ndarray) -> Self:
        """Drop all boxes but these, which ascend and hold every pair's, and unused union rows."""
        boxes = {column.name: getattr(self.boxes, column.name)[rows] for column in fields(BoxRows)}
        tracks, boxes["tracks"] = np.unique(boxes["tracks"], return_inverse=True)
        union_rows, unions = np.unique(self.unions, return_inverse=True)
        return replace(
            self,
            labels=tuple(self.labels[track] for track in tracks.tolist()),
            boxes=BoxRows(**boxes),
            box_features=take_rows(self.box_features, rows),
            union_features=take_rows(self.union_features, union_rows),
            subjects=np.searchsorted(rows, self.subjects),
            objects=np.searchsorted(rows, self.objects),
            unions=unions,
        )

    def span_columns(self, starts: np.ndarray, ends: np.ndarray) -> Columns:
        """The ids and span columns of half-open spans of pair rows."""
        boxes = self.boxes
        first = (self.subjects[starts], self.objects[starts])
        last = (self.subjects[ends - 1], self.objects[ends - 1])
        return {
            "subject_id": boxes.track_ids[first[0]],
            "object_id": boxes.track_ids[first[1]],
            "start_s": np.maximum(*(boxes.starts_s[rows] for rows in first)),
            "end_s": np.minimum(*(boxes.ends_s[rows] for rows in last)),
            "start_frame": np.maximum(*(boxes.start_frames[rows] for rows in first)),
            "end_frame": np.minimum(*(boxes.end_frames[rows] for rows in last)),
        }

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Several scenes as one batch. No pair or run reaches from one into another."""

        def shifted(columns: list[np.ndarray], counts: list[int] | None = None) -> np.ndarray:
            counts = counts or [column[-1] + 1 if len(column) else 0 for column in columns]
            offsets = np.cumsum(counts) - counts
            return np.concatenate([c + offset for c, offset in zip(columns, offsets, strict=True)])

        def joined(attribute: str) -> dict[str, np.ndarray]:
            tables = [getattr(part, attribute) for part in parts]
            return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}

        boxes: dict[str, Any] = {
            column.name: np.concatenate([getattr(part.boxes, column.name) for part in parts])
            for column in fields(BoxRows)
        }
        boxes["tracks"] = shifted([p.boxes.tracks for p in parts], [len(p.labels) for p in parts])
        boxes["runs"] = shifted([part.boxes.runs for part in parts])
        box_counts = [len(part.boxes.runs) for part in parts]
        union_counts = [len(next(iter(part.union_features.values()), ())) for part in parts]
        return cls(
            labels=tuple(label for part in parts for label in part.labels),
            boxes=BoxRows(**boxes),
            box_features=joined("box_features"),
            union_features=joined("union_features"),
            subjects=shifted([part.subjects for part in parts], box_counts),
            objects=shifted([part.objects for part in parts], box_counts),
            unions=shifted([part.unions for part in parts], union_counts),
            runs=shifted([part.runs for part in parts]),
            pair_features=joined("pair_features"),
        )


@dataclass(frozen=True, slots=True)
class FrameGraph:
    """TEMPURA's reading of frames without tracks. Rows are those of the tubelets given."""

    labels: np.ndarray  # (R,) into the checkpoint's classes
    label_scores: np.ndarray  # (R,)
    subject_rows: np.ndarray  # (P,)
    object_rows: np.ndarray  # (P,)
    probabilities: np.ndarray  # (P, predicates)


def take_rows(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def join_rows(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
