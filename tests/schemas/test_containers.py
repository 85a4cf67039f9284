from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.scenes import crowd

from vidgraph.schemas.runs import active_spans, ranges, span_means, time_windows
from vidgraph.schemas.tables import render_reference
from vidgraph.schemas.tracks import Tubelets, tracks_from_table, tracks_to_table
from vidgraph.schemas.vocabulary import normalise_name, predicate_kind


def test_the_table_reference_is_the_generated_one():
    assert (Path(__file__).parents[2] / "docs/tables.md").read_text().endswith(render_reference())


def test_tubelets_and_tracks_survive_their_tables():
    scene = crowd(2, 1.0)
    rng = np.random.default_rng(0)
    frames = np.unique(scene.tubelets.frames)
    tubelets = replace(
        scene.tubelets,
        features={"visual": rng.random((len(scene.tubelets), 4), np.float32)},
        pairs=np.array([(frame, 0, 1) for frame in frames]),
        pair_features={"union": rng.random((len(frames), 3), np.float32)},
    )
    tables = tubelets.to_tables("v")
    assert Tubelets.from_tables(tables).to_tables("v") == tables
    assert (
        tables["features/union"]["vector"][1].as_py() == tubelets.pair_features["union"][1].tolist()
    )
    assert tracks_from_table(tracks_to_table("v", scene.tracks)) == scene.tracks


@pytest.mark.parametrize("seed", range(10))
def test_run_arithmetic_equals_plain_loops(seed):
    rng = np.random.default_rng(seed)
    runs = np.sort(rng.integers(0, 5, 40))
    times, values, active = np.arange(40) * 0.2, rng.random(40), rng.random(40) < 0.6
    starts, ends = active_spans(active, runs)
    assert ranges(starts, ends).tolist() == np.flatnonzero(active).tolist()
    assert (runs[starts] == runs[ends - 1]).all()
    assert ((starts[1:] > ends[:-1]) | (runs[starts[1:]] != runs[starts[:-1]])).all()
    near = (runs[:, None] == runs) & (np.abs(times[:, None] - times) < 0.41)
    means = span_means(values, *time_windows(runs, times, 0.4))
    assert means == pytest.approx(near @ values / near.sum(1))


@pytest.mark.parametrize(
    "typed, name, kind",
    [
        ("Walk Left", "walk_left", "action"),
        (" next-to ", "next_to", "spatial"),
        ("LARGER", "larger", "comparative"),
        ("sit  on", "sit_on", "action"),
    ],
)
def test_spelling_and_kind(typed, name, kind):
    assert (normalise_name(typed), predicate_kind(name)) == (name, kind)
