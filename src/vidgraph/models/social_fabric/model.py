"""The two stages: each embeds a pair's frames and pools them with its own primitives."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from vidgraph.models.layers import (
    Blend,
    ClassTable,
    Company,
    Dropout,
    Members,
    SpanCalibrator,
    Waves,
    feed_forward,
    pixel_vectors,
    tensor_like,
)
from vidgraph.models.outputs import Outputs
from vidgraph.models.social_fabric.encodings import Encoding
from vidgraph.schemas.architecture import SocialFabricShape
from vidgraph.schemas.checkpoint import CheckpointInfo
from vidgraph.schemas.runs import time_windows
from vidgraph.schemas.scene import PairFrames, geometry_size
from vidgraph.schemas.tracks import BOX_FEATURES

WINDOW_REACH_S = 0.5
SAMPLED_FRAMES = 25
_MASK_SIDE = 32
_ROWS_PER_STEP = 4096  # with the paper's features a row has over 8,000 numbers


def location_masks(unit_xyxy: Tensor) -> Tensor:
    """(N, 32 * 32): the cells of a grid over the picture that each box touches."""
    cells = torch.arange(_MASK_SIDE, device=unit_xyxy.device)
    scaled = unit_xyxy[..., None] * _MASK_SIDE
    inside = (cells >= scaled[:, :2].floor()) & (cells < scaled[:, 2:].ceil())  # (N, xy, side)
    return (inside[:, 1, :, None] & inside[:, 0, None, :]).flatten(1).to(unit_xyxy.dtype)


def _pixel_part(vectors: np.ndarray, reference: Tensor) -> Tensor:
    """With the weight of 64 numbers: thousands at full weight drown the classes and the boxes."""
    return pixel_vectors(vectors, reference) * (64 / vectors.shape[1]) ** 0.5


class Stage(nn.Module):
    def __init__(self, info: CheckpointInfo, shape: SocialFabricShape, predicates: Sequence[str]):
        super().__init__()
        self.shape = shape
        self.pixel_features = sorted(info.features)
        self.classes = ClassTable(info.words, shape.class_size)
        geometry = geometry_size(shape.geometry_features)
        size = geometry + 2 * (shape.class_size + shape.masks * _MASK_SIDE**2)
        size += sum(n * (2 if name in BOX_FEATURES else 1) for name, n in info.features.items())
        self.waves = Waves(geometry, shape.waves)
        size += geometry * shape.waves
        self.norm = nn.Identity() if shape.hidden else nn.LayerNorm(size)
        self.layers = feed_forward((size, *shape.hidden, shape.width), shape.dropout)
        self.company = None
        if shape.company:
            self.company = Company(shape.hidden[-1], shape.company, shape.dropout)
        self.class_dropout = Dropout(shape.dropout)
        self.outputs = Outputs(predicates, share_parts=shape.share_parts)
        self.encoding = Encoding(shape, self.outputs)

    def embed(self, pairs: PairFrames, blend: Blend | None = None) -> Tensor:
        """R, (P, width)."""
        classes = self.class_dropout(self.classes(pairs))
        box_parts, union_parts = [], []
        if self.shape.masks:
            box_parts.append(location_masks(tensor_like(pairs.boxes.unit_xyxy, classes)))
        for name in self.pixel_features:
            if name in BOX_FEATURES:
                box_parts.append(_pixel_part(pairs.box_features[name], classes))
            else:
                union_parts.append(_pixel_part(pairs.union_features[name], classes))
        columns = (
            pairs.subjects,
            pairs.objects,
            pairs.unions,
            pairs.geometry(self.shape.geometry_features),
        )
        box_size = sum(values.shape[1] for values in pairs.of_boxes(self.shape.geometry_features))
        step = len(pairs) if blend else _ROWS_PER_STEP
        steps = zip(*(tensor_like(c, classes).split(step) for c in columns), strict=True)
        first_layers = self.layers if self.company is None else self.layers[:-1]
        mix, embedded = blend or (lambda rows: rows), []
        for subjects, objects, unions, geometry in steps:
            geometry = mix(geometry)
            *of_boxes, of_pair = geometry.tensor_split([box_size, 2 * box_size], dim=1)
            parts = []
            for rows, own in zip((subjects, objects), of_boxes, strict=True):
                first, *rest = (mix(v.index_select(0, rows)) for v in (classes, *box_parts))
                parts += [first, own, *rest]
            parts += [of_pair, *(mix(v[unions]) for v in union_parts), self.waves(geometry)]
            embedded.append(first_layers(self.norm(torch.cat(parts, dim=1))))
        if self.company is None:
            return torch.cat(embedded)
        informed = self.company(torch.cat(embedded), tensor_like(pairs.subjects, classes))
        return self.layers[-1](informed)

    def primitive_weights(self, embedded: Tensor) -> Tensor:
        """(P, groups * K), each row summing to 1."""
        return self.encoding.assign(embedded).flatten(1) / self.shape.groups

    def on_frames(self, pairs: PairFrames, embedded: Tensor) -> Tensor:
        """Probabilities, (P, outputs), each from the second of its run around that frame."""
        windows = time_windows(pairs.runs, pairs.times_s, WINDOW_REACH_S)
        starts, ends = (tensor_like(rows, embedded) for rows in windows)
        return self.outputs(self.encoding.over_windows(embedded, starts, ends))

    def on_spans(self, embedded: Tensor, starts: np.ndarray, ends: np.ndarray) -> Tensor:
        """Probabilities, (spans, outputs), from frames sampled evenly from half-open spans."""
        sampled = np.linspace(starts, ends - 1, SAMPLED_FRAMES, axis=1).round().astype(np.int64)
        rows = tensor_like(sampled, embedded)
        present = torch.ones_like(rows, dtype=torch.bool)
        return self.outputs(self.encoding.over_sets(embedded, rows, present))


class SocialFabric(nn.Module):
    """`members` are stage 2. The first one's primitives describe a proposal."""

    def __init__(self, info: CheckpointInfo) -> None:
        super().__init__()
        self.info = info
        self.shape = SocialFabricShape.model_validate(info.architecture)
        self.features = (*self.shape.geometry_features, *info.features)
        # Stage 1 has one easy question to answer, so its hidden layers are narrow.
        narrow = {"hidden": tuple(max(size // 4, 1) for size in self.shape.hidden), "company": 0}
        self.proposer = Stage(info, self.shape.model_copy(update=narrow), ["interacts"])
        self.members = Members(
            Stage(info, self.shape, info.predicates) for _ in range(self.shape.members)
        )
        self.class_index = self.proposer.classes.index
        self.calibrator = SpanCalibrator()
