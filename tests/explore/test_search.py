import json
import subprocess
import sys

import numpy as np
import pytest
from support.corpora import PARK, STREET, video_tables
from support.outputs import write_output

import vidgraph
from vidgraph.explore.search import similarity
from vidgraph.models.catalog import find_checkpoint
from vidgraph.schemas.errors import UsageError

RIDING, NEARLY_RIDING, CHASING, SITTING = np.array(
    [[0.7, 0.3, 0, 0], [0.6, 0.3, 0.1, 0], [0, 0.2, 0.8, 0], [0, 0, 0, 1]]
)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    street = [(0, 1, 0, 2, RIDING), (0, 1, 0, 4, NEARLY_RIDING), (2, 0, 1, 4, CHASING)]
    park = [(7, 2, 0, 4, SITTING), (0, 1, 1, 3, NEARLY_RIDING), (1, 7, 2, 3, CHASING)]
    relations = [(0, "left", 1, 0, 4, 0.9), (0, "ride", 1, 0, 2, 0.7)]
    videos = [
        video_tables("street", "/me@home/street 10:30.mp4", STREET, relations, street),
        video_tables("park", "/park.mp4", PARK, [], park),
        video_tables("empty", "/empty.mp4"),
    ]
    return write_output(tmp_path_factory.mktemp("search"), videos, videos_per_part=1)


def found(hits):
    return [(hit["video_id"], hit["proposal_id"]) for hit in hits.to_pylist()]


def test_similar_proposals_come_first_and_each_event_once(out):
    hits = vidgraph.open(out).search("/me@home/street 10:30.mp4@0:01.5:0,1", limit=4)
    assert found(hits) == [("street", 0), ("park", 1), ("park", 2), ("street", 2)]
    best, second = hits.to_pylist()[:2]
    assert [best[key] for key in ("subject", "predicate", "object")] == [
        "person",
        "ride",
        "bicycle",
    ]
    assert best["score"] == pytest.approx(1)
    assert second["predicate"] is None


def test_several_examples_and_a_choice_of_videos(out):
    corpus = vidgraph.open(out)
    hits = corpus.search("street@1:0,1", "street@3: #2, #0", other_videos=True)
    assert [video_id for video_id, _ in found(hits)] == ["park"] * 3
    assert found(hits)[-1] == ("park", 0)
    assert found(corpus.search("park@2.5:1,7", video="street", limit=1)) == [("street", 2)]


def test_more_like_a_relation(out, cli):
    corpus = vidgraph.open(out)
    (row,) = corpus.query("* ride *").to_pylist()
    assert found(corpus.search(row, other_videos=True, limit=1)) == [("park", 1)]
    rows = json.loads(cli("search", out, "--like", "person ride *", "--json", "--limit", 2)[1])
    assert [row["file"] for row in rows] == ["street 10:30.mp4", "park.mp4"]


def test_ranking_over_many_files_equals_sorting_everything(tmp_path):
    weights = np.random.default_rng(0).dirichlet(np.full(16, 0.3), (6, 50)).astype(np.float32)
    videos = [
        video_tables(
            f"v{v}", f"/{v}.mp4", PARK, [], [(0, 1, t, t + 1, w) for t, w in enumerate(rows)]
        )
        for v, rows in enumerate(weights)
    ]
    corpus = vidgraph.open(write_output(tmp_path, videos, videos_per_part=2))
    order = np.argsort(-similarity(weights.reshape(-1, 16), weights[[1, 4], [3, 9]]))[:25]
    hits = corpus.search("v1@3:0,1", "v4@9.9:0,1", limit=25)
    assert found(hits) == [(f"v{row // 50}", row % 50) for row in order]


def test_boxes_of_ones_own_and_a_pair_without_a_proposal_go_through_the_model(tmp_path):
    from vidgraph.stages.primitives import example_primitives

    def encode(subject, object_):
        return example_primitives(
            find_checkpoint("social-fabric"),
            subject=subject.label,
            subject_box=subject.box_at(0).tolist(),
            object=object_.label,
            object_box=object_.box_at(0).tolist(),
            width=320,
            height=240,
        )

    proposals = [(0, 3, 3, 4, encode(STREET[0], STREET[3])), (0, 1, 3, 4, encode(*STREET[:2]))]
    tables = video_tables("street", "/street.mp4", STREET, [], proposals)
    corpus = vidgraph.open(write_output(tmp_path, [tables], checkpoints=["social-fabric"]))
    for example, expected in [
        ("Person=20,40,80,150 bicycle=10, 110, 100, 170 320x240", 1),
        ("person=20,40,80,150 Traffic Light=290,110,310,160 320 X 240", 0),
        ("street@0:0,1", 1),
    ]:
        best = corpus.search(example).to_pylist()[0]
        assert (best["proposal_id"], best["score"]) == (expected, pytest.approx(1, abs=1e-4))


@pytest.mark.parametrize(
    "example, message",
    [
        ("street:0,1", "is not an example"),
        ("street@soon:0,1", "not a time"),
        ("streat@1:0,1", "No video is named"),
        ("street@0.5:0,2", "no track 2 at 0:00.5. In view then: person #0, bicycle #1, traffic"),
        ("street@1:1,1", "two tracks"),
        ("a=50,0,10,10 b=0,0,5,5 64x48", "not a box"),
    ],
)
def test_a_faulty_example_is_explained(out, example, message):
    with pytest.raises(UsageError, match=message):
        vidgraph.open(out).search(example)


def test_an_output_without_primitives_says_so(sample):
    with pytest.raises(UsageError, match="social-fabric"):
        sample.search("street@1:0,1")


def test_search_from_the_corpus_needs_no_torch(out):
    command = ["-X", "importtime", "-m", "vidgraph", "search", out, "--example", "park.mp4@2:0,1"]
    result = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    assert "person #0  -          dog #1" in result.stdout
    assert " torch\n" not in result.stderr
