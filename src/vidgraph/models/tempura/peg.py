"""The predicate embedding generator: one vector per pair, mixed in space and then in time.

The paper has one person a frame, whose pairs attend to each other. With many subjects, each
subject's pairs do, which is the same model there and keeps a crowd's cost linear.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vidgraph.models.layers import Blend, Dropout, Waves, feed_forward, pixel_vectors, tensor_like
from vidgraph.models.precision import Dense
from vidgraph.models.tempura.attention import AttentionLayer, Sequences
from vidgraph.schemas.architecture import TempuraShape
from vidgraph.schemas.checkpoint import CheckpointInfo
from vidgraph.schemas.runs import changes
from vidgraph.schemas.scene import PairFrames, geometry_size
from vidgraph.schemas.tracks import BOX_FEATURES

_MASK_SIDE = 27
_MASK_GRID = 7  # what the convolutions leave of it
_ROWS_PER_STEP = 512  # a union map can be 400 kB


def box_masks(subject_xyxy: Tensor, object_xyxy: Tensor) -> Tensor:
    """(P, 2, 27, 27): how much of each cell of the union box each box covers, less 0.5."""
    boxes = torch.stack([subject_xyxy, object_xyxy], dim=1)
    low = boxes[..., :2].amin(1, keepdim=True)
    scale = _MASK_SIDE / (boxes[..., 2:].amax(1, keepdim=True) - low).clamp(min=1e-6)
    start, end = (((side - low) * scale)[..., None] for side in boxes.split(2, dim=-1))
    cells = torch.arange(_MASK_SIDE, device=boxes.device)
    cover = (cells + 1 - start).clamp(0, 1) * (end - cells).clamp(0, 1)  # (P, 2, xy, side)
    return cover[:, :, 1, :, None] * cover[:, :, 0, None, :] - 0.5


class PairTokens:
    """What every member needs of some pair rows, worked out once and for their boxes alone."""

    def __init__(
        self,
        pairs: PairFrames,
        box_classes: np.ndarray,
        class_logits: Tensor | None,
        shape: TempuraShape,
        reference: Tensor,
    ) -> None:
        self.pairs, self._reference = pairs, reference
        boxes, ends = np.unique([pairs.subjects, pairs.objects], return_inverse=True)
        unions, union_rows = np.unique(pairs.unions, return_inverse=True)
        subjects, objects = ends.reshape(2, -1)
        self._stored_rows = {"subject": boxes, "object": boxes, "union": unions}
        self.rows = {
            role: tensor_like(rows, reference)
            for role, rows in (("subject", subjects), ("object", objects), ("union", union_rows))
        }
        self.geometry = tensor_like(pairs.geometry(shape.geometry_features), reference)
        self._pixels: dict[tuple[str, bool], Tensor] = {}
        self._classes = tensor_like(box_classes[boxes], reference)
        self._second_opinion = None
        if class_logits is not None:
            judged = class_logits.detach()[tensor_like(boxes, reference)].softmax(1)
            doubt = 1 - pairs.boxes.track_scores[boxes].clip(0, 1)
            doubt *= box_classes[boxes] < judged.shape[1]
            self._second_opinion = judged, tensor_like(doubt, reference)[:, None]

    def class_vectors(self, table: Tensor) -> Tensor:
        """Per box. A label counts as far as its track's score, and the OSPU fills the rest."""
        given = table.index_select(0, self._classes)
        if self._second_opinion is None:
            return given
        judged, doubt = self._second_opinion
        return torch.lerp(given, (judged @ table[: judged.shape[1]]).float(), doubt)

    def pixels(self, name: str, role: str) -> Tensor:
        if (key := (name, role == "union")) not in self._pixels:
            stored = self.pairs.union_features if role == "union" else self.pairs.box_features
            vectors = stored[name][self._stored_rows[role]]
            self._pixels[key] = pixel_vectors(vectors, self._reference)
        return self._pixels[key]

    @cached_property
    def on_frames(self) -> Sequences:
        return Sequences(self.pairs.subjects, self._reference)

    @cached_property
    def windows(self) -> tuple[Sequences, Tensor, Tensor, Tensor]:
        """Windows of two frames, named after the later. A lone frame is a window of its own.

        Also each window token's pair row and slot, and the token that each pair row is read from.
        """
        subject_boxes, step = np.unique(self.pairs.subjects, return_inverse=True)
        first = changes(self.pairs.boxes.tracks[subject_boxes])
        has_next = ~np.roll(first, -1)
        as_earlier = np.flatnonzero(has_next[step])
        as_later = np.flatnonzero(~(first & has_next)[step])
        windows = Sequences(np.concatenate([step[as_earlier] + 1, step[as_later]]), self._reference)
        # A frame is read from the window that ends with it; the first has only the other one.
        result = np.empty(len(step), dtype=np.int64)
        result[as_earlier] = np.arange(len(as_earlier))
        result[as_later] = len(as_earlier) + np.arange(len(as_later))
        return (
            windows,
            tensor_like(np.concatenate([as_earlier, as_later]), self._reference),
            tensor_like(np.repeat([0, 1], [len(as_earlier), len(as_later)]), self._reference),
            tensor_like(result, self._reference),
        )


class UnionBranch(nn.Module):
    """Wu flatten(U + B). Without `union` features it reads the masks alone."""

    def __init__(self, shape: TempuraShape, union_size: int, grid: int) -> None:
        super().__init__()
        channels, half = shape.union_channels, shape.union_channels // 2
        self.grid = grid
        self.reduce = nn.Conv2d(union_size // grid**2, channels, 1) if union_size else None
        self.masks = None
        if shape.masks:
            self.masks = nn.Sequential(
                *(nn.Conv2d(2, half, 7, 2, 3), nn.ReLU(), nn.BatchNorm2d(half, momentum=0.01)),
                nn.MaxPool2d(3, 2, 1),
                nn.Conv2d(half, channels, 3, padding=1),
                *(nn.ReLU(), nn.BatchNorm2d(channels, momentum=0.01)),
            )
        cells = (_MASK_GRID if shape.masks else grid) ** 2
        self.project = Dense(channels * cells, shape.part_size)

    def forward(self, pairs: PairFrames) -> Tensor:
        reference = self.project.weight
        corners = tensor_like(pairs.boxes.unit_xyxy, reference)
        projected = []
        for start in range(0, len(pairs), _ROWS_PER_STEP):
            rows = slice(start, start + _ROWS_PER_STEP)
            maps = []
            if self.masks is not None:
                subjects, objects = corners[pairs.subjects[rows]], corners[pairs.objects[rows]]
                maps.append(self.masks(box_masks(subjects, objects)))
            if self.reduce is not None:
                union = pixel_vectors(pairs.union_features["union"][pairs.unions[rows]], reference)
                reduced = self.reduce(union.unflatten(1, (-1, self.grid, self.grid)))
                maps.append(functional.interpolate(reduced, _MASK_GRID) if maps else reduced)
            projected.append(self.project(torch.stack(maps).sum(0).flatten(1)))
        return torch.cat(projected)


class Peg(nn.Module):
    def __init__(self, info: CheckpointInfo, shape: TempuraShape) -> None:
        super().__init__()
        self.skip = shape.skip_temporal
        roles = [(name, "subject") for name in BOX_FEATURES] + [("union_i3d", "union")]
        roles += [(name, "object") for name in BOX_FEATURES]
        self.projections = nn.ModuleDict(
            {
                f"{name}:{role}": Dense(info.features[name], shape.part_size)
                for name, role in roles
                if name in info.features
            }
        )
        self.union = None
        if shape.masks or "union" in info.features:
            grid = int(info.feature_sources.get("union_grid", 1))
            self.union = UnionBranch(shape, info.features.get("union", 0), grid)
        size = shape.part_size * (len(self.projections) + (self.union is not None))
        self.waves = Waves(geometry_size(shape.geometry_features), shape.waves)
        size += 2 * shape.class_size + geometry_size(shape.geometry_features) * (1 + shape.waves)
        self.width, self.mix = size, nn.Sequential()
        if shape.hidden and shape.width:
            self.width = shape.width
            self.mix = feed_forward((size, shape.hidden, shape.width), shape.dropout)
        elif shape.hidden:
            self.width = shape.hidden
            self.mix.extend(
                [Dense(size, shape.hidden), nn.ReLU(inplace=True), Dropout(shape.dropout)]
            )

        def layers(count: int, inner: int, norms: int) -> nn.ModuleList:
            sizes = (self.width, shape.heads, inner, shape.dropout, norms, shape.attention)
            return nn.ModuleList(AttentionLayer(*sizes) for _ in range(count))

        self.spatial = layers(shape.spatial_layers, shape.feed_forward, 2 * shape.norm)
        self.temporal = layers(
            shape.temporal_layers, shape.temporal_feed_forward or shape.feed_forward, shape.norm
        )
        self.slots = nn.Parameter(torch.rand(2, self.width))

    def forward(
        self,
        tokens: PairTokens,
        subject_classes: Tensor,
        object_classes: Tensor,
        blend: Blend | None,
    ) -> Tensor:
        """r_tem, (P, width). The class vectors are per box."""
        parts = [
            subject_classes.index_select(0, tokens.rows["subject"]),
            object_classes.index_select(0, tokens.rows["object"]),
        ]
        for key, projection in self.projections.items():
            name, role = key.split(":")
            parts.append(projection(tokens.pixels(name, role)).index_select(0, tokens.rows[role]))
        if self.union is not None:
            parts.append(self.union(tokens.pairs))
        learned, geometry = torch.cat(parts, dim=1), tokens.geometry
        if blend:
            learned, geometry = blend(learned), blend(geometry)
        mixed = self.mix(torch.cat([learned, geometry, self.waves(geometry)], dim=1))
        for layer in self.spatial:
            mixed = layer(mixed, tokens.on_frames)
        if not self.temporal or (self.training and torch.rand(()) < self.skip):
            return mixed
        windows, source, slot, result = tokens.windows
        decoded, positions = mixed.index_select(0, source), self.slots.index_select(0, slot)
        for layer in self.temporal:
            wanted = result if layer is self.temporal[-1] else None
            decoded = layer(decoded, windows, positions, wanted)
        return decoded if self.training else torch.lerp(decoded, mixed, self.skip)
