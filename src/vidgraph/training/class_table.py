"""Ties class tables to word vectors, so that a class outside the data acts like its nearest."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from vidgraph.models.classes import STILL_THINGS, ClassIndex, synonyms
from vidgraph.models.layers import ClassTable
from vidgraph.models.word_vectors import WordVectors
from vidgraph.schemas.vocabulary import UNKNOWN_LABEL, normalise_name

_MIN_COSINE = 0.5  # below it, GloVe's neighbours are often mere associates: `milk` and `cattle`
_COMMONEST_WORDS = 30_000
_MOST_WORDS = 3000


class Meanings:
    """Which names are alike. Without word vectors, only synonyms are."""

    def __init__(self, vectors: WordVectors | None) -> None:
        self._vectors = vectors

    def unit_vectors(self, names: Sequence[str]) -> np.ndarray:
        """(names, size); a row of zeros for a name without a vector."""
        table = np.zeros((len(names), self._vectors.size if self._vectors else 1), np.float32)
        for row, name in enumerate(names):
            if self._vectors and name != UNKNOWN_LABEL:
                # The mean over synonyms gives `cattle` the company of `cow`.
                found = [v for v in map(self._vectors.lookup, synonyms(name)) if v is not None]
                table[row] = sum(vector / max(np.linalg.norm(vector), 1e-9) for vector in found)
        return table / np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1e-9)

    def nearest(self, names: Sequence[str], classes: Sequence[str]) -> dict[str, str]:
        """For each name, the class that stands for it, or `object` if none is near."""
        cosines = self.unit_vectors(names) @ self.unit_vectors(classes).T
        still = np.array([name in STILL_THINGS for name in classes])
        nearest = {}
        for name, cosine in zip(names, cosines, strict=True):
            same = [other for other in synonyms(name) if other in classes]
            cosine = cosine * still if name in STILL_THINGS else cosine
            near = classes[cosine.argmax()] if cosine.max() >= _MIN_COSINE else UNKNOWN_LABEL
            nearest[name] = same[0] if same else near
        return nearest

    def borrowers(self, classes: Sequence[str]) -> dict[str, str]:
        """The words outside `classes` that are worth a row, and the class whose row each gets."""
        index = ClassIndex([*classes, UNKNOWN_LABEL])
        words = self._vectors.words[:_COMMONEST_WORDS] if self._vectors else ()
        others = [
            w for w in dict.fromkeys(map(normalise_name, words)) if index.row(w) == index.unknown
        ]
        near = [pair for pair in self.nearest(others, classes).items() if pair[1] != UNKNOWN_LABEL]
        return dict(near[:_MOST_WORDS])


class _FromWordVectors(nn.Module):
    """A row is its own offset plus a projection of its word's vector, which all rows share."""

    vectors: Tensor

    def __init__(self, vectors: np.ndarray, size: int, *, fresh: bool) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.from_numpy(vectors), persistent=False)
        self.projection = nn.Parameter(torch.randn(vectors.shape[1], size) * (0.5 if fresh else 0))

    def forward(self, offsets: Tensor) -> Tensor:
        count = len(self.vectors)
        return torch.cat([offsets[:count] + self.vectors @ self.projection, offsets[count:]])


def _tables(model: nn.Module) -> list[ClassTable]:
    return [module for module in model.modules() if isinstance(module, ClassTable)]


def attach_word_vectors(model: nn.Module, class_vectors: np.ndarray, *, fresh: bool) -> None:
    for table in _tables(model):
        if fresh:
            nn.init.normal_(table.weight, std=0.3)
        tie = _FromWordVectors(class_vectors, table.weight.shape[1], fresh=fresh)
        parametrize.register_parametrization(table, "weight", tie)


@torch.no_grad()
def detach_word_vectors(model: nn.Module, borrowers: dict[str, str]) -> None:
    """Leave plain tables, in which each borrowing word has its class's row."""
    for table in _tables(model):
        parametrize.remove_parametrizations(table, "weight")
        words, classes = (
            table.index.rows(list(names)) for names in (borrowers, borrowers.values())
        )
        table.weight[words] = table.weight[classes]
