"""Ways to pool a pair's frame embeddings into logits: Social Fabric's, and the paper's rivals.

Each slice (group) of the embedding has its own primitives. The paper has one group.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from vidgraph.models.layers import window_means
from vidgraph.models.outputs import Outputs, OutputWeights
from vidgraph.models.precision import Product
from vidgraph.schemas.architecture import SocialFabricShape

_SETS_PER_STEP = 2048


class Encoding(nn.Module):
    def __init__(self, shape: SocialFabricShape, outputs: Outputs) -> None:
        super().__init__()
        self.shape = shape
        group_size = shape.width // shape.groups
        # (groups, K, D): C. NetVLAD's centres stay where k-means put them.
        self.primitives = nn.Parameter(
            torch.randn(shape.groups, shape.primitives, group_size) / 2,
            requires_grad=shape.encoding != "netvlad",
        )
        pooled = shape.encoding in ("average", "transformer")
        size = shape.width if pooled else self.primitives.numel()
        gain = 4 / shape.mass if shape.encoding == "social-fabric" else 0.5
        self.weight = OutputWeights(outputs, (size,), std=gain / math.sqrt(size))
        self.bias = OutputWeights(outputs, ())
        if shape.encoding == "social-fabric":
            self._folded = Product(self.fold, fp32=True)  # its large terms nearly cancel
        if shape.encoding == "transformer":
            self.attention = nn.TransformerEncoderLayer(
                shape.width, 8, shape.width, shape.dropout, batch_first=True
            )

    def assign(self, embedded: Tensor) -> Tensor:
        """z, (N, groups, K). The squared length of R cancels in the softmax."""
        groups, _, group_size = self.primitives.shape
        sliced = embedded.reshape(len(embedded), groups, group_size).permute(1, 2, 0)
        lengths = self.primitives.square().sum(-1, keepdim=True)
        closeness = torch.baddbmm(-lengths, self.primitives, sliced, alpha=2)  # (groups, K, N)
        return (closeness / math.sqrt(group_size)).softmax(1).permute(2, 0, 1)

    def fold(self) -> tuple[Tensor, Tensor]:
        """M and b. E[k] is a_k C_k, so W folds with C into a matrix with a column per primitive.

        b is stored as the logits of an even assignment, so that a step in M does not shift them.
        """
        folded = (
            (self.weight.rows.view(-1, *self.primitives.shape) * self.primitives).sum(-1).flatten(1)
        )
        return folded, self.bias.rows - folded.sum(1) * self.shape.mass / self.shape.primitives

    def _from_mass(self, mean_assignment: Tensor) -> Tensor:
        return self._folded(mean_assignment * self.shape.mass)

    def over_windows(self, embedded: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
        """Logits for each half-open window of rows."""
        if self.shape.encoding == "social-fabric":
            return self._from_mass(window_means(self.assign(embedded).flatten(1), starts, ends))
        rows = starts[:, None] + torch.arange(int((ends - starts).max()), device=starts.device)
        return self.over_sets(embedded, rows.clamp(max=len(embedded) - 1), rows < ends[:, None])

    def over_sets(self, embedded: Tensor, rows: Tensor, present: Tensor) -> Tensor:
        """Logits for each set of rows; `rows` and `present` are (sets, most rows)."""
        steps = zip(rows.split(_SETS_PER_STEP), present.split(_SETS_PER_STEP), strict=True)
        assignment = self.assign(embedded)
        return torch.cat(
            [self._pool(embedded[part], assignment[part], mask) for part, mask in steps]
        )

    def _pool(self, frames: Tensor, assignment: Tensor, present: Tensor) -> Tensor:
        encoding = self.shape.encoding
        share = (present / present.sum(1, keepdim=True)).to(frames.dtype)
        assignment = assignment * share[..., None, None]  # (sets, frames, groups, K)
        if encoding == "social-fabric":
            return self._from_mass(assignment.sum(1).flatten(1))
        if encoding == "transformer":
            frames = self.attention(frames, src_key_padding_mask=~present)
        if encoding in ("average", "transformer"):
            pooled = (frames * share[..., None]).sum(1)
        else:
            sliced = frames.unflatten(-1, (self.shape.groups, -1))
            pooled = torch.einsum("sngk,sngd->sgkd", assignment, sliced)
            if encoding == "netvlad":
                pooled = pooled - assignment.sum(1)[..., None] * self.primitives
            pooled = functional.normalize(functional.normalize(pooled, dim=-1).flatten(1), dim=-1)
            pooled = pooled * math.sqrt(pooled.shape[1])  # unit entries, as the other heads see
        return functional.linear(pooled, self.weight.rows, self.bias.rows)

    @torch.no_grad()
    def place_primitives(self, embedded: Tensor, rounds: int = 10) -> None:
        """k-means on a sample of R, in each group."""
        groups, count, _ = self.primitives.shape
        points = embedded.unflatten(-1, (groups, -1)).transpose(0, 1)  # (groups, N, D)
        centres = points[:, torch.randint(len(embedded), (count,))]
        centres = centres + 0.01 * points.std() * torch.randn_like(centres)
        for _ in range(rounds):
            members = functional.one_hot(torch.cdist(points, centres).argmin(-1), count).mT
            sizes = members.sum(-1, keepdim=True)
            means = members.to(points.dtype) @ points / sizes.clamp(min=1)
            centres = torch.where(sizes > 0, means, centres)
        self.primitives.copy_(centres)
