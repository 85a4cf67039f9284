"""The JSON layout of ImageNet-VidVRD and VidOR: one object per video."""

import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import PurePath
from typing import Any

import numpy as np

from vidgraph.schemas.annotations import LabelledRelation, LabelledVideo
from vidgraph.schemas.errors import VideoError
from vidgraph.schemas.frames import VideoInfo
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.schemas.vocabulary import UNKNOWN_LABEL, normalise_name
from vidgraph.stages.track_files.columns import assemble_tracks

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_get_corners = itemgetter(*_CORNERS)
# Boxes are packed as they are parsed: as dicts, an hour of them would take hundreds of megabytes.
_PACKED = struct.Struct("=q5f")
_ROW = np.dtype([("track_id", np.int64), ("box", np.float32, 4), ("score", np.float32)])
_NO_SCORE = -np.inf


def read_json_tracks(data: bytes, name: str) -> TrackedVideo:
    """The tracks alone. Relation labels are not looked at."""
    with _explained(name):
        return _parse_tracks(_parse_document(data, name), name)


def read_labelled(data: bytes, name: str) -> LabelledVideo:
    """Tracks and relations. The video is named by its `video_id`, or else by the file's stem."""
    with _explained(name):
        document = _parse_document(data, name)
        video = _parse_tracks(document, name)
        relations = tuple(
            LabelledRelation(
                subject_id=_whole(record["subject_tid"]),
                predicate=_predicate(record["predicate"]),
                object_id=_whole(record["object_tid"]),
                start_frame=_whole(record["begin_fid"]),
                end_frame=_whole(record["end_fid"]),
            )
            for record in document.get("relation_instances") or ()
        )
    known = {track.track_id for track in video.tracks}
    for relation in relations:
        if unknown := {relation.subject_id, relation.object_id} - known:
            raise VideoError(
                f"{name}: a relation names track {min(unknown)}, which is not among its objects."
            )
        if not 0 <= relation.start_frame < relation.end_frame:
            raise VideoError(
                f"{name}: a relation spans frames [{relation.start_frame}, {relation.end_frame}); "
                "`begin_fid` must be at least 0 and below `end_fid`."
            )
    stem = PurePath(name).stem
    return LabelledVideo(str(document.get("video_id") or stem), video, relations, file_stem=stem)


def write_labelled(video: LabelledVideo) -> bytes:
    """The inverse of `read_labelled`."""
    info, rows = video.video.info, video.video.tubelets
    trajectories: list[list[dict[str, Any]]] = [[] for _ in range(info.frame_count)]
    columns = (rows.frames, rows.track_ids, rows.boxes_xyxy, rows.scores, rows.interpolated)
    for frame, track_id, box, score, generated in zip(*(c.tolist() for c in columns), strict=True):
        bbox = dict(zip(_CORNERS, box, strict=True))
        trajectories[frame].append(
            {"tid": track_id, "bbox": bbox, "generated": int(generated), "score": score}
        )
    document = {
        "video_id": video.name,
        "frame_count": info.frame_count,
        "fps": info.fps,
        "width": info.width,
        "height": info.height,
        "subject/objects": [
            {"tid": track.track_id, "category": track.label, "score": track.score}
            for track in video.video.tracks
        ],
        "trajectories": trajectories,
        "relation_instances": [
            {
                "subject_tid": relation.subject_id,
                "object_tid": relation.object_id,
                "predicate": relation.predicate,
                "begin_fid": relation.start_frame,
                "end_fid": relation.end_frame,
            }
            for relation in video.relations
        ],
    }
    if video.video.keyframes_only:
        document["keyframes_only"] = True
    return json.dumps(document, separators=(",", ":"), default=np.generic.item).encode()


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Checking each value would cost more than the parse, so wrong shapes surface here."""
    try:
        yield
    except KeyError as error:
        raise VideoError(f"{name} is not in VidVRD's layout: {error} is missing.") from error
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise VideoError(f"{name} is not in VidVRD's layout: {error}.") from error


def _parse_document(data: bytes, name: str) -> dict[str, Any]:
    try:
        document = json.loads(data, object_hook=_pack_if_box)
    except (ValueError, RecursionError) as error:
        raise VideoError(f"{name} is not valid JSON: {error}.") from error
    if not isinstance(document, dict):
        raise VideoError(f"{name} must hold one JSON object, not a {type(document).__name__}.")
    return document


def _pack_if_box(record: dict[str, Any]) -> bytes | dict[str, Any]:
    if "bbox" in record and "category" not in record:
        try:
            score = record.get("score", _NO_SCORE)
            return _PACKED.pack(record["tid"], *_get_corners(record["bbox"]), score)
        except (KeyError, TypeError, OverflowError, struct.error):
            pass  # if it is a box at all, `_pack_loose_box` converts it or names its fault
    return record


def _pack_loose_box(record: Any) -> bytes:
    """A box with numbers in quotes, an id such as 1.0, or a null score."""
    score = _NO_SCORE if record.get("score") is None else float(record["score"])
    return _PACKED.pack(_whole(record["tid"]), *map(float, _get_corners(record["bbox"])), score)


def _collect_boxes(trajectories: Any) -> tuple[np.ndarray, list[int]]:
    """Every box as a `_ROW`, and how many each frame has."""
    if not isinstance(trajectories, list):
        raise TypeError("`trajectories` must be a list with one list of boxes per frame")
    packed = bytearray()
    for boxes in trajectories:
        for box in boxes or ():
            packed += box if isinstance(box, bytes) else _pack_loose_box(box)
    return np.frombuffer(packed, _ROW), [len(boxes or ()) for boxes in trajectories]


def _whole(value: Any) -> int:
    number = int(value)
    if number != float(value) or abs(number) >= 2**63:
        raise ValueError(f"{value!r} is not a whole number of at most 63 bits")
    return number


def _predicate(value: Any) -> str:
    if not isinstance(value, str | int) or not (name := normalise_name(str(value))):
        raise ValueError(f"`predicate` must be a name, but is {json.dumps(value):.40}")
    return name


def _number(record: dict[str, Any], key: str, low: float, high: float) -> float:
    value = record[key]
    if not isinstance(value, int | float | str) or not low <= float(value) <= high:
        raise ValueError(f"`{key}` must be from {low:g} to {high:g}, but is {value!r:.40}")
    return float(value)


def _parse_tracks(document: dict[str, Any], name: str) -> TrackedVideo:
    labels: dict[int, str] = {}
    track_scores = {}
    for record in document["subject/objects"]:
        track_id = _whole(record["tid"])
        label = "" if record["category"] is None else normalise_name(str(record["category"]))
        # JSON can spell half a surrogate pair, which no table can store.
        label.encode()
        if labels.setdefault(track_id, label or UNKNOWN_LABEL) != (label or UNKNOWN_LABEL):
            raise VideoError(f"{name}: track {track_id} is both {labels[track_id]} and {label}.")
        if record.get("score") is not None:
            track_scores[track_id] = _number(record, "score", 0, 1)

    rows, box_counts = _collect_boxes(document.pop("trajectories"))
    frames = np.repeat(np.arange(len(box_counts)), box_counts)
    ids, inverse = np.unique(rows["track_id"], return_inverse=True)
    default_scores = np.array([track_scores.get(i, 1.0) for i in ids.tolist()], np.float32)
    scores = np.where(rows["score"] == _NO_SCORE, default_scores[inverse], rows["score"])

    fps = _number(document, "fps", 0.001, 100_000)
    frame_count = max(len(box_counts), 1)
    if document.get("frame_count") is not None:
        last_boxed = int(frames[-1]) if len(frames) else 0
        frame_count = max(int(_number(document, "frame_count", 0, 1e9)), last_boxed + 1)
    width, height = (round(_number(document, side, 1, 100_000)) for side in ("width", "height"))
    return assemble_tracks(
        name,
        VideoInfo(width, height, fps, frame_count, frame_count / fps),
        labels=labels,
        track_scores=track_scores,
        track_ids=rows["track_id"],
        frames=frames,
        boxes_xyxy=rows["box"],
        scores=scores,
        keyframes_only=document.get("keyframes_only") is True,
    )
