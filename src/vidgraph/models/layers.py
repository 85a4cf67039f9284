"""Pieces that both predicate models are built from."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from vidgraph.models.classes import ClassIndex
from vidgraph.schemas.scene import PairFrames

SPAN_EVIDENCE_SIZE = 19

Blend = Callable[[Tensor], Tensor]
"""Mixes each row of a batch with another, in training."""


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
