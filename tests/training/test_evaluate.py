import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from support.labelled import (
    command,
    evaluate,
    labelled,
    write_action_genome,
    write_document,
)

import vidgraph
from vidgraph.pipeline.session import local_ray
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.tables import from_vector_column
from vidgraph.training.datasets import open_dataset
from vidgraph.training.evaluate.prior import FrequencyPrior
from vidgraph.training.holdout import split_validation

OFFICIAL = ("mAP", "R@50", "R@100", "P@1", "P@5", "P@10")


def official(figures):
    return {key: figures[key] for key in OFFICIAL}


@pytest.fixture(scope="module")
def ray():
    with local_ray(num_cpus=2):
        yield


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """A person, and a dog that walks past. `noisy/` holds other tracks of the test videos."""
    root, rng = tmp_path_factory.mktemp("park"), np.random.default_rng(0)
    for number in range(24):
        person = np.array([70, 10, 95, 100])
        dog = {
            frame: np.array([5, 70, 35, 100]) + frame * np.array([2, 0, 2, 0])
            for frame in range(60)
        }
        relations = [(0, "taller", 1, 0, 60), (0, "larger", 1, 0, 60)]
        relations += [(1, "left", 0, 0, 30), (1, "right", 0, 32, 60), (1, "walk_past", 0, 10, 50)]
        split, name = "train" if number < 20 else "test", f"park{number}"
        tracks = {0: ("person", person), 1: ("dog", dog)}
        write_document(root / split, name, tracks, relations, frame_count=60, fps=15)
        if split == "test":
            seen = {f: box + rng.integers(-3, 4, 4) for f, box in dog.items() if f > 4}
            tracks = {7: ("person", person + 2), 3: ("dog", seen), 9: ("car", (120, 5, 150, 25))}
            write_document(root / "noisy", name, tracks, frame_count=60, fps=15)
    return root


@pytest.mark.parametrize("model, min_score", [("social-fabric", 0), ("tempura", 0.01)])
def test_figures_equal_those_of_a_run(dataset, ray, tmp_path, model, min_score):
    tracks, out = dataset / "noisy", tmp_path / "out"
    vidgraph.run(None, out, tracks=tracks, models=model, min_score=min_score, progress=False)
    figures = evaluate(dataset, "--model", model, "--tracks", tracks)
    assert evaluate(dataset, "--output", out, "--tracks", tracks) == figures
    assert (figures["frames"]["no"]["R@10"] if model == "tempura" else figures["mAP"]) > 20
    # Without the supplied tracks, the boxes between analysed frames are interpolated.
    alone = evaluate(dataset, "--output", out)
    assert alone["mAP"] == pytest.approx(figures["mAP"], abs=10)
    assert alone["prior"]["mAP"] == pytest.approx(figures["prior"]["mAP"], abs=10)
    with pytest.raises(UsageError, match="The run had other tracks for park20"):
        evaluate(dataset, "--output", out, "--tracks", dataset / "test")


def test_a_saved_file_scores_the_same_and_has_only_the_data_sets_predicates(dataset, tmp_path):
    saved, tracks = tmp_path / "new/predictions.json", ("--tracks", dataset / "noisy")
    figures = evaluate(dataset, "--save", saved, *tracks)
    again = evaluate(dataset, "--predictions", saved, *tracks)
    assert (official(again), again["prior"]) == (official(figures), figures["prior"])
    results = json.loads(saved.read_text())["results"]
    predicates = {record["triplet"][1] for records in results.values() for record in records}
    assert {"taller", "left"} <= predicates <= {"taller", "larger", "left", "right", "walk_past"}


def test_a_file_saved_among_the_labels_is_not_read_as_labels(dataset, tmp_path):
    flat = shutil.copytree(dataset / "test", tmp_path / "flat")
    figures = evaluate(flat, "--save", flat / "predictions.json")
    assert official(evaluate(flat, "--predictions", flat / "predictions.json")) == official(figures)


def test_save_replaces_only_a_prediction_file(dataset, tmp_path):
    labels = shutil.copy(dataset / "test/park20.json", tmp_path / "labels.json")
    with pytest.raises(UsageError, match="exists and is not a prediction file"):
        evaluate(dataset, "--save", labels)
    assert labels.read_bytes() == (dataset / "test/park20.json").read_bytes()
    for _ in range(2):
        evaluate(dataset, "--save", tmp_path / "saved.json")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["labels.json", "saved.json"]


def test_a_video_without_tracks_scores_nothing_and_is_reported(dataset, tmp_path):
    shutil.copy(dataset / "test/park20.json", tmp_path)
    both = ("--model", "social-fabric,tempura")
    whole, quarter = evaluate(dataset, *both), evaluate(dataset, *both, "--tracks", tmp_path)
    assert quarter["mAP"] == pytest.approx(whole["mAP"] / 4)
    assert quarter["frames"]["no"]["R@10"] == pytest.approx(whole["frames"]["no"]["R@10"] / 4)
    text = command("evaluate", dataset, "--tracks", tmp_path)
    assert "No results for 3 of them" in text
    assert "frequency prior" in text


def test_splits_and_the_prior_never_share_a_video(dataset):
    validation = evaluate(dataset, "--split", "Validation")
    assert validation["split"] == "validation"
    assert 0 < validation["videos"] < 10
    assert "prior" not in evaluate(dataset / "test")


def test_one_frame_videos_get_tempura_and_mean_ap(tmp_path):
    tracks = {0: ("person", (40, 10, 90, 110)), 1: ("cup", (80, 50, 92, 65))}
    far = tracks | {1: ("cup", (150, 0, 158, 10))}
    for split in ("train", "test"):
        write_document(tmp_path / split, "far", far, frame_count=1, fps=1)
        write_document(
            tmp_path / split, "held", tracks, [(0, "hold", 1, 0, 1)], frame_count=1, fps=1
        )
    figures = evaluate(tmp_path)
    assert figures["models"] == ["tempura"]
    assert (figures["frames"]["mean_AP"], figures["prior"]["frames"]["mean_AP"]) == (100, 50)


def test_the_prior_is_the_share_of_pairs_over_each_run_of_shared_frames():
    box = (0, 0, 9, 9)
    tracks = {0: ("dog", box), 1: ("cat", box), 2: ("cat", box)}
    relations = [
        (0, "chase", 1, 0, 10),
        (0, "chase", 1, 20, 30),
        (0, "bite", 1, 0, 5),
        (0, "bite", 2, 0, 5),
    ]
    prior = FrequencyPrior([labelled("train", tracks, relations)])
    video = labelled("v", {5: ("dog", box), 6: ("cat", dict.fromkeys([2, 3, 7], box))}).video
    spans = prior.spans(video)
    columns = (
        spans.subject_ids,
        spans.predicates,
        spans.start_frames,
        spans.end_frames,
        spans.scores,
    )
    assert sorted(zip(*(column.tolist() for column in columns), strict=True)) == [
        (5, "bite", 2, 4, 1.0),
        (5, "bite", 7, 8, 1.0),
        (5, "chase", 2, 4, 0.5),
        (5, "chase", 7, 8, 0.5),
    ]
    assert prior.frames(video, np.array([0, 3, 6])).start_frames.tolist() == [3, 3]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--model", "tempura", "--predictions", "x"], "Give one of"),
        (["--model", "tempora"], "Did you mean 'tempura'"),
        (["--model", "none"], "names no model"),
        (["--split", "val"], "Choose from: test, validation"),
        (["--task", "sgdet"], "is for Action Genome"),
        (["--tracks", "absent"], "is not a folder"),
        (["--predictions", "absent.json"], "Cannot read absent.json"),
        (["--output", "absent"], "does not exist"),
    ],
)
def test_wrong_calls_are_refused(dataset, arguments, message):
    with pytest.raises(UsageError, match=message):
        evaluate(dataset, *arguments)


def test_an_endless_video_is_refused(dataset, tmp_path):
    document = json.loads((dataset / "test/park20.json").read_text())
    (tmp_path / "park20.json").write_text(json.dumps(document | {"frame_count": 10**9}))
    for arguments in ([tmp_path], [dataset, "--tracks", tmp_path]):
        with pytest.raises(UsageError, match="1000000000 frames, and evaluation's limit is"):
            evaluate(*arguments)


def test_predcls_on_action_genome_after_training_on_it(tmp_path):
    """A cup is held when it is near, and the person looks at it then."""
    rng, frames = np.random.default_rng(0), {}
    for video in range(24):
        for frame in (1, 20, 45, 70):
            x, near = rng.integers(0, 20), rng.random() < 0.5
            left = x + (30 if near else 110)
            cup = (
                "cup/glass/bottle",
                (left, 40, left + 20, 65),
                "looking_at" if near else "unsure",
                ["in_front_of"],
                ["holding" if near else "not_contacting"],
            )
            frames[f"V{video}.mp4/{frame:06}.png"] = (
                "train" if video < 18 else "test",
                (x, 10, x + 40, 110),
                [cup],
            )
    root, checkpoint = write_action_genome(tmp_path / "ag", frames), tmp_path / "ag.safetensors"
    with pytest.raises(UsageError, match="TEMPURA checkpoint that was trained on it"):
        evaluate(root)
    (tmp_path / "recipe.yaml").write_text("min_steps: 0\nepochs: 20\nbatch_rows: 32\nnoise: 0")
    command("train", "tempura", root, "-o", checkpoint, "-c", tmp_path / "recipe.yaml")
    figures = evaluate(root, "--model", checkpoint)
    assert (figures["task"], figures["videos"]) == ("predcls", 6)
    assert figures["frames"]["with"]["R@10"] > 90 > figures["prior"]["frames"]["with"]["R@10"]
    assert figures["frames"]["no"]["mR@10"] == pytest.approx(100 * 5 / 26)
    with pytest.raises(UsageError, match="6 of 6 videos have no file"):
        evaluate(root, "--model", checkpoint, "--task", "SGDet")


@pytest.mark.parametrize("name", ["glove_300d.txt", "word2vec_300d.txt"])
def test_the_language_table_holds_the_files_own_row(dataset, data_folder, ray, tmp_path, name):
    path = data_folder / "word-vectors" / name
    (row,) = (line.split()[1:] for line in path.read_text().splitlines() if line.startswith("dog "))
    vidgraph.run(
        None, tmp_path, tracks=dataset / "test", models="none", word_vectors=path, progress=False
    )
    dogs = pq.read_table(tmp_path / "features/language", filters=[("track_id", "=", 1)])
    np.testing.assert_array_equal(from_vector_column(dogs["vector"]), np.float32([row] * 4))


def test_a_video_whose_id_is_not_its_file_s_stem_is_found(dataset, ray, tmp_path):
    own = shutil.copytree(dataset / "test", tmp_path / "own")
    for path in own.iterdir():
        path.write_text(json.dumps(json.loads(path.read_text()) | {"video_id": f"{path.stem}.mp4"}))
    vidgraph.run(None, tmp_path / "out", tracks=own, models="social-fabric", min_score=0)

    expected = official(evaluate(own))

    assert official(evaluate(own, "--tracks", own)) == expected
    assert official(evaluate(own, "--output", tmp_path / "out", "--tracks", own)) == expected


def test_figures_that_would_mislead_come_with_their_cause(tmp_path, caplog):
    tracks = {0: ("person", (0, 0, 90, 90)), 1: ("cup", (50, 50, 70, 70))}
    for name in "ab":
        write_document(
            tmp_path / "flat", name, tracks, [(0, "hold", 1, 0, 9), (0, "hold", 1, 9, 30)]
        )
    (tmp_path / "quick.yaml").write_text("{epochs: 1, min_steps: 0}")
    model = tmp_path / "model"
    command("train", "tempura", tmp_path / "flat", "-o", model, "-c", tmp_path / "quick.yaml")

    evaluate(tmp_path / "flat", "--model", model)

    assert "learned from a data set of that name" in caplog.text
    assert "2 labelled spans continue another" in caplog.text


def test_validation_leaves_out_a_video_that_was_learned_for_its_predicate(tmp_path):
    tracks = {0: ("person", (0, 0, 90, 90)), 1: ("cup", (50, 50, 70, 70))}
    data, model = tmp_path / "data", tmp_path / "model"
    for number in range(30):
        write_document(data, f"v{number}", tracks, [(0, "hold", 1, 0, 30)])
    rare, *others = split_validation(open_dataset(data).train)[1]
    write_document(data, rare.name, tracks, [(0, "lift", 1, 0, 30)])
    (tmp_path / "quick.yaml").write_text("{epochs: 1, min_steps: 0}")
    command("train", "tempura", data, "-o", model, "-c", tmp_path / "quick.yaml")

    assert evaluate(data, "--model", model, "--split", "validation")["videos"] == len(others)


def test_one_track_file_never_serves_two_videos(dataset, tmp_path):
    (tmp_path / "labels").mkdir()
    (tmp_path / "tracks").mkdir()
    document = json.loads((dataset / "test/park20.json").read_text())
    for stem, video_id in (("0", "1"), ("1", "2")):
        (tmp_path / f"labels/{stem}.json").write_text(json.dumps(document | {"video_id": video_id}))
    shutil.copy(tmp_path / "labels/0.json", tmp_path / "tracks/1.json")

    figures = evaluate(tmp_path / "labels", "--tracks", tmp_path / "tracks")

    assert figures["videos_without_results"] == 1
