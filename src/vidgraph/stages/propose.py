"""Stage 1's second half: a 1-D watershed turns interactivity scores into proposals."""

from collections.abc import Sequence

import numpy as np

from vidgraph.schemas.runs import active_spans, prefix_sums, run_bounds

LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)
COVERAGES = (0.6, 0.8, 1.0)
_MAX_OVERLAP = 0.8


def _grow(basins: list[tuple[int, int]], coverage: float) -> list[tuple[int, int]]:
    """From each basin, absorb the next ones while basins cover enough of the whole."""
    grown = []
    for index, (start, end) in enumerate(basins):
        covered = end - start
        for next_start, next_end in basins[index + 1 :]:
            covered += next_end - next_start
            if covered < coverage * (next_end - start):
                break
            end = next_end
        grown.append((start, end))
    return grown


def _overlap(first: tuple[int, int], second: tuple[int, int]) -> float:
    shared = min(first[1], second[1]) - max(first[0], second[0])
    return shared / (max(first[1], second[1]) - min(first[0], second[0]))


def watershed(
    scores: np.ndarray,
    runs: np.ndarray,
    levels: Sequence[float] = LEVELS,
    coverages: Sequence[float] = COVERAGES,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Half-open spans of rows and their mean scores: run by run, the best first."""
    candidates: dict[int, set[tuple[int, int]]] = {}
    for level in levels:
        starts, ends = active_spans(scores >= level, runs)
        basins = list(zip(starts.tolist(), ends.tolist(), strict=True))
        for first, after in zip(*run_bounds(runs[starts]), strict=True):
            found = candidates.setdefault(runs[starts[first]], set())
            for coverage in coverages:
                found.update(_grow(basins[first:after], coverage))

    sums = prefix_sums(scores)
    proposals: list[tuple[int, int]] = []
    for _, found in sorted(candidates.items()):
        kept: list[tuple[int, int]] = []
        for span in sorted(
            found, key=lambda s: ((sums[s[0]] - sums[s[1]]) / (s[1] - s[0]), s[0], -s[1])
        ):
            if all(_overlap(span, other) <= _MAX_OVERLAP for other in kept):
                kept.append(span)
        proposals += kept
    starts, ends = np.array(proposals, dtype=np.int64).reshape(-1, 2).T
    return starts, ends, (sums[ends] - sums[starts]) / (ends - starts)
