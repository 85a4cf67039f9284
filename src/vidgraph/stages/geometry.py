"""Features that need boxes and times alone. Rates are per second, so any `--fps` gives the same."""

from collections.abc import Sequence

import numpy as np

from vidgraph.schemas.boxes import box_area, intersection_area
from vidgraph.schemas.runs import run_bounds, span_means, time_windows
from vidgraph.schemas.scene import BoxRows, Scene

_FIT_REACH_S = 0.6
_HABIT_REACH_S = 10.0
_PAPER_REACH_S = 0.5  # 15 frames at 30 a second


def _squash(values: np.ndarray, scale: float) -> np.ndarray:
    """Linear up to `scale` and logarithmic past it, keeping the sign."""
    return np.arcsinh(values / scale) / 2


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.hypot(vectors[:, :1], vectors[:, 1:])


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[:, :1] * second[:, :1] + first[:, 1:] * second[:, 1:]


def _group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, the mean of its group's rows."""
    sums = np.zeros((groups.max() + 1, values.shape[1]), values.dtype)
    np.add.at(sums, groups, values)
    return sums[groups] / np.bincount(groups)[groups, None].astype(values.dtype)


def _log_ranks(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, log(1 + how many of its group have a smaller value)."""
    keys = groups * 1e3 + values.clip(0, 999)
    ordered = np.sort(keys)
    return np.log1p(
        np.searchsorted(ordered, keys - 1e-3) - np.searchsorted(ordered, groups * 1e3 - 0.5)
    )


def _with_changes(
    values: np.ndarray, runs: np.ndarray, times_s: np.ndarray, period_s: float
) -> np.ndarray:
    """The values, then their change over the past and the next half second, within the run."""
    starts, ends = time_windows(runs, times_s, max(_PAPER_REACH_S, 1.2 * period_s))
    changed = [values, values - values[starts], values[ends - 1] - values]
    return np.concatenate(changed, axis=1, dtype=np.float32)


def motion_features(scene: Scene, boxes: BoxRows) -> np.ndarray:
    """(R, MOTION_SIZE): the `features/motion` table."""
    return _with_changes(boxes.unit_xyxy, boxes.runs, boxes.times_s, scene.period_s)


def location_features(
    scene: Scene, boxes: BoxRows, subjects: np.ndarray, objects: np.ndarray, runs: np.ndarray
) -> np.ndarray:
    """(P, 42): the motion feature of the Social Fabric paper."""
    pixel = 1 / np.array([scene.info.width, scene.info.height], np.float32)
    corners = boxes.unit_xyxy
    size = np.maximum(corners[:, 2:] - corners[:, :2], 0) + pixel
    area = size.prod(axis=1, keepdims=True)
    offset = (corners[subjects, :2] - corners[objects, :2] + pixel) / size[objects]
    parts = [corners[subjects], corners[objects], area[subjects], area[objects], offset]
    location = np.concatenate([*parts, np.log(size[subjects] / size[objects])], axis=1)
    return _with_changes(location, runs, boxes.times_s[subjects], scene.period_s)


class Geometry:
    """Each box's place, size and velocity, from a line fitted to about a second of its track.

    A fit is steadier than a difference of two noisy boxes. Lengths are in units of the square
    root of the picture's area, so that portrait and landscape pictures agree.
    """

    def __init__(self, scene: Scene, boxes: BoxRows, labels: Sequence[str]) -> None:
        self._boxes = boxes
        self._labels = np.unique(labels, return_inverse=True)[1][boxes.tracks]
        aspect = np.sqrt(scene.info.width / scene.info.height)
        picture = np.array([aspect, 1 / aspect])
        low, high = boxes.unit_xyxy[:, :2] * picture, boxes.unit_xyxy[:, 2:] * picture
        state = np.concatenate([(low + high) / 2, np.log(np.maximum(high - low, 1e-3))], axis=1)

        run_starts, _ = run_bounds(boxes.runs)
        time = (boxes.times_s - boxes.times_s[run_starts][boxes.runs])[:, None]
        windows = time_windows(boxes.runs, time[:, 0], max(_FIT_REACH_S, 1.2 * scene.period_s))
        moments = np.concatenate([time, time**2, state, state * time, state**2], axis=1)
        means = span_means(moments, *windows)
        mean_time, mean_state = means[:, :1], means[:, 2:6]
        time_variance = means[:, 1:2] - mean_time**2
        covariance = means[:, 6:10] - mean_state * mean_time
        moves = (windows[1] - windows[0] > 1)[:, None]
        slope = moves * covariance / (time_variance + 1e-4)
        residual = moves * np.maximum(means[:, 10:] - mean_state**2 - slope * covariance, 0)
        fitted = (mean_state + slope * (time - mean_time)).astype(np.float32)

        self._moves = moves
        self._centre, self._log_size = fitted[:, :2], fitted[:, 2:]
        self._size = np.exp(self._log_size)
        self._corners = np.hstack([self._centre - self._size / 2, self._centre + self._size / 2])
        self._scale = np.sqrt(self._size[:, :1] * self._size[:, 1:])
        self._velocity, self._growth = np.split(slope.astype(np.float32), 2, axis=1)
        self._wobble = np.sqrt(residual).astype(np.float32)
        self._wobble[:, :2] /= self._scale

    def shape_features(self) -> np.ndarray:
        """(R, 42): one box on its own, and against its track and its frame."""
        boxes, scale = self._boxes, self._scale
        corners = np.clip(boxes.unit_xyxy, -0.5, 1.5)
        aspect = self._log_size[:, :1] - self._log_size[:, 1:]
        rates = np.concatenate([self._velocity / scale, self._growth], axis=1)
        activity = _squash(np.concatenate([np.abs(rates), _length(rates[:, :2])], axis=1), 0.05)
        wobble = _squash(self._wobble, 0.01)
        habits = np.concatenate([aspect, activity, wobble.mean(axis=1, keepdims=True)], axis=1)
        over_track = _group_means(habits, boxes.tracks)
        _, frames, company = np.unique(boxes.frames, return_inverse=True, return_counts=True)
        # What all boxes of a frame share is mostly the camera's movement.
        shared = np.concatenate([self._velocity, np.log(scale), corners[:, 3:]], axis=1)
        own = shared - _group_means(shared, frames)
        features = [
            corners * 2 - 1,
            np.exp(
                -50 * np.abs(corners - np.array([0, 0, 1, 1], np.float32))
            ),  # cut off by the border
            self._log_size / 2 + 0.7,
            aspect,
            aspect - over_track[:, :1],
            _squash(rates, 0.05),
            _squash(self._velocity, 0.02),
            activity,
            wobble,
            over_track,
            _squash(own[:, :2] / scale, 0.05),
            _squash(_length(own[:, :2]) / scale, 0.05),
            own[:, 2:],
            np.log(np.minimum(company, 16))[frames, None] - 1,
            self._moves,
            np.log(scale) / 2 + 0.7,
        ]
        return np.concatenate(features, axis=1, dtype=np.float32)

    def layout_features(self, subjects: np.ndarray, objects: np.ndarray) -> np.ndarray:
        """(P, 42): the subject against the object."""
        subject_box, object_box = self._corners[subjects], self._corners[objects]
        subject_size, object_size = self._size[subjects], self._size[objects]
        scale = (self._scale[subjects] + self._scale[objects]) / 2
        offset = self._centre[subjects] - self._centre[objects]
        towards = -offset / (_length(offset) + 1e-4)
        gap = np.abs(offset) - (subject_size + object_size) / 2
        shared = intersection_area(subject_box, object_box)[:, None]
        subject_area, object_area = box_area(subject_box)[:, None], box_area(object_box)[:, None]
        ratio = self._log_size[subjects] - self._log_size[objects]
        subject_velocity = self._velocity[subjects] / scale
        object_velocity = self._velocity[objects] / scale
        relative = subject_velocity - object_velocity
        subject_speed, object_speed = _length(subject_velocity), _length(object_velocity)
        rates = [
            relative,
            np.abs(relative),
            subject_speed - object_speed,
            _dot(relative, towards),
            _dot(subject_velocity, towards),
            _dot(object_velocity, towards),
            self._growth[subjects] - self._growth[objects],
        ]
        features = [
            _squash(offset / scale, 0.2),
            _squash(np.abs(offset) / scale, 0.2),
            _squash(offset / subject_size, 0.3),
            _squash(offset / object_size, 0.3),
            _squash(offset, 0.1),
            towards,
            _squash((subject_box - object_box) / scale, 0.1),
            _squash(gap / scale, 0.1),
            _squash(_length(offset) / scale, 0.3),
            _squash(ratio, 0.2),
            _squash(ratio.sum(axis=1, keepdims=True), 0.3),
            np.abs(ratio),
            shared / (subject_area + object_area - shared),
            shared / subject_area,
            shared / object_area,
            _squash(np.concatenate(rates, axis=1), 0.05),
            _dot(subject_velocity, object_velocity) / (subject_speed * object_speed + 0.01),
            _dot(subject_velocity, towards) / (subject_speed + 0.05),
            _dot(object_velocity, towards) / (object_speed + 0.05),
            _squash(np.minimum(subject_speed, object_speed), 0.05),
            (self._labels[subjects] == self._labels[objects])[:, None],
        ]
        return np.concatenate(features, axis=1, dtype=np.float32)

    def habit_features(self) -> np.ndarray:
        """(R, 16): a track's usual place, size and movement, and how this box differs."""
        boxes = self._boxes
        state = np.hstack([np.clip(boxes.unit_xyxy, -0.5, 1.5) * 2 - 1, self._log_size / 2 + 0.7])
        rates = _squash(np.hstack([self._velocity / self._scale, self._growth]), 0.05)
        windows = time_windows(boxes.tracks, boxes.times_s, _HABIT_REACH_S)
        usual = span_means(np.hstack([state, rates]), *windows)
        return np.concatenate([usual, _squash(state - usual[:, :6], 0.05)], 1, dtype=np.float32)

    def rival_features(self, subjects: np.ndarray, objects: np.ndarray) -> np.ndarray:
        """(P, 8): ranks by distance and by overlap, among the pairs that share a box.

        Of three people near a cup, the nearest holds it.
        """
        scale = (self._scale[subjects] + self._scale[objects]) / 2
        distance = (_length(self._centre[subjects] - self._centre[objects]) / scale)[:, 0]
        subject_box, object_box = self._corners[subjects], self._corners[objects]
        uncovered = 1 - intersection_area(subject_box, object_box) / box_area(object_box)
        kinds = self._labels.max() + 1
        rivalries = (
            subjects,
            objects,
            subjects * kinds + self._labels[objects],
            objects * kinds + self._labels[subjects],
        )
        measures = (distance, 100 * uncovered + distance)
        ranks = [_log_ranks(values, groups) for values in measures for groups in rivalries]
        return np.stack(ranks, axis=1, dtype=np.float32)
