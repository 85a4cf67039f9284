import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support.labelled import command, write_document
from support.scenes import make_scene

from vidgraph.models.catalog import find_checkpoint, parse_checkpoint
from vidgraph.models.checkpoints import load_model, save_model
from vidgraph.models.layers import only_members
from vidgraph.schemas.annotations import LabelledRelation, LabelledVideo
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.settings.relate import RelateSettings
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.stages.pairs import describe_pairs
from vidgraph.stages.predict import Predictor, read_pairs
from vidgraph.stages.track_files.vidvrd import write_labelled
from vidgraph.store.snapshot import Snapshot
from vidgraph.training import validation
from vidgraph.training.datasets import Dataset, open_dataset
from vidgraph.training.holdout import Holdout, split_validation
from vidgraph.training.partner import Partner
from vidgraph.training.recipe import load_recipe
from vidgraph.training.train import train

MODELS = ("social-fabric", "tempura")
SMALL = {
    "social-fabric": {"hidden": [64], "width": 32, "groups": 8},
    "tempura": {"hidden": 64, "width": 32, "feed_forward": 32},
}


def warehouse(approaches, rng, fps=30):
    """A forklift that drives at a pallet, or backs away from it, from either side."""
    x, y, side = rng.uniform(500, 700), rng.uniform(200, 400), rng.choice([-1, 1])
    start = x + side * 250
    speed = side * rng.uniform(60, 140) * (-1 if approaches else 1)
    objects = [
        ("forklift", (start, y, start + 120, y + 120), (speed, 0)),
        ("pallet", (x, y, x + 90, y + 60)),
    ]
    return make_scene(objects, seconds=1.0, fps=fps)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("warehouse"), np.random.default_rng(0)
    for number in range(40):
        scene = warehouse(number % 2, rng)
        relation = LabelledRelation(0, "approach" if number % 2 else "leave", 1, 0, 30)
        tracked = TrackedVideo(scene.info, scene.tracks, scene.tubelets)
        (root / f"{number}.json").write_bytes(
            write_labelled(LabelledVideo(str(number), tracked, (relation,)))
        )
    return root


def quick(model, **changes):
    settings = {"epochs": 2, "min_steps": 0, "batch_rows": 100, "architecture": SMALL[model]}
    settings |= {"proposer_epochs": 2} if model == "social-fabric" else {}
    return load_recipe(model, "default", settings, changes)


def accuracy(checkpoint):
    predict = Predictor([checkpoint], min_score=0.3, settings=RelateSettings(), device="cpu")
    rng, right = np.random.default_rng(1), []
    for number in range(20):
        found = predict(warehouse(number % 2, rng, fps=5)).relations
        right.append(found["predicate"][:1].tolist() == ["approach" if number % 2 else "leave"])
    return np.mean(right)


@pytest.mark.parametrize("model", MODELS)
def test_a_model_learns_the_user_s_own_predicates(folder, tmp_path, model):
    train([open_dataset(folder)], tmp_path / "own", quick(model, epochs=25))
    checkpoint = find_checkpoint(str(tmp_path / "own"))
    assert checkpoint.info.predicates == ("approach", "leave")
    assert accuracy(checkpoint) >= 0.9
    assert [path.name for path in tmp_path.iterdir()] == ["own"]


@pytest.mark.parametrize("model", MODELS)
def test_an_interrupted_training_resumes_to_the_same_weights(folder, tmp_path, model):
    data, recipe, reports = [open_dataset(folder)], quick(model, epochs=3, refit=True), []
    unbroken = train(data, tmp_path / "unbroken", recipe, report=reports.append)

    def interrupt(progress):
        raise KeyboardInterrupt

    for _ in range(len(reports) - 1):
        with pytest.raises(KeyboardInterrupt):
            train(data, tmp_path / "broken", recipe, report=interrupt)
    rest = []
    assert train(data, tmp_path / "broken", recipe, report=rest.append).data == unbroken.data
    assert rest == reports[-1:]
    assert (
        train(data, tmp_path / "other", quick(model, epochs=3, refit=True, seed=1)).data
        != unbroken.data
    )


@pytest.mark.parametrize("model", MODELS)
def test_the_command_starts_from_a_bundled_checkpoint(folder, tmp_path, model):
    (tmp_path / "recipe.yaml").write_text("min_steps: 0\nbatch_rows: 100\n")
    options = ["-o", tmp_path / "tuned", "--init", model, "--epochs", 12, "--json"]
    printed = command("train", model, folder, *options, "-c", tmp_path / "recipe.yaml")
    assert f"{folder.name}, noisy tracks" in json.loads(printed)
    checkpoint = find_checkpoint(str(tmp_path / "tuned"))
    assert {"forklift", "truck"} <= set(checkpoint.info.words)
    assert accuracy(checkpoint) >= 0.9


@pytest.mark.parametrize("encoding", ["average", "transformer", "netvlad", "netrvlad"])
def test_every_encoding_trains_and_predicts(folder, tmp_path, encoding):
    recipe = quick("social-fabric", epochs=25, architecture={"encoding": encoding})
    assert accuracy(train([open_dataset(folder)], tmp_path / "model", recipe)) >= 0.9


@pytest.mark.parametrize("model", MODELS)
def test_a_bagged_ensemble_learns_and_no_judge_learns_from_its_videos(folder, tmp_path, model):
    recipe = quick(model, epochs=30, held_out_by=2, validation_share=1, architecture={"members": 3})
    data = open_dataset(folder)
    checkpoint = train([data], tmp_path / "own", recipe)
    assert accuracy(checkpoint) >= 0.9

    # Each video's relation is named after the one member that may learn from it.
    judges = Holdout(checkpoint.info).assign(data.train)
    renamed = [
        replace(video, relations=(replace(video.relations[0], predicate=f"member{learner}"),))
        for video in data.train
        for learner in [min({0, 1, 2} - set(judges[video.name].members))]
    ]
    longer = recipe.model_copy(update={"epochs": 120})  # a member has only a third of the videos
    trained = load_model(train([Dataset("named", lambda: renamed, None)], tmp_path / "m", longer))
    pairs = describe_pairs(warehouse(True, np.random.default_rng(2), 5), 8, trained.features)
    for number in range(3):
        with only_members(trained, [number]):
            scores = read_pairs(trained, pairs, np.arange(len(pairs)), 0).probabilities[0]
        assert np.delete(scores, number).max() < 0.1 < 0.5 < scores[number]
    assert len(trained.members) == 3


def test_a_whole_ensemble_s_scores_are_bolder_than_its_noisy_judges_would_make_them(
    folder, tmp_path, monkeypatch
):
    errors = []

    def validate_noisy_members(model, videos, partner):
        """Two members are far off, which matters little in the mean of all."""
        for member, lean in zip(model.members, (-9, 0, 0, 0, 0, 9), strict=True):
            member.encoding.bias.rows.data += torch.tensor([lean, -lean])
        for reach in (0, Holdout(model.info).reach):
            monkeypatch.setattr(Holdout, "reach", reach)
            validation.validate(model, videos, partner)
            predict = Predictor(
                [save_model(model)], min_score=0, settings=RelateSettings(), device="cpu"
            )
            found = predict(warehouse(True, np.random.default_rng(4), fps=5)).relations
            right = (found["predicate"] == "approach") & (found["subject_id"] == 0)
            errors.append(np.square(found["score"] - right).sum())
        return {}

    monkeypatch.setattr("vidgraph.training.train.validate", validate_noisy_members)
    bagged = {"held_out_by": 2, "validation_share": 1, "architecture": {"members": 6}}
    train([open_dataset(folder)], tmp_path / "model", quick("social-fabric", epochs=25, **bagged))

    assert errors[1] < 0.9 * errors[0]


@pytest.mark.parametrize("general", [0, 1])
def test_specialists_answer_for_their_own_data_set_s_predicates(folder, tmp_path, general):
    own = open_dataset(folder)
    renamed = [
        replace(video, relations=(replace(video.relations[0], predicate="carry"),))
        for video in own.train
    ]
    both = [own, Dataset("other", lambda: renamed, None)]
    recipe = quick("tempura", epochs=25, specialists=[1 - general, 1], architecture={"members": 2})
    checkpoint = train(both, tmp_path / "model", recipe)
    first = ("approach", "carry", "leave") if general else ("approach", "leave")
    assert checkpoint.info.member_predicates == (first, ("carry",))

    predict = Predictor([checkpoint], min_score=0.5, settings=RelateSettings(), device="cpu")
    for approaches, name in enumerate(("leave", "approach")):
        found = predict(warehouse(approaches, np.random.default_rng(3), fps=5)).frame_relations
        assert set(found["predicate"]) == {name, "carry"}
    with pytest.raises(UsageError, match="`specialists` needs 2 data sets"):
        train([*both, own], tmp_path / "model", recipe)


def test_repeats_weigh_one_data_set_against_another(folder, tmp_path):
    """The two disagree on every video."""
    own, other = open_dataset(folder), {"approach": "leave", "leave": "approach"}
    contrary = [
        replace(video, relations=tuple(replace(r, predicate=other[r.predicate]) for r in rows))
        for video in own.train
        for rows in [video.relations]
    ]
    both = [own, Dataset("contrary", lambda: contrary, None)]
    for repeats, favoured in (([6, 1], 0), ([1, 6], 1)):
        recipe = quick("social-fabric", epochs=8, repeats=repeats)
        trained = load_model(train(both, tmp_path / "m", recipe))
        pairs = describe_pairs(warehouse(True, np.random.default_rng(2), 5), 8, trained.features)
        raw = read_pairs(trained, pairs, np.arange(len(pairs)), 0).probabilities[0]
        assert raw[favoured] > 1.5 * raw[1 - favoured]
    with pytest.raises(UsageError, match="`repeats` needs 2 data sets"):
        train([*both, own], tmp_path / "m", recipe)


def test_beside_tempura_the_mean_of_both_is_calibrated_on_videos_that_neither_saw(folder, tmp_path):
    data = [open_dataset(folder)]
    # Barely trained, it pulls every probability that it is averaged with towards the middle.
    slow = {"epochs": 1, "learning_rate": 1e-9, "validation_share": 0.5}
    tempura = train(data, tmp_path / "tempura", quick("tempura", **slow))
    recipe = quick("social-fabric", epochs=25, validation_share=0.5)
    errors = []
    for beside in (None, tempura):
        fabric = train(data, tmp_path / "fabric", recipe, beside=beside)
        predict = Predictor([fabric, tempura], min_score=0, settings=RelateSettings(), device="cpu")
        found = predict(warehouse(True, np.random.default_rng(4), fps=5)).relations
        right = (found["predicate"] == "approach") & (found["subject_id"] == 0)
        errors.append(np.square(found["score"] - right).sum())
    assert errors[1] < errors[0]
    assert f"{folder.name}, true tracks, beside tempura" in fabric.info.training["validation"]

    seen_all = train(data, tmp_path / "tempura", quick("tempura", refit=True, **slow))
    with pytest.raises(UsageError, match="needs held-out videos"):
        train(data, tmp_path / "fabric", recipe, beside=seen_all)
    with pytest.raises(UsageError, match="takes a tempura checkpoint"):
        train(data, tmp_path / "fabric", recipe, beside=fabric)


def test_beside_says_when_no_video_is_left_to_calibrate_on(folder, tmp_path, caplog):
    data = [Dataset("one", lambda: open_dataset(folder).train[:1], None)]
    tempura = train(data, tmp_path / "tempura", quick("tempura"))
    train(data, tmp_path / "fabric", quick("social-fabric"), beside=tempura)
    assert "--beside has no effect" in caplog.text


@pytest.mark.parametrize(
    "wrong, cause",
    [
        ({"held_out_by": 2, "architecture": {"members": 2}}, "less than `members`"),
        ({"validation_share": 1}, "only with `held_out_by`"),
        (
            {"held_out_by": 2, "specialists": [2, 1], "architecture": {"members": 3}},
            "single member of its kind",
        ),
        ({"specialists": [1, 0]}, "has no member"),
    ],
)
def test_every_video_needs_a_member_to_learn_it_and_one_to_judge_it(folder, tmp_path, wrong, cause):
    with pytest.raises(UsageError, match=cause):
        train([open_dataset(folder)] * 2, tmp_path / "model", quick("tempura", **wrong))


def test_training_never_overwrites_a_file_that_is_no_checkpoint(folder, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match=r"notes\.txt exists, and is not a checkpoint"):
        train([open_dataset(folder)], tmp_path / "notes.txt", quick("tempura"))
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_mistyped_recipe_key_is_refused():
    with pytest.raises(UsageError, match="Did you mean 'primitives'"):
        load_recipe("social-fabric", "paper", {"architecture": {"primitive": 8}})


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda data: data[:-100], "cut short"),
        (lambda data: b"\x80\x04pickle", "not a checkpoint"),
        (lambda data: data.replace(b'format_version\\":2', b'format_version\\":9'), "format 9"),
    ],
)
def test_a_damaged_or_newer_checkpoint_is_named(damage, message):
    with pytest.raises(UsageError, match=message):
        parse_checkpoint(damage(find_checkpoint("tempura").data))


def test_the_user_s_own_files_beside_the_checkpoint_are_kept(folder, tmp_path):
    (tmp_path / "model.work").mkdir()
    (tmp_path / "model.work/notes.txt").write_text("mine")
    train([open_dataset(folder)], tmp_path / "model", quick("tempura", epochs=1))
    assert [path.name for path in (tmp_path / "model.work").iterdir()] == ["notes.txt"]


def test_relations_that_lie_on_no_boxes_are_refused(tmp_path):
    tracks = {0: ("person", {0: (0, 0, 9, 9)}), 1: ("cup", {0: (5, 5, 20, 20)})}
    for name in "abc":
        write_document(tmp_path / "data", name, tracks, [(0, "hold", 1, 20, 30)])
    with pytest.raises(UsageError, match="Check begin_fid and end_fid"):
        train([open_dataset(tmp_path / "data")], tmp_path / "model", quick("tempura"))


@pytest.mark.parametrize("start", [0, 150])
def test_a_long_held_out_video_is_validated_on_its_first_labelled_window(tmp_path, start):
    cup = {frame: (50, 50, 70, 70) if frame >= start else (130, 0, 150, 20) for frame in range(300)}
    tracks = {0: ("person", (0, 0, 90, 90)), 1: ("cup", cup)}
    for name in "abc":
        write_document(
            tmp_path / "data", name, tracks, [(0, "hold", 1, start, 300)], frame_count=300, fps=1
        )
    checkpoint = train(
        [open_dataset(tmp_path / "data")], tmp_path / "model", quick("social-fabric", epochs=20)
    )
    assert checkpoint.info.training["validation"]["data, true tracks"]["mAP"] == 100


@pytest.mark.parametrize("model", MODELS)
def test_a_format_1_checkpoint_starts_an_ensemble(folder, tmp_path, model):
    (start,) = (Path(__file__).parents[1] / "fixtures/output-v1").glob(f"**/{model}-*.safetensors")
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(
        "{epochs: 1, min_steps: 0, learning_rate: 1.0e-9, architecture: {members: 2}}"
    )
    command("train", model, folder, "-o", tmp_path / "tuned", "--init", start, "-c", recipe)
    old, new = (load_model(find_checkpoint(str(path))) for path in (start, tmp_path / "tuned"))
    layer = "layers.0.weight" if model == "social-fabric" else "peg.mix.0.weight"
    for member in new.members:
        expected = old.members[0].get_parameter(layer)
        torch.testing.assert_close(member.get_parameter(layer), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("model", MODELS)
def test_a_format_1_checkpoint_states_its_whole_shape_for_init(model):
    output = Snapshot.open(Path(__file__).parents[1] / "fixtures" / "output-v1")
    stated = parse_checkpoint(output.checkpoint(model)).info.architecture

    assert stated.keys() == load_recipe(model).architecture.model_dump().keys()


def test_beside_holds_out_what_tempura_held_out_of_a_larger_data_set(folder, tmp_path):
    data, recipe = open_dataset(folder), quick("tempura", epochs=1, validation_share=0.5)
    tempura = load_model(train([data], tmp_path / "tempura", recipe))
    pairs = describe_pairs(warehouse(True, np.random.default_rng(0), 5), 8, tempura.features)
    counts = []
    for size in (40, 4000):  # of 4,000 videos, a tenth is held out
        training = tempura.info.training | {"data": {"all": size}}
        tempura.info = tempura.info.model_copy(update={"training": training})
        partner = Partner(save_model(tempura), [data], quick("social-fabric"))
        counts.append(
            sum(bool(partner.read(data.name, v.name, pairs, fewest=False)) for v in data.train)
        )

    assert 0 < counts[1] < 10 < counts[0]


def test_init_refuses_another_shape(folder, tmp_path):
    (tmp_path / "recipe.yaml").write_text("architecture: {width: 64}")
    with pytest.raises(UsageError, match="this changes width"):
        command(
            "train",
            "tempura",
            folder,
            "-o",
            tmp_path / "out",
            "--init",
            "tempura",
            "-c",
            tmp_path / "recipe.yaml",
        )


@pytest.mark.parametrize("model", MODELS)
def test_one_held_out_video_without_relations_does_not_silence_a_model(
    folder, tmp_path, model, caplog
):
    videos = open_dataset(folder).train[:14]
    (unlucky,) = split_validation(videos, share=0.001)[1]
    videos = [replace(video, relations=()) if video is unlucky else video for video in videos]
    recipe = quick(model, epochs=70, validation_share=0.001)

    checkpoint = train([Dataset("few", lambda: videos, None)], tmp_path / "model", recipe)

    assert accuracy(checkpoint) >= 0.8
    assert "also calibrated on 5" in caplog.text


def test_data_sets_of_one_name_get_figures_of_their_own(folder, tmp_path):
    data = open_dataset(folder)
    training = train([data, data], tmp_path / "model", quick("tempura")).info.training
    assert training["data"] == {data.name: 40, f"{data.name} (2)": 40}
    assert len(training["validation"]) == 4


def test_labels_that_cannot_be_learned_are_named(tmp_path, caplog):
    tracks = {0: ("person", (0, 0, 90, 90)), 1: ("cup", (50, 50, 70, 70))}
    write_document(tmp_path / "data/val", "a", tracks, [(0, "hold", 1, 0, 30)])
    with pytest.raises(UsageError, match="Put those in train/"):
        train([open_dataset(tmp_path / "data")], tmp_path / "model", quick("tempura"))

    write_document(tmp_path / "data/train", "b", tracks, [(0, None, 1, 0, 30)])
    with pytest.raises(UsageError, match="`predicate` must be a name, but is null"):
        train([open_dataset(tmp_path / "data")], tmp_path / "model", quick("tempura"))

    relations = [(0, "Picks Up", 1, 0, 30), (0, "Waves", 0, 0, 30)]
    write_document(tmp_path / "data/train", "b", tracks, relations)
    recipe = quick("tempura", architecture={"exclusive": [["Picks Up", "Waves"]]})
    checkpoint = train([open_dataset(tmp_path / "data")], tmp_path / "model", recipe)
    assert checkpoint.info.architecture["exclusive"] == (("picks_up", "waves"),)
    assert "relates tracks to themselves, as in `waves`" in caplog.text
