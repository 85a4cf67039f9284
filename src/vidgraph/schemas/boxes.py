"""Geometry on boxes. A box is (x1, y1, x2, y2) in pixels of the picture as displayed."""

import numpy as np


def box_area(boxes_xyxy: np.ndarray) -> np.ndarray:
    sides = np.maximum(boxes_xyxy[..., 2:] - boxes_xyxy[..., :2], 0)
    return sides[..., 0] * sides[..., 1]


def intersection_area(first_xyxy: np.ndarray, second_xyxy: np.ndarray) -> np.ndarray:
    """Broadcasts over all but the last axis, as do the functions below."""
    low = np.maximum(first_xyxy[..., :2], second_xyxy[..., :2])
    high = np.minimum(first_xyxy[..., 2:], second_xyxy[..., 2:])
    return box_area(np.concatenate([low, high], axis=-1))


def box_iou(first_xyxy: np.ndarray, second_xyxy: np.ndarray) -> np.ndarray:
    shared = intersection_area(first_xyxy, second_xyxy)
    return shared / np.maximum(box_area(first_xyxy) + box_area(second_xyxy) - shared, 1e-9)


def union_box(first_xyxy: np.ndarray, second_xyxy: np.ndarray) -> np.ndarray:
    low = np.minimum(first_xyxy[..., :2], second_xyxy[..., :2])
    high = np.maximum(first_xyxy[..., 2:], second_xyxy[..., 2:])
    return np.concatenate([low, high], axis=-1)


def relative_distance(first_xyxy: np.ndarray, second_xyxy: np.ndarray) -> np.ndarray:
    """How far apart two objects are, in units of their size. The one measure of "near"."""
    centres = (first_xyxy - second_xyxy).reshape(
        *np.broadcast(first_xyxy, second_xyxy).shape[:-1], 2, 2
    )
    size = np.sqrt(box_area(first_xyxy)) + np.sqrt(box_area(second_xyxy))
    return np.linalg.norm(centres.sum(axis=-2), axis=-1) / np.maximum(size, 1e-3)


def near_pairs(boxes_xyxy: np.ndarray, neighbours: int) -> np.ndarray:
    """(P, 2) indices, lower first, of pairs in which one is among the other's nearest boxes."""
    distance = relative_distance(boxes_xyxy[:, None], boxes_xyxy[None])
    np.fill_diagonal(distance, np.inf)
    chosen = np.zeros(distance.shape, dtype=bool)
    np.put_along_axis(chosen, np.argsort(distance, kind="stable")[:, :neighbours], True, axis=1)
    return np.argwhere(np.triu(chosen | chosen.T, 1))
