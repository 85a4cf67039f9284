"""What follows a pair's embedding: the memory diffusion unit and the GMM head."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vidgraph.models.outputs import Outputs, OutputWeights
from vidgraph.models.precision import Product
from vidgraph.schemas.architecture import TempuraShape


class MemoryDiffusion(nn.Module):
    """Mixes an embedding with the centroids of all predicates, rare ones too. Training only."""

    bank: Tensor
    sums: Tensor
    counts: Tensor

    def __init__(self, width: int, inner: int, predicate_count: int, weight: float) -> None:
        super().__init__()
        self.weight = weight
        self.query, self.key, self.value = (nn.Linear(width, inner, bias=False) for _ in range(3))
        self.output = nn.Linear(inner, width, bias=False)
        self.register_buffer("bank", torch.zeros(predicate_count, width))
        self.register_buffer("sums", torch.zeros(predicate_count, width), persistent=False)
        self.register_buffer("counts", torch.zeros(predicate_count, 1), persistent=False)

    def forward(self, embedded: Tensor) -> Tensor:
        if not self.bank.any():
            return embedded
        affinity = self.query(embedded) @ self.key(self.bank).T / math.sqrt(self.key.out_features)
        memory = self.output(affinity.softmax(-1) @ self.value(self.bank))
        return torch.lerp(embedded, memory.to(embedded.dtype), self.weight)

    def remember(self, embedded: Tensor, targets: Tensor) -> None:
        self.sums += targets.T @ embedded
        self.counts += targets.sum(0)[:, None]

    def end_epoch(self) -> None:
        self.bank.copy_(self.sums / self.counts.clamp(min=1))
        self.sums.zero_()
        self.counts.zero_()


class Prediction(NamedTuple):
    """Each is (P, predicates)."""

    probability: Tensor
    aleatoric: Tensor
    epistemic: Tensor


def _by_component(weights: OutputWeights) -> Tensor:
    return weights.rows.transpose(0, 1).flatten(0, 1)


class MixtureHead(nn.Module):
    """A Gaussian mixture per group of predicates: each exclusive group, and all the others."""

    group_of: Tensor

    def __init__(self, width: int, predicates: Sequence[str], shape: TempuraShape) -> None:
        super().__init__()
        self.plain = shape.components == 0
        count = max(shape.components, 1)
        groups = [group for group in shape.exclusive if set(group) <= set(predicates)]
        self.exclusive = [[predicates.index(name) for name in group] for group in groups]
        whole = sum(groups, ())
        self.outputs = outputs = Outputs(predicates, share_parts=shape.share_parts, whole=whole)
        group_of = torch.zeros(len(outputs.names), dtype=torch.int64)
        for group, members in enumerate(self.exclusive, start=1):
            group_of[members] = group
        self.register_buffer("group_of", group_of, persistent=False)
        std = 0.3 / math.sqrt(width)
        self.mean, self.variance = (OutputWeights(outputs, (count, width), std) for _ in range(2))
        self.bias, self.variance_bias = (OutputWeights(outputs, (count,)) for _ in range(2))
        self.mixing = nn.Linear(width, count * (len(self.exclusive) + 1))
        self._means, self._variances = Product(self._mean_weights), Product(self._variance_weights)

    def _mean_weights(self) -> tuple[Tensor, Tensor]:
        return _by_component(self.mean), _by_component(self.bias)

    def _variance_weights(self) -> tuple[Tensor, Tensor]:
        return _by_component(self.variance), _by_component(self.variance_bias)

    def _activate(self, logits: Tensor) -> Tensor:
        activated = self.outputs(logits)
        for members in self.exclusive:
            columns = torch.tensor(members, device=logits.device)
            activated = activated.index_copy(-1, columns, logits[..., members].softmax(-1))
        return activated

    def _components(self, embedded: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """mu, the variance and pi, each for (P, K, outputs)."""
        shape = len(embedded), -1, len(self.outputs.names)
        mean = self._means(embedded).float().view(shape)
        if self.plain:
            return mean, torch.zeros_like(mean), torch.ones_like(mean)
        variance = self._variances(embedded).float().view(shape).sigmoid()
        mixing = self.mixing(embedded).float().unflatten(1, (mean.shape[1], -1)).softmax(1)
        return mean, variance, mixing[..., self.group_of] if self.exclusive else mixing

    def sample(self, embedded: Tensor) -> Tensor:
        """What training sees: (P, outputs) probabilities, with noise in each component."""
        mean, variance, mixing = self._components(embedded)
        if not self.plain:
            mean = mean + torch.randn_like(mean) * (variance + 1e-12).sqrt()
        return (mixing * self._activate(mean)).sum(1)

    def forward(self, embedded: Tensor) -> Prediction:
        mean, variance, mixing = self._components(embedded)
        activated = self._activate(mean)
        probability = (mixing * activated).sum(1)
        spread = (activated - probability[:, None]).square()
        results = (probability, (mixing * variance).sum(1), (mixing * spread).sum(1))
        return Prediction(*(values[:, : len(self.outputs.members)] for values in results))
