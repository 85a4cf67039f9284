"""From per-frame probabilities to candidate spans, each with the evidence that scores it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.sparse import csr_array

from vidgraph.schemas.boxes import box_iou
from vidgraph.schemas.runs import (
    active_spans,
    prefix_sums,
    ranges,
    run_bounds,
    span_means,
    time_windows,
)
from vidgraph.schemas.scene import PairFrames
from vidgraph.schemas.vocabulary import opposite_sides, predicate_kind, split_predicate

_LEVELS = (0.01, 0.03, 0.06, 0.1, 0.15, 0.22, 0.3, 0.4, 0.55, 0.7)
_SMOOTHING_REACH_S = 1.2
_PREDICATES_PER_PROPOSAL = 20
# Validation videos hold too few spans outside these lengths to tell them apart.
_SHORTEST_S, _LONGEST_S = 0.1, 30.0


@dataclass(frozen=True, slots=True)
class Candidates:
    """Half-open spans of pair rows. Those of one predicate may overlap."""

    starts: np.ndarray
    ends: np.ndarray
    predicates: np.ndarray  # into the model's
    evidence: np.ndarray  # (N, SPAN_EVIDENCE_SIZE) float32


def _logit(probabilities: np.ndarray) -> np.ndarray:
    clipped = np.clip(probabilities, 1e-3, 1 - 1e-3)
    return np.log(clipped / (1 - clipped))


@cache
def _predicate_traits(names: tuple[str, ...]) -> np.ndarray:
    """Kinds of predicates differ in how long they last: `larger` for good, `past` for a moment."""
    parts = [(name, *split_predicate(name)) for name in names]
    traits = [
        (
            position in ("past", "toward", "towards", "away"),
            position in ("left", "right"),
            position in ("next_to", "with"),
            predicate_kind(name) == "comparative",
            predicate_kind(name) == "action" and not position,
        )
        for name, _, position in parts
    ]
    return np.array(traits, dtype=np.float32).T


@cache
def _kinship(names: tuple[str, ...]) -> list[csr_array]:
    """Each predicate's others of the same side, of an opposite side, and of the same verb."""
    # Not `side_of`: checkpoints were calibrated with the position after any verb.
    sides = np.array([split_predicate(name)[1] or name for name in names])
    verbs = np.array([split_predicate(name)[0] or name for name in names])
    other = ~np.eye(len(names), dtype=bool)
    opposed = np.array([np.isin(sides, opposite_sides(side)) for side in sides])
    kinds = (other & (sides[:, None] == sides), opposed, other & (verbs[:, None] == verbs))
    return [csr_array(kin, dtype=np.float32) for kin in kinds]


def _company(
    names: Sequence[str],
    means: np.ndarray,
    unrest: np.ndarray,
    spans: np.ndarray,
    predicates: np.ndarray,
) -> np.ndarray:
    """(5, N): what else goes on in a span. `walk_left` is surer beside `left`, or in a calm span.

    `means` are probabilities, (distinct spans, predicates), and `unrest` their summed variances.
    """
    by_predicate = np.ascontiguousarray(means.T, np.float32)
    of_kin = [(kin @ by_predicate)[predicates, spans] for kin in _kinship(tuple(names))]
    return np.log(np.stack([*of_kin, means.sum(axis=1)[spans], 5 * unrest[spans]]).clip(0) + 0.03)


def _distinct(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct spans' starts and ends, and which of them each span is."""
    stride = ends.max(initial=0) + 1
    keys, which = np.unique(starts * stride + ends, return_inverse=True)
    return keys // stride, keys % stride, which


def _doubles(pairs: PairFrames) -> np.ndarray:
    """(P, 2): how far either box is the copy of a better track's, of its class and of another."""
    boxes = pairs.boxes
    labels = np.unique(pairs.labels, return_inverse=True)[1][boxes.tracks]
    outranked = boxes.track_scores[pairs.subjects] < boxes.track_scores[pairs.objects]
    subjects, objects = pairs.subjects[outranked], pairs.objects[outranked]
    overlap = np.zeros((len(labels), 2), np.float32)
    cells = subjects, (labels[subjects] != labels[objects]).astype(np.int64)
    np.maximum.at(overlap, cells, box_iou(boxes.unit_xyxy[subjects], boxes.unit_xyxy[objects]))
    either = np.maximum(overlap[pairs.subjects], overlap[pairs.objects])
    # A rider overlaps a bicycle by half, so another class has to fit more closely.
    return np.clip(4 * either - [1.6, 2.2], 0, 1)


def _candidates(
    pairs: PairFrames,
    names: Sequence[str],
    starts: np.ndarray,
    ends: np.ndarray,
    predicates: np.ndarray,
    probabilities: list[np.ndarray],
    pooled: np.ndarray,
    company: np.ndarray,
    stretch: float,
) -> Candidates:
    """`probabilities` are five summaries of each span, its mean first. `stretch` scales time."""
    boxes = pairs.boxes
    run_starts, run_ends = (bounds[pairs.runs[starts]] for bounds in run_bounds(pairs.runs))

    def log_seconds(first: np.ndarray, after: np.ndarray) -> np.ndarray:
        seconds = boxes.ends_s[pairs.subjects[after - 1]] - boxes.starts_s[pairs.subjects[first]]
        return np.log(np.clip(seconds * stretch, _SHORTEST_S, _LONGEST_S))

    scores = np.clip(
        [boxes.track_scores[rows[starts]] for rows in (pairs.subjects, pairs.objects)], 0.05, 1
    )
    doubles = 3 * span_means(_doubles(pairs), starts, ends).T
    evidence = [
        *map(_logit, probabilities),
        log_seconds(starts, ends),
        np.maximum(-log_seconds(starts, ends), 0),
        log_seconds(run_starts, run_ends),
        np.log((ends - starts) / (run_ends - run_starts)).clip(-3),
        (starts == run_starts) * 0.5 + (ends == run_ends) * 0.5,
        np.log(scores).sum(axis=0) * 3,
        scores.min(axis=0) == 1,  # tracks that are given as true
        doubles[0],
        np.log(np.bincount(pairs.subjects)[pairs.subjects[starts]].clip(max=12)),
        *_predicate_traits(tuple(names))[:, predicates],
        doubles[1],
        pooled,
        *company,
    ]
    return Candidates(starts, ends, predicates, np.stack(evidence, axis=1, dtype=np.float32))


def cut_spans(
    pairs: PairFrames,
    names: Sequence[str],
    everything: np.ndarray,
    offered: np.ndarray,
    pooled: np.ndarray | bool,
    stretch: float,
) -> Candidates:
    """A watershed for each predicate on each run: its spans above each of several levels.

    `everything` holds probabilities, (pair rows, predicates). `offered` and `pooled` broadcast to
    it, and say which may be in a span, and which are the mean of two models.
    """
    probabilities = everything * offered
    run_starts, run_ends = run_bounds(pairs.runs)
    peaks = np.maximum.reduceat(probabilities, run_starts, axis=0)
    runs, predicates = np.nonzero(peaks >= _LEVELS[0])
    # The few series that can matter are laid end to end, and all cut at once.
    rows = ranges(run_starts[runs], run_ends[runs])
    series = np.repeat(np.arange(len(runs)), (run_ends - run_starts)[runs])
    values = probabilities[rows, predicates[series]]
    smooth = span_means(values, *time_windows(series, pairs.times_s[rows], _SMOOTHING_REACH_S))
    found = [active_spans(smooth >= level, series) for level in _LEVELS]
    starts, ends, _ = _distinct(*np.concatenate(found, axis=1))

    first, after = (bounds[series[starts]] for bounds in run_bounds(series))
    lengths = ends - starts
    sums, squares = prefix_sums(values), prefix_sums(values**2)
    inside = sums[ends] - sums[starts]
    # A span is wrong if the relation goes on for as long again on either side.
    flanks = sums[np.minimum(ends + lengths, after)] - sums[np.maximum(starts - lengths, first)]
    summaries = [
        inside / lengths,
        (squares[ends] - squares[starts]) / np.maximum(inside, 1e-9),
        np.minimum(smooth[starts], smooth[ends - 1]),
        (flanks - inside) / (2 * lengths),
        (sums[after] - sums[first]) / (after - first),
    ]
    share = span_means(
        np.broadcast_to(pooled, probabilities.shape)[rows, predicates[series]], starts, ends
    )
    spans, named = (rows[starts], rows[ends - 1] + 1), predicates[series[starts]]
    # Most candidates share their span with others.
    *distinct, which = _distinct(*spans)
    means = span_means(everything, *distinct)
    unrest = span_means(np.square(everything).sum(axis=1), *distinct) - np.square(means).sum(axis=1)
    company = _company(names, means, unrest, which, named)
    return _candidates(pairs, names, *spans, named, summaries, share, company, stretch)


def whole_proposals(
    pairs: PairFrames,
    names: Sequence[str],
    starts: np.ndarray,
    ends: np.ndarray,
    probabilities: np.ndarray,
    stretch: float,
) -> Candidates:
    """The paper's way: each proposal with its likeliest predicates. One row per proposal."""
    best = np.argsort(-probabilities, axis=1, kind="stable")[:, :_PREDICATES_PER_PROPOSAL]
    proposals, predicates = np.repeat(np.arange(len(starts)), best.shape[1]), best.reshape(-1)
    summaries = [probabilities[proposals, predicates]] * 5
    spans = starts[proposals], ends[proposals]
    company = _company(names, probabilities, np.zeros(len(starts)), proposals, predicates)
    return _candidates(
        pairs, names, *spans, predicates, summaries, np.zeros(len(proposals)), company, stretch
    )
