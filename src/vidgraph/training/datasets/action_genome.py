"""Action Genome: relations between a person and objects on single frames of Charades videos."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from vidgraph.models.pickles import load_plain_pickle
from vidgraph.schemas.annotations import LabelledRelation, LabelledVideo
from vidgraph.schemas.errors import UsageError, VideoError
from vidgraph.schemas.frames import VideoInfo
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.schemas.vocabulary import normalise_name
from vidgraph.stages.track_files.columns import assemble_tracks
from vidgraph.training.datasets.dataset import Dataset, VideoFiles, subfolder

PERSON = "person"
ATTENTION = ("looking_at", "not_looking_at", "unsure")
SPATIAL = ("above", "beneath", "in_front_of", "behind", "on_the_side_of", "in")
CONTACTING = (
    *("carrying", "covered_by", "drinking_from", "eating", "have_it_on_the_back", "holding"),
    *("leaning_on", "lying_on", "not_contacting", "other_relationship", "sitting_on"),
    *("standing_on", "touching", "twisting", "wearing", "wiping", "writing_on"),
)
PREDICATES = (*ATTENTION, *SPATIAL, *CONTACTING)

_OBJECTS_FILE, _PERSONS_FILE = "object_bbox_and_relationship.pkl", "person_bbox.pkl"
_RELATION_FIELDS = ("attention_relationship", "spatial_relationship", "contacting_relationship")
_MIN_FRAMES = 3
_SMALL_SIDE_PX = 16
_NOMINAL_FPS = 30.0  # the annotations give no rate, and the protocol needs none


class ActionGenome(Dataset):
    """A data set to which the Action Genome protocol applies."""


@dataclass(frozen=True, slots=True)
class _Box:
    frame: int
    label: str
    box_xyxy: tuple[float, ...]
    predicates: tuple[str, ...] = ()


def open_annotations(root: Path, videos: Path | None) -> ActionGenome | None:
    folder = subfolder(root, "annotations") or root
    if not (folder / _OBJECTS_FILE).is_file() and not (folder / _PERSONS_FILE).is_file():
        return None
    video_files = VideoFiles(root, videos)
    splits = cache(lambda: _read(folder, video_files))
    return ActionGenome(
        root.name, lambda: splits()["train"], lambda: splits()["test"], (ATTENTION,), SPATIAL
    )


class ClassTracks:
    """There is no tracker: a class is a track, and a frame's second cup is another."""

    def __init__(self) -> None:
        self._ids: dict[tuple[str, int], int] = {}

    @property
    def labels(self) -> dict[int, str]:
        return {track_id: label for (label, _), track_id in self._ids.items()}

    def ids_on_frame(self, labels: Iterable[str]) -> list[int]:
        seen: Counter[str] = Counter()
        track_ids = []
        for label in labels:
            seen[label] += 1
            track_ids.append(self._ids.setdefault((label, seen[label]), len(self._ids)))
        return track_ids


def without_small_boxes(videos: Iterable[LabelledVideo]) -> Iterator[LabelledVideo]:
    """SGCls and SGDet count only objects whose short side is over 16 pixels."""
    for video in videos:
        rows = video.video.tubelets
        persons = [track.track_id for track in video.video.tracks if track.label == PERSON]
        is_person = np.isin(rows.track_ids, persons)
        sides = rows.boxes_xyxy[:, 2:] - rows.boxes_xyxy[:, :2]
        large = ~is_person & (sides.min(axis=1) > _SMALL_SIDE_PX)
        rows = rows.take(large | (is_person & np.isin(rows.frames, rows.frames[large])))
        kept = set(zip(rows.frames.tolist(), rows.track_ids.tolist(), strict=True))
        relations = tuple(r for r in video.relations if (r.start_frame, r.object_id) in kept)
        if len(np.unique(rows.frames)) >= _MIN_FRAMES:
            yield replace(video, video=replace(video.video, tubelets=rows), relations=relations)


def _load(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return load_plain_pickle(file)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UsageError(f"Cannot read {path}: {error}.") from error


def _read(folder: Path, video_files: VideoFiles) -> dict[str, list[LabelledVideo]]:
    objects, persons = _load(folder / _OBJECTS_FILE), _load(folder / _PERSONS_FILE)
    frames: dict[tuple[str, str], list[list[_Box]]] = defaultdict(list)
    sizes, key = {}, None
    splits: dict[str, list[LabelledVideo]] = {"train": [], "test": []}
    try:
        for key in sorted(objects.keys() & persons.keys()):
            picture, person = PurePosixPath(key), persons[key]
            index = int(picture.stem) - 1  # the files count frames from 1
            visible = [_object_box(index, record) for record in objects[key] if record["visible"]]
            if visible and len(person["bbox"]):
                name, split = picture.parent.stem, objects[key][0]["metadata"]["set"]
                box = _Box(index, PERSON, tuple(map(float, person["bbox"][0])))
                frames[split, name].append([box, *visible])
                sizes[name] = tuple(map(int, person["bbox_size"]))
        for (split, key), own in frames.items():
            if len(own) >= _MIN_FRAMES:
                video, relations = _assemble(key, own, *sizes[key])
                splits[split].append(
                    LabelledVideo(key, video, relations, video_files.find(key, folder))
                )
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, VideoError) as error:
        place = f" at {key}" if key else ""
        raise UsageError(f"{folder} is not in Action Genome's layout{place}: {error!r}.") from error
    return splits


def _object_box(frame: int, record: Mapping[str, Any]) -> _Box:
    x, y, width, height = map(float, record["bbox"])
    predicates = tuple(normalise_name(p) for field in _RELATION_FIELDS for p in record[field])
    if unknown := set(predicates).difference(PREDICATES):
        raise ValueError(f"{min(unknown)} is not one of its predicates")
    return _Box(frame, normalise_name(record["class"]), (x, y, x + width, y + height), predicates)


def _assemble(
    name: str, frames: Sequence[Sequence[_Box]], width: int, height: int
) -> tuple[TrackedVideo, tuple[LabelledRelation, ...]]:
    """Each frame's first box is its person."""
    tracks, track_ids, relations = ClassTracks(), [], []
    for on_frame in frames:
        ids = tracks.ids_on_frame(box.label for box in on_frame)
        track_ids += ids
        relations += [
            LabelledRelation(ids[0], predicate, track_id, box.frame, box.frame + 1)
            for track_id, box in zip(ids, on_frame, strict=True)
            for predicate in box.predicates
        ]
    boxes = [box for on_frame in frames for box in on_frame]
    frame_count = max(box.frame for box in boxes) + 1
    video = assemble_tracks(
        name,
        VideoInfo(width, height, _NOMINAL_FPS, frame_count, frame_count / _NOMINAL_FPS),
        labels=tracks.labels,
        track_scores={},
        track_ids=np.array(track_ids, np.int64),
        frames=np.array([box.frame for box in boxes], np.int64),
        boxes_xyxy=np.array([box.box_xyxy for box in boxes]),
        scores=np.ones(len(boxes)),
        first_frame_number=1,
        keyframes_only=True,
    )
    return video, tuple(relations)
