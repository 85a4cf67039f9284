"""Transformer layers over many short sequences that lie end to end in one tensor."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vidgraph.models.layers import Dropout, feed_forward, tensor_like
from vidgraph.models.precision import Dense

_SHORT = 4


class _PaddedSequences:
    """Sequences that are padded to one length."""

    def __init__(self, sequence_of_token: np.ndarray, reference: Tensor) -> None:
        _, sequence, lengths = np.unique(sequence_of_token, return_inverse=True, return_counts=True)
        order = np.argsort(sequence, kind="stable")
        place = np.empty_like(order)
        place[order] = np.arange(len(order)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        self.count, self.longest = len(lengths), int(lengths.max())
        self.slots = tensor_like(sequence * self.longest + place, reference)
        present = np.arange(self.longest) < lengths[:, None]
        self.mask = tensor_like(present, reference)[:, None, None, :]

    def attend(self, projected: Tensor, heads: int) -> Tensor:
        padded = projected.new_zeros(self.count * self.longest, projected.shape[1])
        padded.index_copy_(0, self.slots, projected)
        query, key, value = padded.view(self.count, self.longest, 3, heads, -1).permute(
            2, 0, 3, 1, 4
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, self.mask)
        return mixed.transpose(1, 2).flatten(2).flatten(0, 1).index_select(0, self.slots)


class Sequences:
    """Says which tokens attend to each other. Only attention itself sees any padding.

    Long sequences are padded apart from short ones, since in a crowd one large box is near to all.
    """

    def __init__(self, sequence_of_token: np.ndarray, reference: Tensor) -> None:
        _, sequence, lengths = np.unique(sequence_of_token, return_inverse=True, return_counts=True)
        sizes = np.ceil(np.log2(np.maximum(lengths, _SHORT)))[sequence]
        members = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
        self._groups = [
            (tensor_like(rows, reference), _PaddedSequences(sequence[rows], reference))
            for rows in members
        ]
        self._places = tensor_like(np.argsort(np.concatenate(members)), reference)

    def attend(self, projected: Tensor, heads: int) -> Tensor:
        """`projected` is (tokens, 3 * width): queries, keys and values."""
        if len(self._groups) == 1:
            return self._groups[0][1].attend(projected, heads)
        mixed = [
            group.attend(projected.index_select(0, rows), heads) for rows, group in self._groups
        ]
        return torch.cat(mixed).index_select(0, self._places)


class AttentionLayer(nn.Module):
    """With up to two `norms`: after attention, and after the feed-forward layers.

    Positions enter Q and K only. Without norms, only the feed-forward layers have dropout.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        inner: int,
        dropout: float,
        norms: int = 2,
        attention: int | None = None,
    ) -> None:
        super().__init__()
        self.heads = heads
        attention_width = -(-(attention or width) // heads) * heads  # it may be any size
        self.query_key = Dense(width, 2 * attention_width)
        self.value = Dense(width, attention_width)
        self.output = Dense(attention_width, width)
        self.feed_forward = feed_forward((width, inner, width), dropout)
        self.first_norm = nn.LayerNorm(width) if norms > 0 else nn.Identity()
        self.second_norm = nn.LayerNorm(width) if norms > 1 else nn.Identity()
        self.dropout = Dropout(dropout if norms else 0)

    def forward(
        self,
        tokens: Tensor,
        sequences: Sequences,
        positions: Tensor | None = None,
        wanted: Tensor | None = None,
    ) -> Tensor:
        """All tokens are attended to, and those `wanted` are returned."""
        located = tokens if positions is None else tokens + positions
        projected = torch.cat([self.query_key(located), self.value(tokens)], dim=1)
        mixed = sequences.attend(projected, self.heads)
        if wanted is not None:
            tokens, mixed = tokens.index_select(0, wanted), mixed.index_select(0, wanted)
        tokens = self.first_norm(tokens + self.dropout(self.output(mixed)))
        return self.second_norm(tokens + self.dropout(self.feed_forward(tokens)))
