"""How far scores are from the chance of being right."""

import numpy as np

BINS = 10


def calibration_error(scores: np.ndarray, hits: np.ndarray) -> float:
    """Expected calibration error, 0 to 1, over ten bins of equal width."""
    bins = np.minimum((scores * BINS).astype(int), BINS - 1)
    gaps = np.bincount(bins, weights=scores.astype(float) - hits)
    return float(np.abs(gaps).sum() / max(len(scores), 1))
