"""The official prediction file of ImageNet-VidVRD and VidOR."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.tracks import Tubelets
from vidgraph.schemas.vocabulary import normalise_name


@dataclass(frozen=True, slots=True)
class PredictedRelation:
    """A triplet with a box for both sides on every source frame from `start_frame`."""

    triplet: tuple[str, str, str]
    score: float
    start_frame: int
    subject_boxes_xyxy: np.ndarray  # (T, 4)
    object_boxes_xyxy: np.ndarray  # (T, 4)

    @property
    def end_frame(self) -> int:
        return self.start_frame + len(self.subject_boxes_xyxy)


class Trajectories:
    """A track's box on any source frame: linear between its known boxes, held beyond them."""

    def __init__(self, tubelets: Tubelets) -> None:
        order = np.argsort(tubelets.track_ids, kind="stable")
        track_ids, starts = np.unique(tubelets.track_ids[order], return_index=True)
        self._known = {
            track_id: (
                tubelets.frames[rows].astype(float),
                tubelets.boxes_xyxy[rows].T.astype(float, order="C"),
            )
            for track_id, rows in zip(track_ids.tolist(), np.split(order, starts)[1:], strict=True)
        }

    def boxes(self, track_id: int, frames: np.ndarray) -> np.ndarray:
        """(len(frames), 4) float64. A track that has no box at all gets empty ones."""
        if track_id not in self._known:
            return np.zeros((len(frames), 4))
        known_frames, corners = self._known[track_id]
        return np.stack([np.interp(frames, known_frames, corner) for corner in corners], axis=1)


def with_trajectories(relations: pa.Table, tubelets: Tubelets) -> Iterator[PredictedRelation]:
    """One video's rows of the `relations` table, in their order, with boxes from its tubelets."""
    trajectories = Trajectories(tubelets)
    for row in relations.to_pylist():
        frames = np.arange(row["start_frame"], row["end_frame"])
        yield PredictedRelation(
            (row["subject"], row["predicate"], row["object"]),
            row["score"],
            row["start_frame"],
            trajectories.boxes(row["subject_id"], frames),
            trajectories.boxes(row["object_id"], frames),
        )


def write_predictions(
    file: TextIO, videos: Iterable[tuple[str, Iterable[PredictedRelation]]]
) -> None:
    """Write each video's relations under its name, holding one relation in memory at a time."""
    file.write('{"version":"VERSION 1.0","results":{')
    for video_index, (name, relations) in enumerate(videos):
        file.write(f"{',' if video_index else ''}\n{json.dumps(name)}:[")
        for index, relation in enumerate(relations):
            record = {
                "triplet": relation.triplet,
                "score": relation.score,
                "duration": [relation.start_frame, relation.end_frame],
                "sub_traj": relation.subject_boxes_xyxy.round(2).tolist(),
                "obj_traj": relation.object_boxes_xyxy.round(2).tolist(),
            }
            file.write(("," if index else "") + json.dumps(record, separators=(",", ":")))
        file.write("]")
    file.write("}}\n")


def is_prediction_file(path: Path) -> bool:
    """Judged by its start, since such a file can take a gigabyte."""
    with path.open("rb") as file:
        return re.search(rb'"results"\s*:\s*\{', file.read(4096)) is not None


def read_predictions(data: bytes, name: str) -> dict[str, list[PredictedRelation]]:
    """Each video's relations in file order, by the video's name."""
    try:
        # Converting each record as it is parsed keeps millions of boxes out of Python lists.
        document = json.loads(data, object_hook=_parse_record)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise UsageError(f"{name} is not a valid prediction file: {error}") from error
    results = document.get("results") if isinstance(document, dict) else None
    if not isinstance(results, dict) or not all(
        isinstance(relations, list) and all(isinstance(r, PredictedRelation) for r in relations)
        for relations in results.values()
    ):
        raise UsageError(
            f'{name} is not a prediction file: it needs "results", with a list of records per '
            "video, each with triplet, score, duration, sub_traj and obj_traj."
        )
    return results


def _parse_record(record: dict[str, Any]) -> Any:
    if not record.keys() >= {"triplet", "score", "duration", "sub_traj", "obj_traj"}:
        return record
    if not isinstance(record["triplet"], list) or len(record["triplet"]) != 3:
        raise ValueError(f"a triplet is three names, not {record['triplet']!r:.60}.")
    subject, predicate, object_ = (normalise_name(str(word)) for word in record["triplet"])
    start, end = map(int, record["duration"])
    boxes = [np.array(record[side], dtype=np.float32) for side in ("sub_traj", "obj_traj")]
    what = f"{subject} {predicate} {object_} on frames [{start}, {end})"
    if start < 0 or any(side.shape != (end - start, 4) for side in boxes):
        raise ValueError(f"{what} needs one box of four numbers per frame, from frame 0 or later.")
    score = float(record["score"])
    if not (math.isfinite(score) and np.isfinite(boxes).all()):
        raise ValueError(f"{what} has a score or a box that is not a finite number.")
    return PredictedRelation((subject, predicate, object_), score, start, *boxes)
