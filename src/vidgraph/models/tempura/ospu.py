"""The object sequence processing unit: a box's class, judged from its whole sequence."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vidgraph.models.layers import Dropout, tensor_like
from vidgraph.models.tempura.attention import AttentionLayer, Sequences
from vidgraph.schemas.architecture import TempuraShape
from vidgraph.schemas.runs import changes, run_bounds, run_ids
from vidgraph.schemas.scene import BoxRows


def track_sequences(boxes: BoxRows, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """Each box's sequence, a piece of its track, and its rank in it."""
    starts, ends = run_bounds(boxes.tracks)
    place = np.arange(len(boxes.tracks)) - np.repeat(starts, ends - starts)
    piece, rank = np.divmod(place, longest)
    return run_ids(changes(boxes.tracks, piece)), rank


def class_sequences(classes: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The paper's sequences: all boxes of a class, ranked among that class's distinct frames."""
    distinct, which = np.unique(np.stack([classes, frames], axis=1), axis=0, return_inverse=True)
    return classes, which.reshape(-1) - np.searchsorted(distinct[:, 0], classes)


def _sinusoids(ranks: Tensor, width: int) -> Tensor:
    channel = torch.arange(width, device=ranks.device)
    angle = ranks[:, None] / 10_000 ** ((channel - channel % 2) / width)
    return torch.where(channel % 2 == 0, angle.sin(), angle.cos())


def contrastive_loss(hidden: Tensor, classes: Tensor) -> Tensor:
    """Pulls boxes of one class together on the unit sphere, and pushes others 1 apart."""
    unit = functional.normalize(hidden, dim=1)
    distance = (2 - 2 * unit @ unit.T).clamp(min=1e-12).sqrt()
    same = classes[:, None] == classes[None]
    others = ~torch.eye(len(hidden), dtype=torch.bool, device=hidden.device)
    terms = (distance * (same & others), (1 - distance).relu() * ~same)
    return torch.stack([term.sum() / (term > 0).sum().clamp(min=1) for term in terms]).sum()


class Ospu(nn.Module):
    def __init__(self, shape: TempuraShape, visual_size: int, class_count: int) -> None:
        super().__init__()
        width = visual_size + shape.class_size + shape.ospu_position_size
        inner = shape.ospu_feed_forward
        self.position = nn.Sequential(
            nn.BatchNorm1d(4, momentum=0.01),
            nn.Linear(4, shape.ospu_position_size),
            nn.ReLU(),
            Dropout(shape.dropout),
        )
        self.dropout = Dropout(shape.dropout)
        self.layers = nn.ModuleList(
            AttentionLayer(width, shape.heads, inner, shape.dropout)
            for _ in range(shape.ospu_layers)
        )
        self.classifier = nn.Sequential(
            nn.Linear(width, inner), nn.BatchNorm1d(inner), nn.ReLU(), nn.Linear(inner, class_count)
        )

    def forward(
        self, parts: list[Tensor], unit_xyxy: Tensor, sequence: np.ndarray, rank: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """h and the class logits. `parts` are the visual vector, if any, and the class vector."""
        low, high = unit_xyxy[:, :2], unit_xyxy[:, 2:]
        position = self.position(torch.cat([(low + high) / 2, high - low], dim=1))
        hidden = torch.cat([*parts, position], dim=1)
        hidden = self.dropout(hidden + _sinusoids(tensor_like(rank, hidden), hidden.shape[1]))
        sequences = Sequences(sequence, hidden)
        for layer in self.layers:
            hidden = layer(hidden, sequences)
        return hidden, self.classifier(hidden)
