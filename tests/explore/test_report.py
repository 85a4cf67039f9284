"""What the report writes. test_report_browser.py drives its pages."""

import av
import pytest
from support.corpora import STREET, film, video_tables, write_filmed
from support.outputs import write_output
from support.videos import write_video

import vidgraph
from vidgraph.explore.report import media
from vidgraph.schemas.errors import UsageError
from vidgraph.stages.decode import displayed_frames


def packets(path):
    with av.open(path) as video:
        return sorted((p.stream.type, p.pts, bytes(p)) for p in video.demux() if p.size)


def test_a_folder_that_is_not_a_report_is_left_alone(tmp_path):
    out, source = write_filmed(tmp_path)
    corpus = vidgraph.open(out)
    before = sorted(tmp_path.rglob("*"))
    for folder, message in [
        (tmp_path, "not a vidgraph report"),
        (out, "belongs to the output folder"),
        (out / "videos", "belongs to the output folder"),
        (source, "is a file"),
    ]:
        with pytest.raises(UsageError, match=message):
            corpus.report(folder)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_second_report_replaces_only_its_own_files(sample, tmp_path):
    sample.report(tmp_path)
    (tmp_path / "videos" / "mine.mp4").write_text("mine")
    assert len(list(tmp_path.glob("videos/*.html"))) == 4
    sample.report(tmp_path, video="park")
    assert sorted(path.suffix for path in (tmp_path / "videos").iterdir()) == [".html", ".mp4"]


def test_a_playable_video_is_copied_once_and_can_be_taken_out_again(tmp_path):
    out, source = write_filmed(tmp_path)
    corpus, folder = vidgraph.open(out), out / "report"
    corpus.report(folder)
    (copy,) = folder.glob("media/*.mp4")
    assert packets(copy) == packets(source)
    first = copy.stat()
    corpus.report(folder)
    assert copy.stat().st_mtime_ns == first.st_mtime_ns
    corpus.report(folder, media="none")
    assert not list(folder.glob("media/*"))
    assert not any(str(tmp_path) in page.read_text() for page in folder.rglob("*.html"))


def test_a_copy_loses_its_tags_and_keeps_its_sound_rotation_and_aspect(tmp_path, ffmpeg):
    plain, source = tmp_path / "plain.mp4", tmp_path / "phone.mov"
    write_video(
        plain, film(STREET, duration_s=1), prepare=lambda stream: stream.set_display_rotation(90)
    )
    tags = ("-metadata", "location=+48.8577+002.2950/", "-metadata:s:v", "handler_name=Kitchen")
    inputs = ("-i", plain, "-f", "lavfi", "-i", "sine=d=1")
    options = ("-c:v", "copy", "-aspect", "16:9", *tags)
    ffmpeg(*inputs, *options, source)
    tables = video_tables("v", source, STREET[:1], duration_s=1, size=(240, 427))
    out = write_output(tmp_path / "out", [tables])

    (copy,) = vidgraph.open(out).report(tmp_path / "report").parent.glob("media/*.mp4")

    for secret in (b"+48.8577", b"Kitchen"):
        assert secret in source.read_bytes() and secret not in copy.read_bytes()
    assert packets(copy) == packets(source)
    assert next(displayed_frames(str(copy)))[1].shape == (427, 240, 3)


def test_a_video_that_cannot_be_copied_gets_a_preview(tmp_path, ffmpeg):
    plain, source = write_video(tmp_path / "a.mp4", film(STREET, duration_s=1)), tmp_path / "b.mov"
    inputs = ("-i", plain, "-f", "lavfi", "-i", "sine=d=1:r=8000")  # MP4 has no mp3 at that rate
    options = ("-c:v", "copy", "-c:a", "mp3")
    ffmpeg(*inputs, *options, source)
    out = write_output(tmp_path / "out", [video_tables("v", source, STREET[:1], duration_s=1)])

    (preview,) = vidgraph.open(out).report(tmp_path / "report").parent.glob("media/*.mp4")

    assert [kind for kind, *_ in packets(preview)] == ["video"] * len(packets(plain))


def test_a_large_corpus_is_not_encoded_unless_asked(tmp_path, monkeypatch, cli):
    monkeypatch.setattr(media, "MAX_ENCODED_S", 1.5)
    videos = []
    for index in range(3):
        source = write_video(tmp_path / f"{index}.avi", film(STREET, duration_s=1), codec="mpeg4")
        videos.append(video_tables(f"v{index}", source, STREET[:1], duration_s=1))
    out, folder = write_output(tmp_path / "out", videos), tmp_path / "report"
    status, output, remark = cli("report", out, "-o", folder)
    assert (status, output) == (0, f"{(folder / 'index.html').as_uri()}\n")
    assert "2 of the videos are not in it" in remark
    assert len(list(folder.glob("media/*.mp4"))) == 1
    assert cli("report", out, "-o", folder, "--media", "all")[2] == ""
    assert len(list(folder.glob("media/*.mp4"))) == 3


def test_a_changed_source_is_named_and_not_shown(tmp_path, cli):
    out, source = write_filmed(tmp_path)
    write_video(source, film(STREET, duration_s=1))
    status, _, remark = cli("report", out, "-o", tmp_path / "report")
    assert status == 0
    assert "street.mp4: The video has changed since the run" in remark
    assert not list(tmp_path.glob("report/media/*"))


@pytest.mark.parametrize("budget, copies", [(0, 0), (1, 1)])
def test_a_file_whose_clock_starts_late_is_never_played_as_it_is(
    tmp_path, monkeypatch, budget, copies
):
    monkeypatch.setattr(media, "MAX_VIDEOS", budget)
    out, source = write_filmed(tmp_path, times_s=[2 + frame / 10 for frame in range(40)])
    folder = vidgraph.open(out).report(tmp_path / "report").parent
    included = [packets(path) for path in folder.glob("media/*.mp4")]
    assert len(included) == copies and packets(source) not in included
    assert not any(source.as_uri() in page.read_text() for page in folder.rglob("*.html"))
