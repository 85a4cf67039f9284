"""A model's outputs: one per predicate, and one per verb and position that predicates share."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from vidgraph.schemas.vocabulary import split_predicate


class Outputs(nn.Module):
    """P(`walk_left`) is the product of P(`walk`), P(`left`) and a factor of its own.

    Rare predicates such as `creep_left` learn from `creep_right` and `walk_left` that way.
    """

    members: Tensor  # (predicates, parts)

    def __init__(
        self, predicates: Sequence[str], *, share_parts: bool, whole: Sequence[str] = ()
    ) -> None:
        """The predicates in `whole` share nothing."""
        super().__init__()
        parts_of = []
        for predicate in predicates:
            verb, position = split_predicate(predicate)
            shares = share_parts and position and predicate not in whole
            parts_of.append((f"verb:{verb}", f"position:{position}") if shares else ())
        uses = Counter(part for parts in parts_of for part in parts)
        shared = sorted(part for part, count in uses.items() if count > 1)
        self.names = (*predicates, *shared)
        members = torch.tensor([[float(part in parts) for part in shared] for parts in parts_of])
        self.register_buffer("members", members, persistent=False)

    def forward(self, logits: Tensor) -> Tensor:
        """From (..., outputs), the probabilities of the predicates and then of the parts."""
        own, parts = logits.split(list(self.members.shape), dim=-1)
        shared = (functional.logsigmoid(parts) @ self.members.T).exp()
        return torch.cat([own.sigmoid() * shared, parts.sigmoid()], dim=-1)

    def with_parts(self, targets: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Targets for the parts too. A part is known where most of its predicates are."""
        part_known = (known @ self.members > self.members.sum(0) / 2).to(known.dtype)
        part_targets = (targets @ self.members).clamp(max=1)
        return torch.cat([targets, part_targets], 1), torch.cat([known, part_known], 1)

    def starting_bias(self, targets: Tensor, known: Tensor) -> Tensor:
        """Logits that give each output about its rate in a sample."""
        targets, known = self.with_parts(targets, known)
        bias = (targets.sum(0) / known.sum(0).clamp(min=1)).logit(1e-3)
        bias[: len(self.members)] *= self.members.sum(1) == 0
        return bias


class OutputWeights(nn.Module):
    """A weight of any shape per output, by name, so that another vocabulary can take it over."""

    def __init__(self, outputs: Outputs, shape: Sequence[int], std: float = 0.0) -> None:
        super().__init__()
        self.row_names = outputs.names
        self.rows = nn.Parameter(torch.randn(len(outputs.names), *shape) * std)
