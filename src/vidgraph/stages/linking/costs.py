"""What it costs to call a track and a detection one object: about minus the log of the odds."""

from dataclasses import dataclass

import numpy as np

from vidgraph.schemas.boxes import box_iou
from vidgraph.schemas.frames import Detections

MAX_COST = 6.75
_UNCERTAINTY_WEIGHT = 0.5
_SHAPE_WEIGHT = 1.5
_OVERLAP_WEIGHT = 1.0
_CLASS_WEIGHT = 1.5
_APPEARANCE_WEIGHT = 4.0
_MAX_APPEARANCE_DISTANCE = 0.5
_NEWCOMER_WEIGHT = 1.2
_SCORE_WEIGHT = 3.0

# A shift of the whole picture must save this much, which takes more than one track.
_CAMERA_COST = 3.0
_CAMERA_WITNESSES = 4
_CAMERA_GUESSES_PER_WITNESS = 3


@dataclass(frozen=True, slots=True)
class Expected:
    """Where T tracks should be on this frame, and what they have been so far."""

    centres: np.ndarray  # (T, 2)
    sides: np.ndarray  # (T, 2)
    variance: np.ndarray  # (T,) of the centre, in units of the object's size squared
    hits: np.ndarray  # (T,)
    mean_scores: np.ndarray  # (T,)
    class_totals: np.ndarray  # (T, classes)


def match_costs(
    expected: Expected, frame: Detections, appearance_distance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(T, detections) costs, and the jerk of the camera in pixels that they allow for."""
    boxes = frame.boxes_xyxy
    new_sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
    sides, variance = expected.sides[:, None], expected.variance[:, None]
    same_class = _root_shares(expected.class_totals) @ _root_shares(frame.class_scores).T
    unlike = (
        _UNCERTAINTY_WEIGHT * np.log(variance / variance.min())
        + _SHAPE_WEIGHT * np.abs(np.log(new_sides / sides)).sum(axis=-1)
        + _CLASS_WEIGHT * (1 - same_class)
        + _APPEARANCE_WEIGHT * np.minimum(appearance_distance, _MAX_APPEARANCE_DISTANCE)
        + _NEWCOMER_WEIGHT / expected.hits[:, None]
        + _SCORE_WEIGHT * np.abs(expected.mean_scores[:, None] - frame.scores)
    )
    # A thin object moves sideways by more than its width, so the two sides are blended.
    mean_sides = np.sqrt(sides * new_sides)
    spread = (
        (mean_sides + mean_sides.mean(axis=-1, keepdims=True)) / 2 * np.sqrt(variance)[..., None]
    )
    offsets = boxes[:, :2] + new_sides / 2 - expected.centres[:, None]
    costs = unlike + _distance_cost(offsets / spread)
    shift = _camera_shift(offsets, spread, unlike, costs)
    if shift.any():
        costs = unlike + _distance_cost((offsets - shift) / spread)
    centres = expected.centres[:, None] + shift
    expected_xyxy = np.concatenate([centres - sides / 2, centres + sides / 2], axis=-1)
    return costs + _OVERLAP_WEIGHT * (1 - box_iou(expected_xyxy, boxes)), shift


def _distance_cost(deviations: np.ndarray) -> np.ndarray:
    """Heavy-tailed, because things do jump."""
    return np.log1p((deviations[..., 0] ** 2 + deviations[..., 1] ** 2) / 2)


def _camera_shift(
    offsets: np.ndarray, spread: np.ndarray, unlike: np.ndarray, costs: np.ndarray
) -> np.ndarray:
    """The one shift that best explains where all tracks went, or none.

    After a jerk, each of a row of similar objects lies nearest to where its neighbour was.
    """
    unshifted = np.minimum(costs.min(axis=1), MAX_COST).sum()
    least_unlike = np.minimum(unlike.min(axis=1), MAX_COST)
    if min(costs.shape) < 2 or unshifted - least_unlike.sum() <= _CAMERA_COST:
        return np.zeros(2)
    witnesses = np.argsort(least_unlike, kind="stable")[:_CAMERA_WITNESSES]
    nearest = np.argsort(costs[witnesses], kind="stable")[:, :_CAMERA_GUESSES_PER_WITNESS]
    shifts = offsets[witnesses[:, None], nearest].reshape(-1, 2)
    shifted = unlike + _distance_cost((offsets - shifts[:, None, None]) / spread)
    totals = np.minimum(shifted.min(axis=2), MAX_COST).sum(axis=1)
    return shifts[totals.argmin()] if totals.min() + _CAMERA_COST < unshifted else np.zeros(2)


def _root_shares(class_scores: np.ndarray) -> np.ndarray:
    """Rows whose dot product is the Bhattacharyya overlap of two class distributions."""
    return np.sqrt(class_scores / np.maximum(class_scores.sum(axis=1, keepdims=True), 1e-9))
