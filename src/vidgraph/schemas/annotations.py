"""Labelled videos, as the data set readers return them."""

from dataclasses import dataclass
from pathlib import Path

from vidgraph.schemas.tracks import TrackedVideo


@dataclass(frozen=True, slots=True)
class LabelledRelation:
    """A predicate that holds between two tracks on the source frames [start_frame, end_frame)."""

    subject_id: int
    predicate: str
    object_id: int
    start_frame: int
    end_frame: int


@dataclass(frozen=True, slots=True)
class LabelledVideo:
    name: str
    video: TrackedVideo  # boxes on every labelled source frame
    relations: tuple[LabelledRelation, ...]
    video_path: Path | None = None  # the pixels, where the data set has them
    file_stem: str | None = None  # of its labels, if they have a file to themselves
