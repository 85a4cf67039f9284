"""`features/language`. The word vectors stay on the driver, which looks each label up once."""

import logging
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from vidgraph.models.word_vectors import WordVectors
from vidgraph.schemas.tables import TABLES

logger = logging.getLogger(__name__)


class LanguageTable:
    def __init__(self, name_or_path: str) -> None:
        self._vectors = WordVectors.load(name_or_path)
        self._known: dict[str, np.ndarray] = {}
        self.vector_size = self._vectors.size

    def rows(self, video_id: str, labels: Mapping[int, str]) -> pa.Table:
        vectors = np.stack([self._vector(label) for label in labels.values()])
        columns = {"track_id": list(labels), "vector": vectors}
        return TABLES["features/language"].build(video_id, columns)

    def _vector(self, label: str) -> np.ndarray:
        if label not in self._known:
            if (vector := self._vectors.lookup(label)) is None:
                logger.warning("The word vectors lack %r, so its tracks get zeros.", label)
                vector = np.zeros(self.vector_size, np.float32)
            self._known[label] = vector
        return self._known[label]
