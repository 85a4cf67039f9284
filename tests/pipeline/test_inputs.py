import os
from pathlib import Path

import pytest
from pyarrow import fs

from vidgraph.pipeline.inputs import VIDEO_SUFFIXES, find_videos
from vidgraph.pipeline.listing import Buckets, Lister
from vidgraph.schemas.errors import UsageError
from vidgraph.store.folder import OutputFolder


@pytest.fixture(autouse=True)
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def find(*inputs, tracks=None, out="out"):
    return list(find_videos(inputs, tracks, OutputFolder(out), Buckets(())))


def names(videos):
    return [os.path.relpath(video.uri) for video in videos]


def test_a_folder_gives_its_videos_and_no_litter():
    touch("in/b.MOV", "in/a/clip.mp4", "in/notes.txt", "in/._b.MOV", "in/.cache/x.mp4")
    touch("in/__MACOSX/c.mp4", "in/out/report/v.mp4", "in/old/_vidgraph/lock", "in/old/drawn.mp4")
    touch("in/report/.vidgraph-report", "in/report/media/copy.mp4")
    os.mkfifo("in/pipe.mp4")

    assert names(find("in", out="in/out")) == ["in/a/clip.mp4", "in/b.MOV"]


def test_a_wildcard_does_not_enter_reports_and_outputs_but_a_name_does():
    touch("in/a/clip.mp4", "in/old/_vidgraph/lock", "in/old/drawn.mp4")
    touch("in/report/.vidgraph-report", "in/report/media/copy.mp4")

    assert names(find("in/**/*.mp4")) == names(find("./*/**/*.mp4")) == ["in/a/clip.mp4"]
    assert names(find("in/old/*.mp4")) == ["in/old/drawn.mp4"]
    assert names(find("in/report/*/*.mp4")) == ["in/report/media/copy.mp4"]


def test_a_video_has_one_id_however_it_is_named():
    touch("in/a/clip.mp4", "in/b/clip.mp4")
    Path("link").symlink_to("in")
    Path("in/a/loop").symlink_to("..")

    videos = find("in", "./in/a/../a/clip.mp4", "link/*/clip.mp4", str(Path("link/b").absolute()))

    assert names(videos) == ["in/a/clip.mp4", "in/b/clip.mp4"]
    assert videos[0].video_id.startswith("clip-") and videos[0].video_id != videos[1].video_id
    assert find("link/b/clip.mp4")[0].video_id == videos[1].video_id


def test_globs_and_names_that_only_look_like_them():
    touch("in/a [1].mp4", "in/a 1.mp4", "in/deep/er/b.mp4", "in/raw.bin", "in/a.json")

    assert names(find("in/a [1].mp4")) == ["in/a [1].mp4"]
    assert names(find("in/**/b.mp4")) == ["in/deep/er/b.mp4"]
    assert names(find("in/*.bin")) == names(find("in/raw.bin")) == ["in/raw.bin"]
    assert names(find("in/*")) == ["in/a 1.mp4", "in/a [1].mp4", "in/deep/er/b.mp4"]


def test_a_name_that_is_not_utf8_is_storable_and_still_opens():
    touch(os.fsdecode(b"in/caf\xe9.mp4"))

    (video,) = find("in")

    assert video.uri.encode().endswith(rb"caf\xe9.mp4") and Path(video.pixels.path).exists()


def test_a_broken_link_is_a_failed_video():
    touch("in/a.mp4")
    Path("in/b.mp4").symlink_to("nowhere.mp4")

    whole, broken = find("in")

    assert whole.problem is None and "No such file" in broken.problem
    assert names([broken]) == ["in/b.mp4"]


def test_a_list_as_people_save_it():
    touch("lists/beside.mp4", "here.mp4", "in/a b.mp4", "more/c.mkv")
    lines = ["# mine", "beside.mp4", "", " here.mp4 ", f'"{Path("in/a b.mp4").absolute()}"']
    text = "\r\n".join([*lines, "more", "gone.mp4"])
    Path("lists/LIST.TXT").write_text(text, encoding="utf-8-sig")

    videos = find("lists/LIST.TXT")

    assert names(videos[:4]) == ["lists/beside.mp4", "here.mp4", "in/a b.mp4", "more/c.mkv"]
    assert [bool(video.problem) for video in videos] == [False] * 4 + [True]


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "has no line that names"),
        (b"Dear diary\n", "such as 'Dear diary'"),
        (b"x" * 5000, "has no line"),
        ("a.mp4".encode("utf-16"), "Save it as UTF-8"),
        (b"a.mp4", "one file beside the list and another in the working folder"),
    ],
    ids=["empty", "prose", "long line", "utf-16", "ambiguous"],
)
def test_a_list_that_cannot_be_meant_is_refused(content, message):
    touch("lists/a.mp4", "a.mp4")
    Path("lists/list.txt").write_bytes(content)

    with pytest.raises(UsageError, match=message):
        find("lists/list.txt")


def test_track_files_are_matched_by_stem_and_then_by_folder():
    touch(
        "in/a/clip.mp4", "in/b/clip.mp4", "in/c/clip.mp4", "in/Dog.v2.mp4", "in/x.mp4", "in/y.mp4"
    )
    touch("t/a/clip.json", "t/b/clip.txt", "t/dog.v2.JSON", "t/x.mp4.json")

    found = {
        os.path.relpath(v.uri): os.path.relpath(v.tracks.uri) if v.tracks else v.problem[:19]
        for v in find("in", tracks="t")
    }

    assert found == {
        "in/a/clip.mp4": "t/a/clip.json",
        "in/b/clip.mp4": "t/b/clip.txt",
        "in/c/clip.mp4": "Several track files",
        "in/Dog.v2.mp4": "t/dog.v2.JSON",
        "in/x.mp4": "t/x.mp4.json",
        "in/y.mp4": "--tracks has no fil",
    }


def test_a_video_does_not_get_the_tracks_of_its_namesake():
    touch("in/cam1/video.mp4", "in/cam2/video.mp4", "in/cam2/video.mkv", "t/cam2/video.txt")

    first, *others = find("in", tracks="t")

    assert "belongs to" in first.problem
    assert [os.path.relpath(video.tracks.uri) for video in others] == ["t/cam2/video.txt"] * 2


def test_text_tracks_alone_need_their_videos():
    touch("t/a.txt")

    with pytest.raises(UsageError, match="needs the videos as INPUT"):
        find(tracks="t")


@pytest.mark.parametrize(
    "key, expected",
    [
        ("in", ["in/a.mp4", "in/x/b.mp4", "in/x/y/c.mp4"]),
        ("in/*.mp4", ["in/a.mp4"]),
        ("in/**/[bc].mp4", ["in/x/b.mp4", "in/x/y/c.mp4"]),
        ("in/*/y", ["in/x/y/c.mp4"]),
        ("in/d.bin", ["in/d.bin"]),
        ("in/o/*.mp4", ["in/o/c.mp4"]),
    ],
)
def test_folders_and_globs_on_another_file_system(tmp_path, key, expected):
    touch("in/a.mp4", "in/d.bin", "in/x/b.mp4", "in/x/y/c.mp4", "in/x/._b.mp4")
    touch("in/x/site/.vidgraph-report", "in/x/site/media/b.mp4", "in/o/_vidgraph/a", "in/o/c.mp4")

    class Store:
        def resolve(self, uri):
            return fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), uri

    files = Lister(VIDEO_SUFFIXES, OutputFolder("out"), Store()).find(key)

    assert [file.path for file in files] == expected
