import pickle
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from support.labelled import labelled, write_action_genome, write_document

from vidgraph.schemas.annotations import LabelledRelation
from vidgraph.schemas.errors import UsageError
from vidgraph.training.datasets import open_dataset
from vidgraph.training.datasets.action_genome import without_small_boxes
from vidgraph.training.datasets.dataset import join_segments
from vidgraph.training.holdout import split_validation

TRACKS = {0: ("Dog", (0, 0, 9, 9)), 1: ("toy car", (20, 0, 29, 9))}
CHASE = [(0, "chase", 1, 0, 10)]
PERSON = (0, 0, 50, 100)
CUP = ("cup/glass/bottle", (60, 10, 90, 50), "looking_at", ["in_front_of"], ["holding", "touching"])
HIDDEN = ("chair", None, None, None, None)


def names(videos):
    return [video.name for video in videos]


@pytest.mark.parametrize(
    "train, test, opened",
    [
        ("train", "test", "."),
        ("set/Train", "set/Test", "."),
        ("annotation/training/1025", "annotation/validation/1001", "."),
        ("annotation/training/1025", "annotation/validation/1001", "annotation"),
    ],
)
def test_each_layout_gives_the_same_splits(tmp_path, train, test, opened):
    write_document(tmp_path / train, "a", TRACKS, CHASE)
    write_document(tmp_path / test, "b", TRACKS, [(0, "bite", 1, 0, 10)])
    (tmp_path / train / "._a.json").write_bytes(b"\0\5")
    dataset = open_dataset(tmp_path / opened)
    assert (names(dataset.train), names(dataset.test)) == (["a"], ["b"])
    assert (dataset.classes, dataset.predicates) == (("dog", "toy_car"), ("chase",))


def test_a_flat_folder_is_both_splits_and_finds_its_videos(tmp_path):
    for name in "ab":
        write_document(tmp_path, name, TRACKS, CHASE)
    for file in ("videos/1025/a.MOV", "videos/b.txt", "elsewhere/b.mp4"):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    dataset = open_dataset(tmp_path)
    assert dataset.test is dataset.train
    assert [video.video_path for video in dataset.train] == [tmp_path / "videos/1025/a.MOV", None]
    moved = open_dataset(tmp_path, tmp_path / "elsewhere")
    assert [video.video_path for video in moved.train] == [None, tmp_path / "elsewhere/b.mp4"]


def test_faulty_folders_are_refused_by_name(tmp_path):
    with pytest.raises(UsageError, match="does not exist"):
        open_dataset(tmp_path / "absent")
    with pytest.raises(UsageError, match="is not a data set"):
        open_dataset(tmp_path)
    first = write_document(tmp_path / "one/train", "a", TRACKS, CHASE)
    write_document(tmp_path / "two/train", "a", TRACKS, CHASE).write_text("{")
    with pytest.raises(UsageError, match="Name one of them: one, two"):
        open_dataset(tmp_path)
    with pytest.raises(UsageError, match=r"a\.json is not valid JSON"):
        _ = open_dataset(tmp_path / "two").train
    first.with_name("copy.json").write_bytes(first.read_bytes())
    with pytest.raises(UsageError, match="both label the video 'a'"):
        _ = open_dataset(tmp_path / "one").train


def test_the_vidor_sample_opens(data_folder, tmp_path):
    with tarfile.open(data_folder / "vidor-sample.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    dataset = open_dataset(tmp_path)
    assert sorted(names(dataset.test)) == ["11566930393", "2793806282", "3598080384"]
    assert "adult" in dataset.classes
    assert "next_to" in dataset.predicates
    assert all(video.relations and len(video.video.tubelets) for video in dataset.test)


def test_validation_videos_stay_the_same_as_the_data_grows():
    videos = [labelled(f"v{n}", {}, frame_count=1) for n in range(400)]
    kept, held_out = map(names, split_validation(videos))
    assert 40 < len(held_out) < 80
    assert sorted(kept + held_out) == sorted(names(videos))
    assert set(names(split_validation(videos[:200])[1])) <= set(held_out)
    assert [len(side) for side in split_validation(videos[:2], share=0.999)] == [1, 1]
    assert [len(side) for side in split_validation(videos[:2], share=0.001)] == [1, 1]


def test_segments_that_touch_are_joined():
    spans = [(30, 60), (0, 30), (15, 20), (61, 90)]
    joined = join_segments(LabelledRelation(0, "chase", 1, *span) for span in spans)
    assert [(each.start_frame, each.end_frame) for each in joined] == [(0, 60), (61, 90)]


def test_action_genome_is_filtered_as_the_protocol_says(tmp_path):
    frames = {f"A.mp4/{n:06}.png": ("train", PERSON, [HIDDEN, CUP]) for n in (89, 1, 30)}
    frames["A.mp4/000040.png"] = ("train", None, [CUP])
    frames["A.mp4/000050.png"] = ("train", PERSON, [HIDDEN])
    frames |= {f"SHORT.mp4/{n:06}.png": ("train", PERSON, [CUP]) for n in (1, 2)}
    frames |= {f"B.mp4/{n:06}.png": ("test", PERSON, [CUP, CUP]) for n in (1, 2, 3)}
    dataset = open_dataset(write_action_genome(tmp_path, frames))
    assert (names(dataset.train), names(dataset.test)) == (["A"], ["B"])
    video = dataset.train[0].video
    assert video.keyframes_only
    assert (video.info.width, video.info.height) == (160, 120)
    assert [track.label for track in video.tracks] == ["person", "cup/glass/bottle"]
    assert video.tubelets.frames.tolist() == [0, 0, 29, 29, 88, 88]
    assert video.tubelets.boxes_xyxy[:2].tolist() == [list(PERSON), list(CUP[1])]
    assert dataset.train[0].relations[:4] == tuple(
        LabelledRelation(0, name, 1, 0, 1)
        for name in ("looking_at", "in_front_of", "holding", "touching")
    )
    assert len(dataset.test[0].video.tracks) == 3
    assert dataset.predicate_groups == (("looking_at",),)


def test_small_boxes_go_with_their_relations_frames_and_videos(tmp_path):
    small = ("doorknob", (0, 0, 16, 40), "unsure", ["behind"], ["twisting"])
    on_frames = {"A": [[CUP, small], [CUP], [CUP], [small]], "B": [[CUP], [CUP], [small]]}
    frames = {
        f"{name}.mp4/{n:06}.png": ("test", PERSON, objects)
        for name, own in on_frames.items()
        for n, objects in enumerate(own, 1)
    }
    (video,) = without_small_boxes(open_dataset(write_action_genome(tmp_path, frames)).test)
    assert video.video.tubelets.frames.tolist() == [0, 0, 1, 1, 2, 2]
    assert len(video.relations) == 3 * 4


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    root = write_action_genome(tmp_path, {})
    (root / "annotations/person_bbox.pkl").write_bytes(pickle.dumps({"key": Touch()}))
    with pytest.raises(UsageError, match=r"person_bbox\.pkl: it asks for pathlib"):
        _ = open_dataset(root).train
    assert not (tmp_path / "ran").exists()
    (root / "annotations/person_bbox.pkl").write_bytes(pickle.dumps([1, 2]))
    with pytest.raises(UsageError, match="not in Action Genome's layout"):
        _ = open_dataset(root).train


def test_videos_of_one_name_go_to_their_own_splits_or_to_none(tmp_path, caplog):
    tmp_path /= "test"  # a folder above the data set may be named like a split
    for split in ("train", "test"):
        write_document(tmp_path / split, "a", TRACKS, CHASE)
    for file in (
        "videos/Train/a.mp4",
        "videos/test/a.mp4",
        "videos/test/a.aac",
        "b/1/a.mp4",
        "b/2/a.mp4",
    ):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    dataset = open_dataset(tmp_path)
    assert dataset.train[0].video_path == tmp_path / "videos/Train/a.mp4"
    assert dataset.test[0].video_path == tmp_path / "videos/test/a.mp4"
    assert open_dataset(tmp_path, tmp_path / "b").train[0].video_path is None
    assert "both fit a" in caplog.text


def test_a_large_data_set_holds_out_a_bounded_number_of_videos():
    video = labelled("v", {}, frame_count=1)
    kept, held_out = split_validation([replace(video, name=f"v{n}") for n in range(8000)])
    assert 340 < len(held_out) < 460 and len(kept) == 8000 - len(held_out)
