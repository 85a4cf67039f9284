"""Pieces that both predicate models are built from."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from vidgraph.models.classes import ClassIndex
from vidgraph.models.precision import Dense
from vidgraph.schemas.scene import PairFrames

SPAN_EVIDENCE_SIZE = 26

Blend = Callable[[Tensor], Tensor]
"""Mixes each row of a batch with another, in training."""

Member = TypeVar("Member", bound=nn.Module)


def tensor_like(values: np.ndarray, reference: Tensor) -> Tensor:
    """`values` on the device of `reference`."""
    return torch.from_numpy(values).to(reference.device)


def pixel_vectors(vectors: np.ndarray, reference: Tensor) -> Tensor:
    """Standardised, because detectors' vectors differ in scale by orders of magnitude."""
    return nn.functional.layer_norm(tensor_like(np.array(vectors), reference), vectors.shape[1:])


def window_means(values: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """The mean of each half-open window of rows.

    Up to 60 rows a window, a bag's plain sum is faster than prefix sums, which need float64.
    """
    lengths = ends - starts
    offsets = lengths.cumsum(0) - lengths
    shifts = (starts - offsets).repeat_interleave(lengths)
    rows = torch.arange(len(shifts), device=shifts.device) + shifts
    sums = nn.functional.embedding_bag(rows, values.contiguous(), offsets, mode="sum")
    return sums / lengths[:, None]


class Members(nn.ModuleList, Generic[Member]):
    """Networks of one shape, trained from different starts, whose probabilities are averaged."""

    if TYPE_CHECKING:

        def __init__(self, members: Iterable[Member]) -> None: ...
        def __iter__(self) -> Iterator[Member]: ...
        def __getitem__(self, index: int) -> Member: ...  # type: ignore[override]


@contextmanager
def only_members(model: nn.Module, numbers: Sequence[int]) -> Iterator[None]:
    """For a while, the model has only these members."""
    everyone = model.get_submodule("members")
    model.members = Members(everyone.get_submodule(str(number)) for number in numbers)
    try:
        yield
    finally:
        model.members = everyone


class Dropout(nn.Module):
    """Decides eight values with one random number. On a CPU, one number for each is slow."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.dropped = min(round(share * 256), 255)

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.dropped):
            return values
        words = values.new_empty(values.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.uint8)[: values.numel()].view(values.shape).to(values.dtype)
        return values * draws.sub_(self.dropped - 1).clamp_(0, 1).mul_(256 / (256 - self.dropped))


class Waves(nn.Module):
    """Sines of each number at random frequencies, from which a layer learns sharp thresholds."""

    frequencies: Tensor
    phases: Tensor

    def __init__(self, size: int, count: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", 1.5 * torch.randn(count, size), persistent=count > 0)
        self.register_buffer("phases", math.tau * torch.rand(count, size), persistent=count > 0)

    def forward(self, values: Tensor) -> Tensor:
        """(N, count * size)."""
        angles = torch.addcmul(self.phases, values[:, None], self.frequencies)
        return angles.sin_().mul_(0.5).flatten(1)


class ClassTable(nn.Module):
    """One learned vector per word. Training derives `weight` from word vectors."""

    def __init__(self, words: Sequence[str], size: int) -> None:
        super().__init__()
        self.index = ClassIndex(words)
        self.weight = nn.Parameter(torch.zeros(len(words), size))

    def forward(self, pairs: PairFrames) -> Tensor:
        """(R, size): the vector of each box's label."""
        table = self.weight
        return table[tensor_like(self.index.box_rows(pairs), table)]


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
        layers += [Dense(inputs, outputs), nn.ReLU(inplace=True), Dropout(dropout)]
    return nn.Sequential(*layers[:-2])


class Company(nn.Module):
    """Tells each pair of its subject's other pairs on the frame: who rides does not walk."""

    def __init__(self, width: int, size: int, dropout: float) -> None:
        super().__init__()
        self.message = Dense(width, size)
        self.update = feed_forward((width + size, width, width), dropout)

    def forward(self, rows: Tensor, subjects: Tensor) -> Tensor:
        messages = self.message(rows)
        strongest = messages.new_zeros(int(subjects.max()) + 1, messages.shape[1]).scatter_reduce(
            0, subjects[:, None].expand_as(messages), messages, "amax", include_self=False
        )
        return rows + self.update(torch.cat([rows, strongest.index_select(0, subjects)], dim=1))
