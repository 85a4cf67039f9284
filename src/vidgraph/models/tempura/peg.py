"""The predicate embedding generator: one vector per pair, mixed in space and then in time.

The paper has one person a frame, whose pairs attend to each other. With many subjects, each
subject's pairs do, which is the same model there and keeps a crowd's cost linear.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vidgraph.models.layers import Blend, feed_forward, pixel_vectors, tensor_like
from vidgraph.models.tempura.attention import AttentionLayer, Sequences
from vidgraph.schemas.architecture import TempuraShape
from vidgraph.schemas.checkpoint import CheckpointInfo
from vidgraph.schemas.runs import changes
from vidgraph.schemas.scene import LAYOUT_SIZE, SHAPE_SIZE, PairFrames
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
        self.project = nn.Linear(channels * cells, shape.part_size)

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
        self.layout = shape.layout
        roles = [(name, "subject") for name in BOX_FEATURES] + [("union_i3d", "union")]
        roles += [(name, "object") for name in BOX_FEATURES]
        self.projections = nn.ModuleDict(
            {
                f"{name}:{role}": nn.Linear(info.features[name], shape.part_size)
                for name, role in roles
                if name in info.features
            }
        )
        self.union = None
        if shape.masks or "union" in info.features:
            grid = int(info.feature_sources.get("union_grid", 1))
            self.union = UnionBranch(shape, info.features.get("union", 0), grid)
        size = shape.part_size * (len(self.projections) + (self.union is not None))
        size += 2 * shape.class_size + shape.layout * (2 * SHAPE_SIZE + LAYOUT_SIZE)
        self.width = shape.width if shape.hidden else size
        self.mix = feed_forward(
            (size, shape.hidden, self.width) if shape.hidden else (), shape.dropout
        )
        sizes = (self.width, shape.heads, shape.feed_forward, shape.dropout)
        self.spatial = nn.ModuleList(AttentionLayer(*sizes) for _ in range(shape.spatial_layers))
        self.temporal = nn.ModuleList(
            AttentionLayer(*sizes, decoder=True) for _ in range(shape.temporal_layers)
        )
        self.slots = nn.Parameter(torch.rand(2, self.width))

    def forward(
        self,
        pairs: PairFrames,
        subject_classes: Tensor,
        object_classes: Tensor,
        blend: Blend | None,
    ) -> Tensor:
        """r_tem, (P, width). The class vectors are per box."""
        rows = {
            role: tensor_like(indices, self.slots)
            for role, indices in (
                ("subject", pairs.subjects),
                ("object", pairs.objects),
                ("union", pairs.unions),
            )
        }
        parts = [
            subject_classes.index_select(0, rows["subject"]),
            object_classes.index_select(0, rows["object"]),
        ]
        stored = pairs.box_features | pairs.union_features
        for key, projection in self.projections.items():
            name, role = key.split(":")
            parts.append(projection(pixel_vectors(stored[name], self.slots))[rows[role]])
        if self.union is not None:
            parts.append(self.union(pairs))
        if self.layout:
            shapes = pairs.box_features["shape"]
            layout = (shapes[pairs.subjects], shapes[pairs.objects], pairs.pair_features["layout"])
            parts += [tensor_like(values, self.slots) for values in layout]
        tokens = torch.cat(parts, dim=1)
        tokens = self.mix(blend(tokens) if blend else tokens)
        on_frame = Sequences(pairs.subjects, tokens)
        for layer in self.spatial:
            tokens = layer(tokens, on_frame)
        return self._decode(pairs, tokens) if self.temporal else tokens

    def _decode(self, pairs: PairFrames, tokens: Tensor) -> Tensor:
        """Windows of two frames, named after the later. A lone frame is a window of its own."""
        subject_boxes, step = np.unique(pairs.subjects, return_inverse=True)
        first = changes(pairs.boxes.tracks[subject_boxes])
        has_next = ~np.roll(first, -1)
        as_earlier = np.flatnonzero(has_next[step])
        as_later = np.flatnonzero(~(first & has_next)[step])
        source = np.concatenate([as_earlier, as_later])
        windows = Sequences(np.concatenate([step[as_earlier] + 1, step[as_later]]), tokens)
        slot = np.repeat([0, 1], [len(as_earlier), len(as_later)])
        positions = self.slots.index_select(0, tensor_like(slot, tokens))
        decoded = tokens.index_select(0, tensor_like(source, tokens))
        for layer in self.temporal:
            decoded = layer(decoded, windows, positions)
        # A frame is read from the window that ends with it; the first has only the other one.
        result = np.empty(len(tokens), dtype=np.int64)
        result[as_earlier] = np.arange(len(as_earlier))
        result[as_later] = len(as_earlier) + np.arange(len(as_later))
        return decoded.index_select(0, tensor_like(result, tokens))
