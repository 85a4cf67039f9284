"""The pieces of a job that need no Ray."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from support.outputs import write_output

from vidgraph.models import catalog
from vidgraph.pipeline import recipe
from vidgraph.pipeline.files import File, open_file, read_range
from vidgraph.pipeline.placement import Demand, Node, place_models
from vidgraph.pipeline.recipe import make_recipe
from vidgraph.pipeline.serving import (
    PERCEIVER,
    PREDICTOR,
    Loaded,
    ModelError,
    ModelFacts,
    ModelServer,
)
from vidgraph.pipeline.stored import StoredRows
from vidgraph.schemas.config import load_config
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.tables import TABLES
from vidgraph.schemas.tracks import Tubelets
from vidgraph.store import parts
from vidgraph.store.snapshot import Snapshot

CORPUS = Demand(True, True, "auto", detectors_per_gpu=1, videos=10_000, size=1 << 40)
NODES = (Node("head", 0, 0), Node("cpu", 32, 0), Node("gpu", 32, 2))


def nodes_of(posts, role):
    return [post.node_id for post in posts if post.role == role]


@pytest.mark.parametrize("per_gpu", [1, 2, 3, 8])
def test_each_gpu_gets_its_detectors_and_has_room_for_the_predictors(per_gpu):
    posts = place_models(NODES, replace(CORPUS, detectors_per_gpu=per_gpu))

    assert nodes_of(posts, PERCEIVER) == ["gpu"] * 2 * per_gpu
    assert set(nodes_of(posts, PREDICTOR)) == {"gpu"}
    share = posts[0].gpu_share
    predictors = sum(post.gpu_share for post in posts if post.role == PREDICTOR)
    assert share * per_gpu + predictors <= 1 < share * (per_gpu + 1)


def test_without_gpus_detectors_share_out_the_cores():
    posts = place_models(NODES, replace(CORPUS, device="cpu", predicts=False))

    assert [(p.node_id, p.threads, p.gpu_share) for p in posts] == [
        (node_id, 16, 0) for node_id in ("cpu", "cpu", "gpu", "gpu")
    ]
    assert place_models(NODES[:2], replace(CORPUS, device="cuda")) == []


def test_one_video_starts_one_of_each_model_with_all_the_cores():
    posts = place_models(NODES[:2], replace(CORPUS, videos=1))

    assert [(post.role, post.threads) for post in posts] == [(PERCEIVER, 32), (PREDICTOR, 1)]


def test_waiting_calls_share_a_batch_and_only_the_guilty_one_fails():
    batches, loaded = [], threading.Event()

    def invert(items):
        batches.append(len(items))
        return [1 / item for item in items]

    class Loader:
        def load(self, **_):
            loaded.wait()
            return Loaded(invert, ModelFacts("cpu", batch_size=8))

    server = ModelServer()
    options = {"has_gpu": False, "threads": 1}
    threading.Thread(target=server.serve, args=(Loader(),), kwargs=options, daemon=True).start()
    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(server.call, items, 2) for items in ([1, 2], [0, 1], [4, 5])]
        while server._calls.qsize() < 3:
            loaded.wait(0.01)
        loaded.set()
        first, guilty, last = (call.result()[0] for call in calls)

    assert (first, last, batches[0]) == ([1, 0.5], [0.25, 0.2], 6)
    assert isinstance(guilty, ModelError) and "ZeroDivisionError" in str(guilty)


def test_a_file_that_a_node_lacks_is_read_from_the_driver_in_ranges(tmp_path):
    path = tmp_path / "clip.bin"
    path.write_bytes(data := random.Random(0).randbytes(9 << 20))
    same, another = File.on_disk(str(path), path.stat()), File("", str(path), len(data), mtime_ns=1)
    offsets = []

    def from_driver(path, offset, length):
        offsets.append(offset)
        return read_range(path, offset, length)

    for file, first_offsets in ((same, []), (another, [len(data) - 10])):
        with open_file(file, from_driver) as stream:
            stream.seek(-10, os.SEEK_END)
            assert stream.read(100) == data[-10:]
            stream.seek(0)
            assert stream.read() == data
        assert offsets[:1] == first_offsets


def test_a_failed_read_is_not_taken_for_the_end_of_the_file():
    def unreachable(*_):
        raise ConnectionError("lost")

    elsewhere = File("/absent.mp4", "/absent.mp4", 100, 0)
    with (
        pytest.raises(ConnectionError),
        open_file(elsewhere, unreachable) as stream,
        suppress(ConnectionError),  # as a decoder does
    ):
        stream.read(10)


@pytest.mark.parametrize("seed", range(4))
def test_stored_rows_come_back_in_whole_frames(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(parts, "ROW_GROUP_BYTES", rng.choice([150, 700, 3000]))
    counts = [rng.randint(0, 6) for _ in range(60)]
    frames = np.repeat(np.arange(60), counts)
    pairs = np.array([(f, 0, other) for f, n in enumerate(counts) for other in range(1, n)])
    values = np.random.default_rng(seed).random
    whole = Tubelets(
        np.concatenate([np.arange(count) for count in counts]),
        *(frames, frames / 5, values((len(frames), 4), np.float32)),
        *(values(len(frames), np.float32), np.zeros(len(frames), bool)),
        {"visual": values((len(frames), 16), np.float32)},
        pairs,
        {"union": values((len(pairs), 5), np.float32)},
    )

    def tables(video_id):
        row = {field.name: [None] for field in TABLES["videos"].fields}
        return whole.to_tables(video_id) | {"videos": TABLES["videos"].build(video_id, row)}

    snapshot = Snapshot.open(write_output(tmp_path, map(tables, "abc")))
    files = {name: File("", snapshot.files(name)[0], 0, 0) for name in whole.to_tables("b")}
    stored = StoredRows(None)

    chunks = list(stored.chunks("b", files, {"visual": 16, "union": 5}))
    without_pairs = next(stored.chunks("b", {"boxes": files["boxes"]}, {"union": 5}))
    stored.close()

    assert len(chunks) > 1
    assert without_pairs.pair_features["union"].shape == (0, 5)
    assert all(a.frames[-1] < b.frames[0] for a, b in pairwise(chunks))
    assert all(np.isin(chunk.pairs[:, 0], chunk.frames).all() for chunk in chunks)
    assert Tubelets.concatenate(chunks).to_tables("b") == whole.to_tables("b")


@pytest.mark.parametrize(
    "change, redone",
    [
        ({"device": "cpu", "job": {"attempts": 1}}, set()),
        ({"features": "motion"}, set()),
        ({"min_score": 0.9}, {"proposals", "relations", "frame_relations"}),
        ({"models": "tempura"}, {"proposals", "relations", "frame_relations"}),
        ({"detect": {"union_grid": 3}}, set()),
        ({"fps": 2}, None),
        ({"weights": "someone/another-detr"}, None),
        ({"link": {"max_gap_s": 3}}, None),
        ({"features": "motion,visual,union"}, None),
    ],
)
def test_a_setting_redoes_only_the_tables_that_it_affects(change, redone):
    stored = make_recipe(load_config(), has_pixels=True).stages
    changed = make_recipe(load_config(**change), has_pixels=True)
    every = changed.reusable_tables(changed.stages)

    assert every - changed.reusable_tables(stored) == (every if redone is None else redone)


def test_a_checkpoint_brings_its_features_or_is_refused_by_name(monkeypatch):
    bundled = catalog.find_checkpoint("tempura")
    needs = {
        "features": {"union": 2048},
        "feature_sources": {"detector": "detr", "union_grid": "7"},
    }
    checkpoint = replace(bundled, info=bundled.info.model_copy(update=needs))
    monkeypatch.setattr(recipe, "find_checkpoints", lambda _: (checkpoint,))

    assert make_recipe(load_config(), has_pixels=True).features == ("motion", "union", "visual")
    with pytest.raises(UsageError, match="reads the feature union, which this run lacks"):
        make_recipe(load_config(features="visual"), has_pixels=True)
    assert make_recipe(load_config(), has_pixels=True).config.detect.union_grid == 7
    with pytest.raises(UsageError, match="union_grid=7, but this run has union_grid=2"):
        make_recipe(load_config(detect={"union_grid": 2}), has_pixels=True)
    with pytest.raises(UsageError, match="reads the feature union"):
        make_recipe(load_config(tracks="tracks"), has_pixels=False)


def test_the_saved_config_has_no_credentials():
    config = load_config(tracks="s3://key:sesame@bucket/tracks?region=x", address="head:6379")

    saved = make_recipe(config, has_pixels=False).edition().config

    assert saved["tracks"] == "s3://bucket/tracks" and "address" not in saved
