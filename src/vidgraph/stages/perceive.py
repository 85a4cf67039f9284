"""From frames to detections, with every vector that needs pixels, in one pass of each model."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from vidgraph.models.detector import DetectorOutput
from vidgraph.models.loading import (
    CLIP_FEATURES,
    MAP_FEATURES,
    PerceptionSource,
    load_detector,
    load_i3d,
)
from vidgraph.models.pooling import pool_rois
from vidgraph.schemas.boxes import near_pairs, union_box
from vidgraph.schemas.errors import SetupError
from vidgraph.schemas.frames import Detections, Frame, FrameGroup
from vidgraph.schemas.settings.detect import DetectSettings
from vidgraph.stages.lanes import Lanes
from vidgraph.stages.select_boxes import select_boxes

APPEARANCE_SIZE = 128
_PAIR_FEATURES = frozenset({"union", "union_i3d"})


class Perceiver:
    """Holds the detector and I3D. Several threads may call it at once.

    `batch_size` is how many frames of a call keep the device busy; any number is accepted.
    """

    def __init__(
        self,
        source: PerceptionSource,
        settings: DetectSettings,
        features: Collection[str],
        *,
        device: str,
        expected_frames: int | None = None,
    ) -> None:
        self._settings, self._features = settings, frozenset(features)
        self.class_names: Sequence[str] = ()
        sizes = {}
        if source.detector is not None:
            self._detector = load_detector(source.detector, settings, device, expected_frames)
            self.class_names = self._detector.class_names
            channels = self._detector.map_channels
            sizes["visual"] = self._detector.visual_size
            sizes["union"] = channels * settings.union_grid**2
            # A random projection keeps cosine distances, and makes linking's gallery cheap.
            projection = np.random.default_rng(0).standard_normal((channels, APPEARANCE_SIZE))
            self._to_appearance = torch.tensor(projection, dtype=torch.float32, device=device)
        if source.i3d is not None:
            self._i3d = load_i3d(source.i3d, device)
            sizes |= dict.fromkeys(sorted(CLIP_FEATURES), self._i3d.vector_size)
        self.vector_sizes = {name: size for name, size in sizes.items() if name in features}
        self._lanes = Lanes(torch.device(device))
        self.batch_size = 2 * self._lanes.capacity

    def __call__(self, groups: Sequence[FrameGroup]) -> list[list[Detections]]:
        """One `Detections` per frame. Given boxes come back as they are, with no appearance."""
        frames = [frame for group in groups for frame in group.frames]
        looked_at = iter(self._lanes.map(self._look, [f for f in frames if self._needs_map(f)]))
        results = [
            [next(looked_at) if self._needs_map(f) else self._given(f) for f in group.frames]
            for group in groups
        ]
        if self._features & CLIP_FEATURES:
            for group, found in zip(groups, results, strict=True):
                self._add_clip_vectors(group, found)
        return results

    def _needs_map(self, frame: Frame) -> bool:
        given = frame.given_boxes_xyxy
        return given is None or bool(len(given) and self._features & MAP_FEATURES)

    def _look(self, frames: Sequence[Frame], rgb: torch.Tensor) -> list[Detections]:
        detect = frames[0].given_boxes_xyxy is None
        output = self._detector(rgb, detect=detect)
        found = self._select(frames, output) if detect else [self._given(f) for f in frames]
        boxes = [one.boxes_xyxy for one in found]
        rois = _as_rois(boxes, output)
        if "visual" in self._features:
            vectors = self._detector.visual_vectors(output.feature_map, rois)
            for one, rows in zip(found, _split_like(vectors.cpu().numpy(), boxes), strict=True):
                one.features["visual"] = rows
        if "union" in self._features:
            unions = [_union_boxes(one) for one in found]
            grid = self._settings.union_grid
            vectors = pool_rois(output.feature_map, _as_rois(unions, output), grid)
            for one, rows in zip(found, _split_like(vectors.cpu().numpy(), unions), strict=True):
                one.pair_features["union"] = rows
        if not detect:
            return found
        vectors = F.normalize(pool_rois(output.feature_map, rois) @ self._to_appearance)
        appearances = _split_like(vectors.cpu().numpy(), boxes)
        return [replace(one, appearance=rows) for one, rows in zip(found, appearances, strict=True)]

    def _select(self, frames: Sequence[Frame], output: DetectorOutput) -> list[Detections]:
        candidates = torch.cat([output.boxes_xyxy, output.class_scores], dim=-1)
        on_host = candidates[: len(frames)].cpu().numpy()
        if not np.isfinite(on_host).all():
            raise SetupError(
                "The detector's output is not finite. Its weights are damaged, or overflow 16-bit "
                "numbers: then set detect.precision to fp32."
            )
        found = []
        for frame, rows in zip(frames, on_host, strict=True):
            height, width, _ = frame.rgb.shape
            boxes, class_scores = select_boxes(
                rows[:, :4],
                rows[:, 4:],
                self.class_names,
                threshold=self._settings.threshold,
                width=width,
                height=height,
            )
            found.append(
                self._without_vectors(frame, boxes, class_scores.max(axis=1), class_scores)
            )
        return found

    def _given(self, frame: Frame) -> Detections:
        boxes = np.array(frame.given_boxes_xyxy, np.float32).reshape(-1, 4)
        class_scores = np.zeros((len(boxes), len(self.class_names)), np.float32)
        found = self._without_vectors(frame, boxes, np.ones(len(boxes), np.float32), class_scores)
        if not len(boxes):  # no model will look at this frame
            for name, size in self.vector_sizes.items():
                table = found.pair_features if name in _PAIR_FEATURES else found.features
                table[name] = np.zeros((0, size), np.float32)
        return found

    def _without_vectors(
        self, frame: Frame, boxes_xyxy: np.ndarray, scores: np.ndarray, class_scores: np.ndarray
    ) -> Detections:
        appearance = np.zeros((len(boxes_xyxy), 0), np.float32)
        found = Detections(
            frame.index,
            frame.time_s,
            frame.starts_shot,
            boxes_xyxy,
            scores,
            class_scores,
            appearance,
        )
        if self._features & _PAIR_FEATURES:
            return replace(found, pairs=near_pairs(boxes_xyxy, self._settings.union_neighbours))
        return found

    def _add_clip_vectors(self, group: FrameGroup, found: Sequence[Detections]) -> None:
        """One pass of I3D serves every box and pair of the group."""
        requests = []  # where the vectors go, under which name, and for which time and boxes
        for one in found:
            if "i3d" in self._features:
                requests.append((one.features, "i3d", one.time_s, one.boxes_xyxy))
            if "union_i3d" in self._features:
                requests.append((one.pair_features, "union_i3d", one.time_s, _union_boxes(one)))
        boxes = [request[3] for request in requests]
        vectors = np.zeros((0, self._i3d.vector_size), np.float32)
        if any(map(len, boxes)):
            if group.clip is None:
                raise ValueError("I3D features need frame groups that carry a clip.")
            height, width, _ = group.frames[0].rgb.shape
            times_s = np.repeat([request[2] for request in requests], list(map(len, boxes)))
            shares = np.concatenate(boxes) / np.array([width, height] * 2, np.float32)
            vectors = self._i3d.pool(group.clip, times_s, shares)
        for (table, name, _, _), rows in zip(requests, _split_like(vectors, boxes), strict=True):
            table[name] = rows


def _union_boxes(found: Detections) -> np.ndarray:
    return union_box(found.boxes_xyxy[found.pairs[:, 0]], found.boxes_xyxy[found.pairs[:, 1]])


def _as_rois(boxes_by_picture: Sequence[np.ndarray], output: DetectorOutput) -> torch.Tensor:
    picture = np.repeat(np.arange(len(boxes_by_picture)), list(map(len, boxes_by_picture)))
    cells = np.concatenate(boxes_by_picture) * np.tile(output.map_scale_xy, 2)
    rois = np.column_stack([picture, cells]).astype(np.float32)
    return torch.from_numpy(rois).to(output.feature_map.device)


def _split_like(rows: np.ndarray, parts: Sequence[np.ndarray]) -> list[np.ndarray]:
    return np.split(rows, np.cumsum(list(map(len, parts))))[:-1]
