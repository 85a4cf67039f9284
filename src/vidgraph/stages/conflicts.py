"""Keeps a pair's relations consistent: no overlapping copies, and no opposites at once."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from vidgraph.schemas.scene import Columns
from vidgraph.schemas.vocabulary import opposite_sides, side_of


@cache
def _claims(predicate: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What a relation takes for its span, and what must still be free there."""
    side = side_of(predicate)
    rivals = tuple(f"side:{other}" for other in opposite_sides(side))
    return ((predicate, f"side:{side}") if rivals else (predicate,)), (predicate, *rivals)


def consistent_rows(relations: Columns, order: np.ndarray) -> np.ndarray:
    """Go through the rows in `order`, and keep each that no kept one repeats or contradicts."""
    first_frame = relations["start_frame"].min(initial=np.iinfo(np.int64).max)
    columns = [relations[name][order] for name in ("subject_id", "object_id", "predicate")]
    columns += [relations[name][order] - first_frame for name in ("start_frame", "end_frame")]
    # Sets of frames are the bits of an integer, which makes an overlap one `&`.
    taken: dict[tuple[int, int], dict[str, int]] = defaultdict(dict)
    kept = []
    rows = zip(order.tolist(), *(column.tolist() for column in columns), strict=True)
    for row, subject_id, object_id, predicate, start, end in rows:
        frames = (1 << end) - (1 << start)
        pair = taken[subject_id, object_id]
        takes, needs = _claims(predicate)
        for claim in needs:
            if pair.get(claim, 0) & frames:
                break
        else:
            kept.append(row)
            for claim in takes:
                pair[claim] = pair.get(claim, 0) | frames
    return np.array(kept, dtype=np.int64)


@cache
def _opposed_columns(predicates: tuple[str, ...]) -> list[tuple[np.ndarray, np.ndarray]]:
    sides = np.array([side_of(predicate) for predicate in predicates])
    opposed = {(side, other) for side in sides for other in opposite_sides(side) if side < other}
    columns = [(np.flatnonzero(sides == a), np.flatnonzero(sides == b)) for a, b in sorted(opposed)]
    return [(first, second) for first, second in columns if len(second)]


def cap_opposites(probabilities: np.ndarray, predicates: Sequence[str], cap: float) -> None:
    """On each row of (pairs, predicates), hold the weaker of two opposite sides under `cap`."""
    below = 0.99 * cap
    for first, second in _opposed_columns(tuple(predicates)):
        peaks = [probabilities[:, columns].max(axis=1) for columns in (first, second)]
        clash = np.minimum(*peaks) > below
        for columns, loses in ((first, peaks[0] < peaks[1]), (second, peaks[0] >= peaks[1])):
            cells = np.ix_(np.flatnonzero(clash & loses), columns)
            probabilities[cells] = np.minimum(probabilities[cells], below)
