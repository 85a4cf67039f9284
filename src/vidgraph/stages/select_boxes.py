"""Chooses, from a detector's candidates on one frame, one box per object."""

import numpy as np

from vidgraph.schemas.boxes import box_iou

_SMALLEST_SIDE_PX = 1.0


def select_boxes(boxes_xyxy, class_scores, *, threshold, width, height):
    boxes = np.clip(boxes_xyxy, 0, np.array([width, height] * 2, np.float32))
    scores = class_scores.max(axis=1)
    visible = (boxes[:, 2:] - boxes[:, :2] >= _SMALLEST_SIDE_PX).all(axis=1)
    rows = np.flatnonzero(visible & (scores >= threshold))
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    duplicates = box_iou(boxes[rows, None], boxes[None, rows]) > 0.8
    kept = np.ones(len(rows), bool)
    for better, worse in np.argwhere(np.triu(duplicates, 1)):
        kept[worse] &= not kept[better]
    return boxes[rows[kept]], class_scores[rows[kept]]
