import itertools
import random

import duckdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.corpora import FORMULA, MARKUP, PARK, QUOTES, Mover, video_tables
from support.outputs import write_output

import vidgraph
from vidgraph.explore.patterns import Vocabulary, parse_pattern
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.tables import TABLES


def predicates(hits):
    return hits["predicate"].to_pylist()


@pytest.mark.parametrize(
    "pattern, expected",
    [
        ("person ride *", ["ride"]),
        ("  Person \t RIDE *\r\n", ["ride"]),
        ("person sit on chair", ["sit_on"]),
        ("a person sit on the chair", ["sit_on"]),
        ("'person, ride, bicycle'", ["ride"]),
        ("person rides *", ["ride"]),
        ("People riding Bicycles", ["ride"]),
        ("a person sitting on the chair", ["sit_on"]),
        ("?dogs:dogs|cars chased ?people", ["chase"]),
        ("person walking dog", ["walk_left"]),
        ("traffic lights", ["left"]),
        ("person sit-on chair", ["sit_on"]),
        ("* * Traffic Light", ["left"]),
        ("traffic light", ["left"]),
        ("dog", ["walk_left", "walk_with", "chase"]),
        ("ride", ["ride"]),
        ("sit on", ["sit_on"]),
        ("person ride", ["ride"]),
        ("ride bicycle", ["ride"]),
        ("dog person", ["walk_with", "chase"]),
        ("dog *", ["walk_with", "chase"]),
        ("* dog", ["walk_left"]),
        ("* ride", ["ride"]),
        ("traffic light *", []),
        ("* walk *", ["walk_left", "walk_with"]),
        ("* left *", ["left"]),
        ("* *left *", ["walk_left", "left"]),
        ("dog|car * person", ["move_behind", "walk_with", "chase", "larger"]),
        ("?p:dog * ?q", ["walk_with", "chase"]),
        ("?p sit on ?q", ["sit_on"]),
        ("?p sit on", ["sit_on"]),
        ("?p * ?p", []),
        ("bicycle ride person", []),
        (f"{MARKUP.replace(' ', '_')[:9]}* * *", ["watch"]),
        (f"{FORMULA} * *", ["@hold"]),
    ],
)
def test_patterns_as_people_type_them(sample, pattern, expected):
    assert predicates(sample.query(pattern)) == expected


def test_quotes_in_a_label_stay_text(tmp_path):
    label = QUOTES.rstrip("-")
    tables = video_tables(
        "v", "/v.mp4", [Mover(0, label), Mover(1, "dog")], [(0, "pat", 1, 0, 1, 1)]
    )
    corpus = vidgraph.open(write_output(tmp_path, [tables]))
    assert corpus.query(f"{label} * *")["subject"].to_pylist() == [label]


def test_actions_come_before_better_scored_spatial_and_comparative_relations(sample):
    assert predicates(sample.query(video="street")) == ["ride", "move_behind", "left", "larger"]
    assert predicates(sample.query(limit=2)) == ["sit_on", "walk_left"]


def test_a_pattern_typed_without_quotes_is_one_pattern(sample):
    assert sample.query("person", "ride", "bicycle") == sample.query("person ride bicycle")


def test_joined_patterns_share_a_track_and_a_time(sample):
    (hit,) = sample.query("?p ride bicycle", "car move ?p").to_pylist()
    assert (hit["start_s"], hit["end_s"], hit["start_frame"], hit["end_frame"]) == (2, 3, 20, 30)
    assert (hit["subject_id"], hit["predicate_2"], hit["object_id_2"]) == (0, "move_behind", 0)
    assert hit["score"] == pytest.approx(0.6)
    assert not len(sample.query("?p walk dog", "?p sit on chair"))
    assert len(sample.query("?p walk dog", "?q sit on chair")) == 1
    # One ends as the other starts.
    assert not len(sample.query("person walk dog", "dog chase *"))


@pytest.mark.parametrize(
    "pattern, message",
    [
        ("persn ride *", "label 'persn'.*Did you mean 'person'"),
        ("person ridde *", "predicate 'ridde'.*Did you mean 'ride'"),
        ("person riding a bike", "label 'bike'.*Did you mean 'bicycle'"),
        ("* * bikes", "label 'bikes'.*Did you mean 'bicycle'"),
        ("man on bicycle", "label 'man'.*Did you mean 'person'"),
        ("person on chair", "predicate 'on'.*These names have it: sit_on"),
        ("person * tent", "label 'tent'.*SELECT DISTINCT label FROM tracks"),
        ("SELECT * FROM relations", "For SQL, use --sql"),
        ("person sit on chiar", "label 'chiar'.*Did you mean 'chair'"),
        ("trafic light", "Did you mean 'traffic_light'"),
        ("person * trafic light", "label 'trafic_light'.*Did you mean 'traffic_light'"),
        ("dog|cta chase *", "label 'cta'"),
        ("* * * *", "Unknown"),
        ("", "1 to 24 words"),
        ("dog " * 25, "1 to 24 words"),
        ("?x ?x *", "both a track and a predicate"),
    ],
)
def test_a_faulty_pattern_is_explained(sample, pattern, message):
    with pytest.raises(UsageError, match=message):
        sample.query(pattern)


def test_an_ambiguous_pattern_names_both_readings(tmp_path):
    movers = [Mover(0, "person"), Mover(1, "skateboard")]
    tables = video_tables("v", "/v.mp4", movers, [(0, "skateboard", 1, 0, 1, 1)])
    with pytest.raises(UsageError, match=r"'person skateboard \*' or 'person \* skateboard'"):
        vidgraph.open(write_output(tmp_path, [tables])).query("person skateboard")


def test_a_word_that_the_model_knows_is_no_mistake(tmp_path):
    tables = video_tables("v", "/v.mp4", PARK)
    corpus = vidgraph.open(write_output(tmp_path, [tables], checkpoints=["social-fabric"]))
    assert not len(corpus.query("zebra chase *"))
    with pytest.raises(UsageError, match="Did you mean 'zebra'"):
        corpus.query("zebar chase *")


@pytest.mark.parametrize(
    "filters, expected",
    [
        ({"min_score": 0.7, "kind": "Action"}, ["sit_on", "walk_left", "ride"]),
        ({"kind": "spatial,comparative"}, ["left", "larger"]),
        ({"model": "TEMPURA"}, ["move_behind"]),
        ({"video": "b/clip.mp4", "min_duration_s": 1, "max_duration_s": 1}, ["walk_with", "chase"]),
        ({"video": "park", "start_s": 2, "end_s": 2}, ["sit_on", "chase"]),
        ({"video": "park", "end_s": 0.4}, ["walk_left"]),
    ],
)
def test_filters(sample, filters, expected):
    assert predicates(sample.query(**filters)) == expected


@pytest.mark.parametrize(
    "filters, message",
    [
        ({"min_score": 70}, "between 0 and 1"),
        ({"kind": "actions"}, "Did you mean 'action'"),
        ({"start_s": 3, "end_s": 1}, "in order"),
        ({"video": "borken.mp4"}, "Did you mean 'broken.mp4'"),
    ],
)
def test_faulty_filters(sample, filters, message):
    with pytest.raises(UsageError, match=message):
        sample.query(**filters)


@pytest.mark.parametrize(
    "name, expected",
    [
        ("/footage/a/clip.mp4", ["street"]),
        ("clip.mp4", ["park", "street"]),
        ("./b/CLIP.mp4", ["park"]),
        ("cafe\u0301", ["empty"]),
        ("a/", ["street"]),
        ("*.mov", ["empty"]),
    ],
)
def test_videos_by_any_name(sample, name, expected):
    assert sample.videos.select(name) == expected


LABELS = ("person", "dog", "car")
MEANINGS = {
    "ride": "{} = 'ride'",
    "walk": "{} IN ('walk', 'walk_left')",
    "walk left": "{} = 'walk_left'",
    "left": "{} = 'left'",
    "larger": "{} = 'larger'",
    "*": "{} IS NOT NULL",
}


def random_video(rng, video_id):
    movers = [Mover(track_id, rng.choice(LABELS)) for track_id in range(4)]
    relations = []
    for _ in range(25):
        subject_id, object_id = rng.sample(range(4), 2)
        start_s, end_s = sorted(rng.sample(range(9), 2))
        predicate = rng.choice(("ride", "walk", "walk_left", "walker", "left", "larger"))
        score = rng.randint(1, 10) / 10
        relations.append((subject_id, predicate, object_id, start_s / 2, end_s / 2, score))
    return video_tables(video_id, f"/{video_id}.mp4", movers, relations)


def test_pattern_queries_equal_plain_sql(tmp_path):
    rng = random.Random(0)
    out = write_output(tmp_path, [random_video(rng, f"v{i}") for i in range(5)], videos_per_part=2)
    corpus, plain = vidgraph.open(out), duckdb.connect()
    plain.execute(f"CREATE TABLE r AS FROM '{out}/relations/*.parquet'")
    answered = 0
    for _ in range(80):
        names = "abc"[: rng.randint(1, 3)]
        start = f"greatest({', '.join(f'{n}.start_s' for n in names)})"
        end = f"least({', '.join(f'{n}.end_s' for n in names)})"
        where, patterns, uses = [f"{start} < {end}"], [], []
        for n in names:
            subject, object_ = (rng.choice((*LABELS, "*", "?p", "?p", "?q")) for _ in range(2))
            verb = rng.choice(list(MEANINGS))
            patterns.append(rng.choice((str.upper, str.title, str))(f"{subject} {verb}  {object_}"))
            where += [f"{n}.video_id = a.video_id", MEANINGS[verb].format(f"{n}.predicate")]
            for column, word in ((f"{n}.subject", subject), (f"{n}.object", object_)):
                if word in LABELS:
                    where.append(f"{column} = '{word}'")
                elif word != "*":
                    uses.append((word, f"{column}_id"))
        for (first, left), (second, right) in itertools.combinations(uses, 2):
            where.append(f"{left} {'=' if first == second else '!='} {right}")
        options = {
            "min_score": (0.7, [f"{n}.score >= 0.7" for n in names]),
            "kind": ("action", [f"{n}.kind = 'action'" for n in names]),
            "video": ("v2.mp4", ["a.video_id = 'v2'"]),
            "start_s": (1.5, [f"{end} > 1.5"]),
            "end_s": (2.5, [f"{start} < 2.5"]),
            "min_duration_s": (1, [f"{end} - {start} >= 1"]),
            "max_duration_s": (2, [f"{end} - {start} <= 2"]),
        }
        chosen = rng.sample(sorted(options), rng.randint(0, 2))
        where += [condition for key in chosen for condition in options[key][1]]
        keys = ("subject_id", "predicate", "object_id")
        expected = plain.sql(
            f"SELECT a.video_id, {start}, {end}, least({', '.join(f'{n}.score' for n in names)}), "
            f"{', '.join(f'{n}.{key}' for n in names for key in keys)} "
            f"FROM {', '.join(f'r {n}' for n in names)} WHERE {' AND '.join(where)}"
        ).fetchall()

        filters = {key: options[key][0] for key in chosen}
        hits = corpus.query(*patterns, **filters)
        columns = [key + suffix for suffix in ("", "_2", "_3")[: len(names)] for key in keys]
        found = hits.select(["video_id", "start_s", "end_s", "score", *columns]).to_pydict()
        assert sorted(zip(*found.values(), strict=True)) == sorted(expected), (patterns, filters)
        assert corpus.query(*patterns, **filters, limit=3) == hits.slice(0, 3)
        answered += bool(expected)
    assert answered > 30


def test_sql_has_a_view_for_every_table(tmp_path):
    tables = video_tables("v", "/v.mp4", PARK)
    vectors = {"track_id": [0], "frame": [0], "vector": np.ones((1, 2))}
    tables["features/visual"] = TABLES["features/visual"].build("v", vectors)
    corpus = vidgraph.open(write_output(tmp_path, [tables]))
    for name in corpus.tables:
        counts = corpus.sql(
            f'SELECT count(*) FROM "{name}" UNION ALL SELECT count(*) FROM {name.replace("/", "_")}'
        )
        assert counts[0].to_pylist() == [len(tables.get(name, ()))] * 2
    assert corpus.table("features/visual", video="v") == tables["features/visual"]
    with pytest.raises(UsageError, match='Did you mean "relations"'):
        corpus.sql("FROM relation")


def test_only_committed_files_are_read_and_an_open_corpus_stays_as_it_was(tmp_path):
    rng = random.Random(1)
    out = write_output(tmp_path, [random_video(rng, "first")])
    before = vidgraph.open(out)
    write_output(tmp_path, [random_video(rng, "second")])
    (out / "relations" / "part-000099-0123abcd.parquet").write_bytes(b"half written")
    assert (len(before.query()), len(vidgraph.open(out).query())) == (25, 50)


def test_graph_at_a_moment_and_over_a_span(sample):
    moment = sample.graph("a/clip.mp4", 1.5)
    assert dict(moment.nodes(data="label")) == {0: "person", 1: "bicycle", 2: "car"}
    assert list(moment.edges(data="predicate")) == [(0, 1, "ride"), (2, 0, "larger")]
    assert moment.nodes[0]["x1"] == pytest.approx(65)
    span = sample.graph("street", start_s=3, end_s=4)
    assert sorted(name for *_, name in span.edges(data="predicate")) == ["larger", "move_behind"]
    assert sample.graph("street").number_of_edges() == 4
    with pytest.raises(UsageError, match=r"names 2 videos: a/clip\.mp4, b/clip\.mp4"):
        sample.graph("clip.mp4")
    with pytest.raises(UsageError, match="failed, so it has no graph"):
        sample.graph("broken.mp4")


@settings(max_examples=500, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.sampled_from([*"*?|:_-[ ", " ", "?p", "dog", "sit", "on", "light", "é"]), max_size=9
    )
)
def test_any_text_is_a_pattern_or_gets_a_message(pieces):
    vocabulary = Vocabulary(frozenset({"dog", "traffic_light"}), frozenset({"sit_on", "left"}))
    try:
        pattern = parse_pattern("".join(pieces), vocabulary)
    except UsageError as error:
        assert "pattern" in str(error)
    else:
        assert all(t.names is None or t.names <= vocabulary.words(t.role) for t in pattern)


def test_an_empty_list_of_videos_stands_for_none_of_them(sample):
    assert len(sample.query()) and not len(sample.query(video=[]))
    assert not len(sample.table("tracks", video=[]))
