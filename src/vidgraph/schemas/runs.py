"""Index arithmetic on runs: stretches of consecutive rows that share an id."""

import numpy as np


def run_ids(starts_run: np.ndarray) -> np.ndarray:
    """Number the runs from 0, given which rows begin one."""
    return np.cumsum(starts_run) - 1


def changes(*columns: np.ndarray) -> np.ndarray:
    """True on the first row, and wherever any column differs from the row before."""
    changed = np.zeros(len(columns[0]), dtype=bool)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def run_bounds(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each run, and the row after its last."""
    starts = np.flatnonzero(changes(runs))
    return starts, np.append(starts[1:], len(runs))[: len(starts)]


def active_spans(active: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The maximal half-open spans of active rows that stay inside one run."""
    starts, ends = run_bounds(run_ids(changes(runs, active)))
    return starts[active[starts]], ends[active[starts]]


def ranges(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """`arange(start, end)` for each span, joined."""
    lengths = ends - starts
    return np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)


def time_windows(
    runs: np.ndarray, times_s: np.ndarray, reach_s: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the half-open rows of its run within `reach_s` of it. Runs must ascend."""
    key = runs * (times_s.max(initial=0) + 2 * reach_s + 1) + times_s
    reach_s += 1e-4  # so that a frame exactly at the edge is inside, whatever the rounding
    return np.searchsorted(key, key - reach_s), np.searchsorted(key, key + reach_s)


def prefix_sums(values: np.ndarray) -> np.ndarray:
    """In float64, with a leading zero: `sums[end] - sums[start]` is the sum over a span."""
    sums = np.zeros((len(values) + 1, *values.shape[1:]))
    np.cumsum(values, axis=0, dtype=np.float64, out=sums[1:])
    return sums


def span_means(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The mean of the rows of each half-open span; 0 for an empty one."""
    sums = prefix_sums(values)
    lengths = np.maximum(ends - starts, 1).reshape(-1, *(1,) * (values.ndim - 1))
    return (sums[ends] - sums[starts]) / lengths
