"""From frames to detections, with every vector that needs pixels, in one pass of each model."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch

from vidgraph.models.detector import DetectorOutput
from vidgraph.models.loading import CLIP_FEATURES, MAP_FEATURES, PerceptionSource, load_detector
from vidgraph.models.pooling import pool_rois
from vidgraph.schemas.boxes import near_pairs, union_box
from vidgraph.schemas.frames import Detections, Frame, FrameGroup
from vidgraph.schemas.settings.detect import DetectSettings
from vidgraph.stages.select_boxes import select_boxes

APPEARANCE_SIZE = 128


class Perceiver:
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
        self._detector = load_detector(source.detector, device) if source.detector else None
        self.batch_size = 1
        self.class_names: Sequence[str] = self._detector.class_names if self._detector else ()
        sizes = {}
        if self._detector:
            sizes["visual"] = self._detector.visual_size
            sizes["union"] = self._detector.map_channels * settings.union_grid**2
            self._projection = torch.randn(
                self._detector.map_channels,
                APPEARANCE_SIZE,
                generator=torch.Generator().manual_seed(0),
            )
        self._i3d = None
        if source.i3d:
            from vidgraph.models.i3d import I3d

            self._i3d = I3d(source.i3d, device)
            sizes |= dict.fromkeys(CLIP_FEATURES, self._i3d.vector_size)
        self.vector_sizes = {name: size for name, size in sizes.items() if name in features}

    @torch.inference_mode()
    def __call__(self, groups: Sequence[FrameGroup]) -> list[list[Detections]]:
        return [
            self._add_clip(group, [self._one(frame) for frame in group.frames]) for group in groups
        ]

    def _one(self, frame):
        given = frame.given_boxes_xyxy
        output = None
        if given is None or (len(given) and MAP_FEATURES & self._features):
            output = self._detector(torch.tensor(frame.rgb)[None], detect=given is None)
        if given is None:
            height, width, _ = frame.rgb.shape
            boxes, class_scores = select_boxes(
                output.boxes_xyxy[0].numpy(),
                output.class_scores[0].numpy(),
                threshold=self._settings.threshold,
                width=width,
                height=height,
            )
            scores = class_scores.max(1)
        else:
            boxes, class_scores, scores = (
                given.astype(np.float32),
                np.zeros((len(given), len(self.class_names)), np.float32),
                np.ones(len(given), np.float32),
            )
        pairs = (
            near_pairs(boxes, self._settings.union_neighbours)
            if self._features & {"union", "union_i3d"}
            else np.zeros((0, 2), np.int64)
        )

        def rois(b):
            return torch.nn.functional.pad(
                torch.tensor(b) * torch.tensor(output.map_scale_xy * 2), (1, 0)
            )

        appearance = np.zeros((len(boxes), 0), np.float32)
        features, pair_features = {}, {}
        if given is None:
            appearance = torch.nn.functional.normalize(
                pool_rois(output.feature_map, rois(boxes)) @ self._projection
            ).numpy()
        if "visual" in self._features:
            features["visual"] = (
                self._detector.visual_vectors(output.feature_map, rois(boxes)).numpy()
                if output
                else np.zeros((0, self.vector_sizes["visual"]), np.float32)
            )
        if "union" in self._features:
            pair_features["union"] = (
                pool_rois(
                    output.feature_map, rois(union_box(*boxes[pairs.T])), self._settings.union_grid
                ).numpy()
                if output
                else np.zeros((0, self.vector_sizes["union"]), np.float32)
            )
        return Detections(
            frame.index,
            frame.time_s,
            frame.starts_shot,
            boxes,
            scores,
            class_scores,
            appearance,
            features,
            pairs,
            pair_features,
        )

    def _add_clip(self, group, found):
        if self._i3d is None or not found:
            return found
        parts = [b for d in found for b in (d.boxes_xyxy, union_box(*d.boxes_xyxy[d.pairs.T]))]
        counts = [len(b) for b in parts]
        height, width, _ = group.frames[0].rgb.shape
        vectors = np.asarray(
            self._i3d.pool(
                group.clip,
                np.repeat(np.repeat([d.time_s for d in found], 2), counts),
                np.concatenate(parts) / np.array([width, height] * 2, np.float32),
            )
        )
        split = np.split(vectors, np.cumsum(counts)[:-1])
        for d, own, union in zip(found, split[::2], split[1::2]):
            if "i3d" in self._features:
                d.features["i3d"] = own
            if "union_i3d" in self._features:
                d.pair_features["union_i3d"] = union
        return found
