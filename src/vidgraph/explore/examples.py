"""The examples that a search starts from, and their primitive weights."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vidgraph.explore.database import Database
from vidgraph.explore.times import format_time, parse_time
from vidgraph.explore.videos import Video, Videos
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.vocabulary import normalise_name

_PAIR = re.compile(r"(.+)@([^@]+):\s*#?(-?\d{1,18})\s*,\s*#?(-?\d{1,18})", re.DOTALL)
_BOX = r"([^=]+?)\s*=\s*" + r"\s*,\s*".join([r"(-?\d+\.?\d*)"] * 4)
_BOXES = re.compile(rf"{_BOX}\s+{_BOX}\s+(\d{{1,6}})\s*x\s*(\d{{1,6}})", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class PairExample:
    """Two tracks of the corpus over a span or, if it is empty, at a moment."""

    video: str
    start_s: float
    end_s: float
    subject_id: int
    object_id: int


@dataclass(frozen=True, slots=True)
class BoxExample:
    """Two labelled boxes, (x1, y1, x2, y2), in a picture of the user's own."""

    subject: str
    subject_box: Sequence[float]
    object: str
    object_box: Sequence[float]
    width: int
    height: int

    def __post_init__(self) -> None:
        for box in (self.subject_box, self.object_box):
            if len(box) != 4 or not (
                max(box[0], 0) < min(box[2], self.width)
                and max(box[1], 0) < min(box[3], self.height)
            ):
                raise UsageError(
                    f"{list(box)} is not a box in a {self.width}x{self.height} picture. "
                    "Give its left, top, right and bottom edges in pixels."
                )


Example = str | Mapping[str, Any] | PairExample | BoxExample


def read_example(example: Example) -> PairExample | BoxExample:
    """From text, or from a row of a query's or a search's result."""
    if isinstance(example, PairExample | BoxExample):
        return example
    if isinstance(example, Mapping):
        keys = ("video_id", "start_s", "end_s", "subject_id", "object_id")
        if missing := [key for key in keys if key not in example]:
            raise UsageError(f"A row that serves as an example needs {', '.join(missing)}.")
        return PairExample(*(example[key] for key in keys))
    if match := _PAIR.fullmatch(example.strip()):
        time_s = parse_time(match[2])
        return PairExample(match[1], time_s, time_s, int(match[3]), int(match[4]))
    if match := _BOXES.fullmatch(example.strip()):
        parts = match.groups()
        subject_box, object_box = (tuple(map(float, parts[at : at + 4])) for at in (1, 6))
        return BoxExample(parts[0], subject_box, parts[5], object_box, *map(int, parts[10:]))
    raise UsageError(
        f"{example!r} is not an example. Write VIDEO@SECONDS:SUBJECT_ID,OBJECT_ID, as in "
        "clip.mp4@2.5:0,3, or two boxes and a picture size, as in "
        "'person=40,10,120,200 bicycle=20,110,160,260 640x480'."
    )


def stored_weights(database: Database, video: Video, pair: PairExample) -> np.ndarray | None:
    """Those of the pair's proposal that fits the example's time best, if one covers it."""
    found = database.fetch(
        """
        SELECT primitives FROM proposals
        WHERE video_id = $video AND subject_id = $subject AND object_id = $object
            AND end_s > $start AND (start_s < $end OR start_s <= $start)
        ORDER BY (least(end_s, $end) - greatest(start_s, $start))
                / (greatest(end_s, $end) - least(start_s, $start)) DESC,
            end_s - start_s, proposal_id
        LIMIT 1
        """,
        ["proposals"],
        {
            "video": video.video_id,
            "subject": pair.subject_id,
            "object": pair.object_id,
            "start": pair.start_s,
            "end": pair.end_s,
        },
    )
    return found["primitives"][0].values.to_numpy() if len(found) else None


def example_weights(
    database: Database, videos: Videos, example: PairExample | BoxExample
) -> np.ndarray:
    """(K,). Only boxes, and a pair that stage 1 did not propose, need the model and torch."""
    if isinstance(example, PairExample):
        video = videos.one(example.video)
        if (weights := stored_weights(database, video, example)) is not None:
            return weights
        example = _boxes_of_pair(database, video, example)

    from vidgraph.models.catalog import parse_checkpoint
    from vidgraph.stages.primitives import example_primitives

    return example_primitives(
        parse_checkpoint(database.snapshot.checkpoint("social-fabric")),
        subject=normalise_name(example.subject),
        subject_box=example.subject_box,
        object=normalise_name(example.object),
        object_box=example.object_box,
        width=example.width,
        height=example.height,
    )


def _boxes_of_pair(database: Database, video: Video, pair: PairExample) -> BoxExample:
    from vidgraph.explore.timeline import load_timeline

    if pair.subject_id == pair.object_id:
        raise UsageError(f"An example needs two tracks, but has track {pair.subject_id} twice.")
    time_s = (pair.start_s + pair.end_s) / 2
    timeline = load_timeline(database, video)
    boxes = timeline.boxes_at(time_s)
    for track_id in (pair.subject_id, pair.object_id):
        if track_id not in boxes:
            present = ", ".join(timeline.caption(other) for other in sorted(boxes)[:20])
            raise UsageError(
                f"{video.name} has no track {track_id} at {format_time(time_s)}. "
                f"In view then: {present or 'nothing'}."
            )
    return BoxExample(
        timeline.tracks[pair.subject_id].label,
        boxes[pair.subject_id].tolist(),
        timeline.tracks[pair.object_id].label,
        boxes[pair.object_id].tolist(),
        video.width,
        video.height,
    )
