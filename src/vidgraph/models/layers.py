"""Pieces that both predicate models are built from."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from vidgraph.models.classes import ClassIndex
from vidgraph.schemas.scene import PairFrames
from vidgraph.schemas.vocabulary import split_predicate

SPAN_EVIDENCE_SIZE = 12


def tensor_like(values: np.ndarray, reference: Tensor) -> Tensor:
    """`values` on the device of `reference`."""
    return torch.from_numpy(values).to(reference.device)


def pixel_vectors(vectors: np.ndarray, reference: Tensor) -> Tensor:
    """Standardised, because detectors' vectors differ in scale by orders of magnitude."""
    return nn.functional.layer_norm(tensor_like(np.array(vectors), reference), vectors.shape[1:])


class ClassTable(nn.Module):
    """One learned vector per word. Training derives `weight` from word vectors."""

    def __init__(self, words: Sequence[str], size: int) -> None:
        super().__init__()
        self.index = ClassIndex(words)
        self.weight = nn.Parameter(torch.zeros(len(words), size))

    def box_rows(self, pairs: PairFrames) -> np.ndarray:
        return self.index.rows(pairs.labels)[pairs.boxes.tracks]

    def forward(self, pairs: PairFrames) -> Tensor:
        """(R, size): the vector of each box's label."""
        table = self.weight
        return table[tensor_like(self.box_rows(pairs), table)]


class PredicateWeights(nn.Module):
    """A weight of any shape per predicate, as the sum of its own and its verb's and position's.

    Rare predicates such as `creep_left` learn from `creep_right` and `walk_left` that way.
    """

    mixture: Tensor

    def __init__(
        self, predicates: Sequence[str], shape: Sequence[int], *, std: float, share_parts: bool
    ) -> None:
        super().__init__()
        members = [[predicate] for predicate in predicates]
        if share_parts:
            for names, predicate in zip(members, predicates, strict=True):
                verb, position = split_predicate(predicate)
                names += [f"verb:{verb}", f"position:{position}"] if position else []
        self.row_names = list(dict.fromkeys(name for names in members for name in names))
        mixture = [[float(name in names) for name in self.row_names] for names in members]
        self.register_buffer("mixture", torch.tensor(mixture), persistent=False)
        self.rows = nn.Parameter(torch.randn(len(self.row_names), *shape) * std)
        self._summed: Tensor | None = None

    def train(self, mode: bool = True) -> "PredicateWeights":
        self._summed = None
        return super().train(mode)

    def forward(self) -> Tensor:
        """(predicates, *shape). Summed once for inference, where it would cost more than a clip."""
        if not torch.is_inference_mode_enabled():
            return torch.tensordot(self.mixture, self.rows, dims=1)
        if self._summed is None:
            self._summed = torch.tensordot(self.mixture, self.rows, dims=1)
        return self._summed


class SpanCalibrator(nn.Module):
    """From the evidence about a candidate span to the logit of its being right.

    Before it is fitted, it passes on the first piece of evidence: the mean probability's logit.
    """

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(SPAN_EVIDENCE_SIZE, 1)
        self.hidden = nn.Linear(SPAN_EVIDENCE_SIZE, 24)
        self.output = nn.Linear(24, 1, bias=False)
        for parameter in (*self.linear.parameters(), self.output.weight):
            nn.init.zeros_(parameter)

    def forward(self, evidence: Tensor) -> Tensor:
        correction = self.linear(evidence) + self.output(torch.tanh(self.hidden(evidence)))
        return evidence[:, 0] + correction[:, 0]


def feed_forward(sizes: Sequence[int], dropout: float) -> nn.Sequential:
    """Linear layers of these sizes, with an activation and dropout between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers[:-2])
