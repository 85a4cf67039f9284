"""The output tables. Each column is defined here once; the table reference is generated from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

VECTOR_COLUMNS = ("vector", "primitives")


def _column(name: str, type_: pa.DataType, description: str) -> pa.Field:
    return pa.field(name, type_, metadata={"description": description})


@dataclass(frozen=True, slots=True)
class TableSpec:
    name: str
    row: str
    fields: tuple[pa.Field, ...]

    def schema(self, vector_size: int = 1) -> pa.Schema:
        """The Arrow schema. `vector_size` is the length of the table's vector column, if any."""
        vector = pa.list_(pa.float32(), vector_size)
        return pa.schema(
            field.with_type(vector) if field.name in VECTOR_COLUMNS else field
            for field in (_VIDEO_ID, *self.fields)
        )

    def build(self, video_id: str, columns: Mapping[str, Any]) -> pa.Table:
        """One video's rows. A vector column is given as a 2-D array."""
        arrays = []
        for field in self.fields:
            values = columns[field.name]
            if field.name in VECTOR_COLUMNS:
                arrays.append(to_vector_column(values))
            elif isinstance(values, pa.Array):
                arrays.append(values.cast(field.type))
            else:
                arrays.append(pa.array(values, field.type))
        sizes = [
            array.type.list_size for array in arrays if pa.types.is_fixed_size_list(array.type)
        ]
        video_ids = pa.repeat(pa.scalar(video_id, pa.string()), len(arrays[0]))
        return pa.Table.from_arrays([video_ids, *arrays], schema=self.schema(*sizes))


def to_vector_column(vectors: np.ndarray) -> pa.FixedSizeListArray:
    flat = np.ascontiguousarray(vectors, dtype=np.float32).reshape(-1)
    return pa.FixedSizeListArray.from_arrays(pa.array(flat), vectors.shape[1])


def from_vector_column(column: pa.ChunkedArray) -> np.ndarray:
    """(rows, size) float32."""
    vectors = column.combine_chunks()
    return vectors.flatten().to_numpy().reshape(len(vectors), vectors.type.list_size)


_VIDEO_ID = _column("video_id", pa.string(), "The input's id, stable from run to run.")
_TRACK_ID = _column("track_id", pa.int64(), "The track's id, unique within its video.")
_FRAME = _column("frame", pa.int64(), "Index among the source's decoded frames, from 0.")
_TIME = _column("time_s", pa.float64(), "When a player shows the frame, in seconds from 0.")
_SUBJECT_ID = _column("subject_id", pa.int64(), "The subject's `track_id`.")
_OBJECT_ID = _column("object_id", pa.int64(), "The object's `track_id`.")
_SPAN = (
    _column("start_s", pa.float64(), "Start of the span in seconds, included."),
    _column("end_s", pa.float64(), "End of the span in seconds, excluded."),
    _column("start_frame", pa.int64(), "First source frame of the span."),
    _column("end_frame", pa.int64(), "First source frame after the span."),
)
_TRIPLET = (
    _SUBJECT_ID,
    _column("subject", pa.string(), "The subject's label."),
    _column("predicate", pa.string(), "What the subject does to the object, or how it lies to it."),
    _column("object", pa.string(), "The object's label."),
    _OBJECT_ID,
    _column("kind", pa.string(), "`action`, `spatial` or `comparative`."),
)
_FLOATS = pa.list_(pa.float32())


def _feature_table(name: str, row: str, keys: tuple[pa.Field, ...], vector: str) -> TableSpec:
    return TableSpec(f"features/{name}", row, (*keys, _column("vector", _FLOATS, vector)))


_ON_FRAME = ("a track on an analysed frame", (_TRACK_ID, _FRAME))
_PAIR_ON_FRAME = (
    "a pair on an analysed frame, once, with the lower `track_id` as the subject",
    (_SUBJECT_ID, _OBJECT_ID, _FRAME),
)

_SPECS = (
    TableSpec(
        "videos",
        "an input",
        (
            _column("uri", pa.string(), "The video's path or URI; without one, the track file's."),
            _column("status", pa.string(), "`done`, `partial` (cut short) or `failed`."),
            _column("error", pa.string(), "Why it is partial or failed; null when done."),
            _column("duration_s", pa.float64(), "Length of what was decoded, in seconds."),
            _column("fps", pa.float64(), "The source's mean frame rate."),
            _column("width", pa.int32(), "Pixels as displayed, after rotation and pixel aspect."),
            _column("height", pa.int32(), "Pixels as displayed, after rotation and pixel aspect."),
            _column("frame_count", pa.int64(), "Frames decoded from the source."),
            _column("frames_analysed", pa.int64(), "Frames chosen at `--fps`."),
        ),
    ),
    TableSpec(
        "tracks",
        "a tubelet",
        (
            _TRACK_ID,
            _column("label", pa.string(), "The class of the track as a whole."),
            _column("score", pa.float32(), "Mean confidence of its detections."),
            *_SPAN,
        ),
    ),
    TableSpec(
        "boxes",
        "a track on an analysed frame",
        (
            _TRACK_ID,
            _FRAME,
            _TIME,
            _column("x1", pa.float32(), "Left edge, in pixels of the picture as displayed."),
            _column("y1", pa.float32(), "Top edge."),
            _column("x2", pa.float32(), "Right edge."),
            _column("y2", pa.float32(), "Bottom edge."),
            _column("score", pa.float32(), "The detector's confidence."),
            _column("interpolated", pa.bool_(), "True in a bridged gap between detections."),
        ),
    ),
    TableSpec(
        "proposals",
        "a stage-1 proposal: a span in which two tracks may interact",
        (
            _column("proposal_id", pa.int64(), "Unique within its video."),
            _SUBJECT_ID,
            _OBJECT_ID,
            *_SPAN,
            _column("score", pa.float32(), "Mean interactivity over the span."),
            _column("primitives", _FLOATS, "Weight of each learned primitive; they sum to 1."),
        ),
    ),
    TableSpec(
        "relations",
        "a triplet over time",
        (
            *_TRIPLET,
            *_SPAN,
            _column("score", pa.float32(), "Estimated chance that it holds over this span."),
            _column(
                "model",
                pa.string(),
                "`social-fabric` or `tempura`; the former for a fact that both judge.",
            ),
        ),
    ),
    TableSpec(
        "frame_relations",
        "a triplet on an analysed frame",
        (
            _FRAME,
            _TIME,
            *_TRIPLET,
            _column("score", pa.float32(), "Estimated chance that it holds on this frame."),
            _column("aleatoric", pa.float32(), "Uncertainty from noise in the labels, 0 to 1."),
            _column("epistemic", pa.float32(), "Disagreement within the model, 0 to 0.25."),
        ),
    ),
    _feature_table("visual", *_ON_FRAME, "RoIAlign on the detector's feature map, averaged."),
    _feature_table("i3d", *_ON_FRAME, "RoIAlign on I3D's map of the clip around the frame."),
    _feature_table(
        "motion",
        *_ON_FRAME,
        "The box's corners as shares of the picture, then their change over the past and over "
        "the next half second.",
    ),
    _feature_table("language", "a track", (_TRACK_ID,), "The word vector of its label."),
    _feature_table(
        "union", *_PAIR_ON_FRAME, "RoIAlign of the box around both, on the detector's map."
    ),
    _feature_table("union_i3d", *_PAIR_ON_FRAME, "RoIAlign of the box around both, on I3D's map."),
)

TABLES: Mapping[str, TableSpec] = {spec.name: spec for spec in _SPECS}


def render_reference() -> str:
    """The table reference, in Markdown."""
    lines = []
    for spec in _SPECS:
        lines += [f"## `{spec.name}`", "", f"A row is {spec.row}.", ""]
        lines += ["| Column | Type | Meaning |", "|---|---|---|"]
        for field in (_VIDEO_ID, *spec.fields):
            type_name = "fixed-size list of float" if field.name in VECTOR_COLUMNS else field.type
            meaning = field.metadata[b"description"].decode()
            lines.append(f"| `{field.name}` | {type_name} | {meaning} |")
        lines.append("")
    return "\n".join(lines)
