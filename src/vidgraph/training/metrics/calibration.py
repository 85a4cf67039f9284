"""How far scores are from the chance of being right."""

import numpy as np

BINS = 10


def calibration_error(scores: np.ndarray, hits: np.ndarray) -> float:
    """Expected calibration error, 0 to 1, over ten bins of equal width."""
    bins = np.minimum((scores * BINS).astype(int), BINS - 1)
    gaps = np.bincount(bins, weights=scores.astype(float) - hits)
    return float(np.abs(gaps).sum() / max(len(scores), 1))


class FilterQuality:
    """Of the predictions that pass a filter, gathered one video at a time."""

    def __init__(self) -> None:
        self._scores, self._hits, self._truth_count = [np.zeros(0)], [np.zeros(0, bool)], 0

    def add(self, scores: np.ndarray, hits: np.ndarray, truth_count: int) -> None:
        self._scores.append(scores)
        self._hits.append(hits)
        self._truth_count += truth_count

    def figures(self) -> dict[str, float]:
        """Precision and recall are in percent. The calibration error is from 0 to 1."""
        scores, hits = np.concatenate(self._scores), np.concatenate(self._hits)
        return {
            "rows": len(hits),
            "precision": 100 * int(hits.sum()) / max(len(hits), 1),
            "recall": 100 * int(hits.sum()) / max(self._truth_count, 1),
            "calibration_error": calibration_error(scores, hits),
        }
