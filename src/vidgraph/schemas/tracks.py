"""Tracks and their boxes, as columns. They convert to and from the output tables without loss."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Self

import numpy as np
import pyarrow as pa

from vidgraph.schemas.frames import VideoInfo
from vidgraph.schemas.tables import TABLES, from_vector_column

BOX_FEATURES = ("visual", "i3d")
PAIR_FEATURES = ("union", "union_i3d")
_CORNERS = ("x1", "y1", "x2", "y2")


@dataclass(frozen=True, slots=True)
class Track:
    """One object followed through a video. The span is half-open."""

    track_id: int
    label: str
    score: float
    start_s: float
    end_s: float
    start_frame: int
    end_frame: int


def tracks_to_table(video_id: str, tracks: Sequence[Track]) -> pa.Table:
    rows = [asdict(track) for track in tracks]
    columns = {column.name: [row[column.name] for row in rows] for column in fields(Track)}
    return TABLES["tracks"].build(video_id, columns)


def tracks_from_table(table: pa.Table) -> tuple[Track, ...]:
    return tuple(Track(**row) for row in table.drop_columns("video_id").to_pylist())


@dataclass(frozen=True, slots=True)
class Tubelets:
    """The boxes of a video's tracks on a run of whole frames, ordered by frame, then track."""

    track_ids: np.ndarray  # (R,) int64
    frames: np.ndarray  # (R,) int64
    times_s: np.ndarray  # (R,) float64
    boxes_xyxy: np.ndarray  # (R, 4) float32
    scores: np.ndarray  # (R,) float32
    interpolated: np.ndarray  # (R,) bool
    features: dict[str, np.ndarray] = field(default_factory=dict)  # BOX_FEATURES: (R, D) float32
    # (P, 3) int64: frame, lower track id, higher track id; in that order of sorting
    pairs: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    pair_features: dict[str, np.ndarray] = field(default_factory=dict)  # PAIR_FEATURES: (P, D)

    def __post_init__(self) -> None:
        if any(len(column) != len(self) for column in (*self._columns(), *self.features.values())):
            raise ValueError(f"Every column of these tubelets needs {len(self)} rows.")
        if any(len(column) != len(self.pairs) for column in self.pair_features.values()):
            raise ValueError(f"Every pair feature of these tubelets needs {len(self.pairs)} rows.")

    def __len__(self) -> int:
        return len(self.track_ids)

    def _columns(
        self,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return (
            self.track_ids,
            self.frames,
            self.times_s,
            self.boxes_xyxy,
            self.scores,
            self.interpolated,
        )

    def take(self, rows: np.ndarray | slice) -> Self:
        """These rows, with the pairs of the frames that they lie on."""
        kept = np.isin(self.pairs[:, 0], self.frames[rows]) if len(self.pairs) else slice(None)
        track_ids, frames, times_s, boxes, scores, interpolated = (c[rows] for c in self._columns())
        return type(self)(
            *(track_ids, frames, times_s, boxes, scores, interpolated),
            {name: vectors[rows] for name, vectors in self.features.items()},
            self.pairs[kept],
            {name: vectors[kept] for name, vectors in self.pair_features.items()},
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join one or more consecutive runs of frames."""
        if len(parts) == 1:
            return parts[0]
        track_ids, frames, times_s, boxes, scores, interpolated = (
            np.concatenate(column) for column in zip(*(p._columns() for p in parts), strict=True)
        )
        first = parts[0]
        return cls(
            *(track_ids, frames, times_s, boxes, scores, interpolated),
            {name: np.concatenate([p.features[name] for p in parts]) for name in first.features},
            np.concatenate([part.pairs for part in parts]),
            {n: np.concatenate([p.pair_features[n] for p in parts]) for n in first.pair_features},
        )

    def to_tables(self, video_id: str) -> dict[str, pa.Table]:
        """`boxes` and a `features/` table for each feature held."""
        keys = {"track_id": self.track_ids, "frame": self.frames}
        pair_keys = dict(zip(("frame", "subject_id", "object_id"), self.pairs.T, strict=True))
        columns = {
            "boxes": keys
            | dict(zip(_CORNERS, self.boxes_xyxy.T, strict=True))
            | {"time_s": self.times_s, "score": self.scores, "interpolated": self.interpolated}
        }
        for row_keys, features in ((keys, self.features), (pair_keys, self.pair_features)):
            columns |= {f"features/{n}": row_keys | {"vector": v} for n, v in features.items()}
        return {name: TABLES[name].build(video_id, values) for name, values in columns.items()}

    @classmethod
    def from_tables(cls, tables: Mapping[str, pa.Table]) -> Self:
        """The inverse of `to_tables`: the same frames of one video, in their stored order."""
        boxes = tables["boxes"]

        def vectors(names: Sequence[str]) -> dict[str, np.ndarray]:
            present = [name for name in names if f"features/{name}" in tables]
            return {n: from_vector_column(tables[f"features/{n}"]["vector"]) for n in present}

        def stacked(table: pa.Table, names: Sequence[str]) -> np.ndarray:
            return np.stack([table[name].to_numpy() for name in names], axis=1)

        pair_features = vectors(PAIR_FEATURES)
        pairs = np.zeros((0, 3), np.int64)
        if pair_features:
            pair_table = tables[f"features/{next(iter(pair_features))}"]
            pairs = stacked(pair_table, ("frame", "subject_id", "object_id"))
        return cls(
            track_ids=boxes["track_id"].to_numpy(),
            frames=boxes["frame"].to_numpy(),
            times_s=boxes["time_s"].to_numpy(),
            boxes_xyxy=stacked(boxes, _CORNERS),
            scores=boxes["score"].to_numpy(),
            interpolated=boxes["interpolated"].to_numpy(),
            features=vectors(BOX_FEATURES),
            pairs=pairs,
            pair_features=pair_features,
        )


@dataclass(frozen=True, slots=True)
class TrackedVideo:
    """A whole video's tracks, in memory: a track file as read, or a data set's video."""

    info: VideoInfo
    tracks: tuple[Track, ...]
    tubelets: Tubelets
    # Only the frames that have boxes are analysed, whatever `--fps` is (Action Genome).
    keyframes_only: bool = False
