"""Chooses, from a detector's candidates on one frame, one box per object."""

from collections.abc import Sequence

import numpy as np

from vidgraph.schemas.boxes import box_iou

_SMALLEST_SIDE_PX = 1.0
_CONFIDENT = 0.9
# The IoU above which the weaker of two boxes is a duplicate: if it is unsure, and if it is
# confident. A second box on one object is seldom confident; the second of two objects usually is.
_SAME_CLASS = (0.55, 0.8)
_OTHER_CLASS = (0.8, 0.9)  # a van as `car` and `truck`, a blurred dog as `dog` and `bear`
_PERSON_AND_THING = (0.9, 0.97)  # people share most of their box with what they ride or lie on


def select_boxes(
    boxes_xyxy: np.ndarray,
    class_scores: np.ndarray,
    class_names: Sequence[str],
    *,
    threshold: float,
    width: int,
    height: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The boxes to keep, clipped to the picture, and their class scores; the best comes first."""
    boxes = np.clip(boxes_xyxy, 0, np.array([width, height] * 2, np.float32))
    scores = class_scores.max(axis=1)
    visible = (boxes[:, 2:] - boxes[:, :2] >= _SMALLEST_SIDE_PX).all(axis=1)
    rows = np.flatnonzero(visible & (scores >= threshold))
    rows = rows[np.argsort(-scores[rows], kind="stable")]

    labels = class_scores[rows].argmax(axis=1)
    is_person = np.array([class_names[label] == "person" for label in labels], bool)
    confident = (scores[rows] >= _CONFIDENT).astype(int)
    limits = np.select(  # (stronger, weaker)
        [labels[:, None] == labels, is_person[:, None] | is_person],
        [np.take(_SAME_CLASS, confident), np.take(_PERSON_AND_THING, confident)],
        np.take(_OTHER_CLASS, confident),
    )
    duplicates = np.triu(box_iou(boxes[rows, None], boxes[None, rows]) > limits, 1)
    kept = np.ones(len(rows), bool)
    for stronger in np.flatnonzero(duplicates.any(axis=1)):
        if kept[stronger]:
            kept &= ~duplicates[stronger]
    return boxes[rows[kept]], class_scores[rows[kept]]
