"""Search by primitive example: ranks every proposal by its stored weights."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from vidgraph.explore.database import Database, one_of
from vidgraph.explore.examples import Example, PairExample, example_weights, read_example
from vidgraph.explore.query import FILE_NAME_SQL, kind_rank_sql
from vidgraph.explore.videos import Videos
from vidgraph.schemas.errors import UsageError
from vidgraph.store.filesystems import describe_os_error

MAX_EXAMPLES = 100
_KEYS = ("video_id", "proposal_id", "subject_id", "object_id")
_SPAN = ("start_s", "end_s", "start_frame", "end_frame")
# Decoding is several times faster when a batch of vectors stays in the processor's cache.
_BATCH_ROWS = 2048


def _standardised(weights: np.ndarray) -> np.ndarray:
    # Square roots keep one heavy primitive from deciding alone.
    roots = np.sqrt(weights)
    roots -= roots.mean(axis=1, keepdims=True)
    roots /= np.maximum(np.sqrt(np.einsum("nk,nk->n", roots, roots)), 1e-6)[:, None]
    return roots


def similarity(weights: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """(N,) from -1 to 1: the mean correlation of (N, K) weights with (E, K) examples."""
    return _standardised(weights) @ _standardised(examples).mean(axis=0)


def best_distinct(proposals: pa.Table, scores: np.ndarray, limit: int) -> list[int]:
    """The best rows, less those that overlap a better proposal of the same pair."""
    order = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
    kept: list[int] = []
    spans: dict[tuple, list[tuple[float, float]]] = defaultdict(list)
    columns = proposals.select(["video_id", "subject_id", "object_id", "start_s", "end_s"])
    step = 4 * limit
    for first in range(0, len(order), step):
        rows = order[first : first + step]
        values = zip(*columns.take(rows).to_pydict().values(), strict=True)
        for row, (*pair, start_s, end_s) in zip(rows.tolist(), values, strict=True):
            taken = spans[tuple(pair)]
            if not any(start_s < end and start < end_s for start, end in taken):
                taken.append((start_s, end_s))
                kept.append(row)
                if len(kept) == limit:
                    return kept
    return kept


def search(
    database: Database,
    videos: Videos,
    examples: Sequence[Example],
    *,
    limit: int,
    video_ids: list[str] | None,
    other_videos: bool,
) -> pa.Table:
    if not 0 < len(examples) <= MAX_EXAMPLES:
        raise UsageError(f"A search takes 1 to {MAX_EXAMPLES} examples, not {len(examples)}.")
    if limit < 1:
        raise UsageError(f"The limit must be 1 or more, not {limit}.")
    read = [read_example(example) for example in examples]
    snapshot = database.snapshot
    if "proposals" not in snapshot.tables or snapshot.schema("proposals")[-1].type.list_size < 2:
        raise UsageError(
            f"{snapshot.folder.shown} has no primitive weights to search. "
            "They come from a run with the social-fabric model."
        )
    wanted = np.stack([example_weights(database, videos, e) for e in read]).astype(np.float32)
    pairs = [example for example in read if other_videos and isinstance(example, PairExample)]
    left_out = pa.array([videos.one(pair.video).video_id for pair in pairs], pa.string())
    chosen = None if video_ids is None else pa.array(video_ids, pa.string())

    def best_in_file(path: str) -> pa.Table:
        # A video's rows lie in one file, so each file can drop overlapping proposals by itself.
        with pq.ParquetFile(path, filesystem=snapshot.filesystem) as file:
            proposals = file.read([*_KEYS, *_SPAN], use_threads=False)
            parts = [np.zeros(0, np.float32)]
            for batch in file.iter_batches(_BATCH_ROWS, columns=["primitives"], use_threads=False):
                weights = batch.column(0).flatten().to_numpy().reshape(len(batch), -1)
                parts.append(similarity(weights, wanted))
        scores = np.concatenate(parts)
        if len(left_out):
            scores[pc.is_in(proposals["video_id"], left_out).to_numpy()] = -np.inf
        if chosen is not None:
            scores[~pc.is_in(proposals["video_id"], chosen).to_numpy()] = -np.inf
        rows = np.array(best_distinct(proposals, scores, limit), np.int64)
        return proposals.take(rows).append_column("score", pa.array(np.minimum(scores[rows], 1)))

    try:
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            found = pa.concat_tables(pool.map(best_in_file, snapshot.files("proposals")))
    except OSError as error:
        raise UsageError(f"Cannot read the proposals: {describe_os_error(error)}.") from error
    order = [("score", "descending"), ("video_id", "ascending"), ("proposal_id", "ascending")]
    return _describe(database, found.sort_by(order).slice(0, min(limit, len(found))))


def _describe(database: Database, hits: pa.Table) -> pa.Table:
    """Add the names, and the best stored relation of each hit's pair and time, if it has one."""
    ids = hits["video_id"].unique().to_pylist()
    return database.fetch(
        f"""
        WITH named AS (
            SELECT hits.video_id, proposal_id,
                first(predicate ORDER BY {kind_rank_sql("kind")}, r.score DESC, predicate)
                    AS predicate
            FROM hits JOIN relations AS r USING (video_id, subject_id, object_id)
            WHERE {one_of("r.video_id", "ids", ids)}
                AND r.start_s < hits.end_s AND hits.start_s < r.end_s
            GROUP BY ALL
        )
        SELECT hits.video_id, {FILE_NAME_SQL} AS file, {", ".join(f"hits.{c}" for c in _SPAN)},
            subject_id, s.label AS subject, predicate, o.label AS object, object_id,
            hits.proposal_id, hits.score, uri
        FROM hits JOIN videos USING (video_id)
        LEFT JOIN named USING (video_id, proposal_id)
        LEFT JOIN tracks AS s ON s.video_id = hits.video_id AND s.track_id = subject_id
        LEFT JOIN tracks AS o ON o.video_id = hits.video_id AND o.track_id = object_id
        ORDER BY hits.score DESC, hits.video_id, hits.proposal_id
        """,
        ["videos", "tracks", "relations"],
        {"hits": hits, "ids": ids},
    )
