"""Real videos through real models."""

import os
import shutil

import numpy as np
import pytest
from support.corpus import file_stamps, read_tables, select, statuses, write_tracks
from support.detr import write_quick_detr
from support.videos import moving_square, write_video

import vidgraph
from vidgraph.schemas.boxes import box_iou
from vidgraph.schemas.errors import VidgraphError
from vidgraph.store.snapshot import Snapshot
from vidgraph.store.status import read_status

pytestmark = pytest.mark.usefixtures("shared_ray")


@pytest.fixture(scope="module")
def quick_detr(tmp_path_factory):
    return write_quick_detr(tmp_path_factory.mktemp("detr"))


@pytest.fixture
def awkward(tmp_path, bikes_mp4, ffmpeg):
    """One clip as phones, cameras and downloads deliver it, and files that are no video."""
    folder = tmp_path / "awkward"
    for name in ("a", "b"):
        (folder / name).mkdir(parents=True)
    clip, sideways = folder / "a" / "clip.mp4", tmp_path / "sideways.mp4"
    fine = ("-crf", 12, "-preset", "veryfast")
    ffmpeg("-ss", 5.6, "-t", 1.6, "-i", bikes_mp4, "-an", *fine, "-movflags", "+faststart", clip)
    shutil.copy(clip, folder / "b" / "clip.mp4")
    shutil.copy(clip, folder / "Café d'été [1] 100%.MP4")
    ffmpeg("-i", clip, "-vf", "transpose=1", *fine, sideways)
    ffmpeg("-i", sideways, "-c", "copy", "-metadata:s:v", "rotate=90", folder / "rotated.mov")
    ffmpeg("-i", clip, "-c", "copy", "-output_ts_offset", 3600, folder / "late-start.ts")
    ffmpeg("-i", clip, "-vf", "scale=iw*3/4:ih,setsar=4/3", *fine, folder / "wide-pixels.mkv")
    (folder / "cut.mp4").write_bytes(clip.read_bytes()[: clip.stat().st_size * 7 // 10])
    (folder / "empty.mp4").touch()
    (folder / "page.mp4").write_text("<html>403 Forbidden</html>")
    (folder / "playlist.mp4").write_text("ffconcat version 1.0\nfile a/clip.mp4\n")
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", folder / "audio.mp4")
    (folder / "._clip.mp4").write_bytes(b"\0\5\26\7")
    return folder


def test_awkward_videos_have_their_right_outcomes(awkward, out, quick_detr):
    summary = vidgraph.run(awkward, out, weights=quick_detr, progress=False)

    assert (summary.done, summary.partial, summary.failed) == (6, 1, 4)
    found = statuses(out)
    assert found["cut.mp4"][0] == "partial"
    assert all(found[f"{name}.mp4"][1] for name in ("cut", "empty", "page", "playlist", "audio"))
    done = "WHERE status = 'done'"
    assert select(out, "videos", "DISTINCT width, height, frames_analysed", done) == [(640, 272, 8)]

    def boxes(video_id):
        rest = f"WHERE video_id = '{video_id}' AND score > 0.95"
        return np.array(select(out, "boxes", "time_s, x1, y1, x2, y2", rest))

    ((clean_id,),) = select(out, "videos", "video_id", "WHERE uri LIKE '%/a/clip.mp4'")
    clean = boxes(clean_id)
    assert len(clean) >= 8
    for (video_id,) in select(out, "videos", "video_id", done):
        every = np.array(
            select(out, "boxes", "time_s, x1, y1, x2, y2", f"WHERE video_id = '{video_id}'")
        )
        overlap = box_iou(clean[:, None, 1:], every[None, :, 1:])
        same_time = np.isclose(clean[:, None, 0], every[None, :, 0], atol=0.005)
        assert ((overlap * same_time).max(axis=1) > 0.7).mean() >= 0.8, video_id
    keys = "video_id, track_id, frame"
    assert select(out, "features/visual", keys) == select(out, "boxes", keys)
    assert {"decode", "detect", "link"} <= read_status(Snapshot.open(out)).stage_seconds.keys()


@pytest.fixture
def tracked_video(tmp_path):
    (tmp_path / "videos").mkdir()
    write_tracks(tmp_path / "tracks" / "Square.json", frames=50, fps=25, width=160, height=96)
    return write_video(tmp_path / "videos" / "square.mp4", moving_square(50))


def test_changing_the_models_decodes_nothing(tracked_video, out, tmp_path, quick_detr):
    settings = {"tracks": tmp_path / "tracks", "weights": quick_detr, "progress": False}
    vidgraph.run(tracked_video, out, models="none", features="visual,union", **settings)
    tables = ("tracks", "boxes", "features/visual", "features/union")
    kept = file_stamps(out, *tables)
    assert [len(select(out, table)) for table in tables] == [3, 30, 30, 30]
    stat = tracked_video.stat()
    tracked_video.write_bytes(bytes(stat.st_size))
    os.utime(tracked_video, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    summary = vidgraph.run(
        tracked_video, out, models="tempura", features="visual,union", update=True, **settings
    )

    assert summary.ok and summary.stage_seconds.keys() == {"read", "relate", "predict"}
    assert file_stamps(out, *tables) == kept
    assert select(out, "frame_relations")


def test_tracks_from_another_folder_need_an_update(tracked_video, out, tmp_path):
    settings = {"models": "none", "features": "none", "progress": False}
    other = write_tracks(
        tmp_path / "other" / "square.json", 1, frames=50, fps=25, width=160, height=96
    ).parent
    vidgraph.run(tracked_video, out, tracks=tmp_path / "tracks", **settings)

    with pytest.raises(VidgraphError, match="was run with the tracks"):
        vidgraph.run(tracked_video, out, tracks=other, **settings)
    assert vidgraph.run(tracked_video, out, tracks=other, update=True, **settings).processed == 1


def test_tracks_give_the_same_boxes_with_and_without_their_video(tracked_video, out, tmp_path):
    write_video(tmp_path / "videos" / "untracked.mp4", moving_square(5))
    settings = {"tracks": tmp_path / "tracks", "models": "none", "features": "motion"}

    vidgraph.run(tmp_path / "videos", out, progress=False, **settings)
    vidgraph.run(None, tmp_path / "blind", progress=False, **settings)

    assert "no file named untracked" in statuses(out)["untracked.mp4"][1]
    with_video, without = (read_tables(folder)["boxes"] for folder in (out, tmp_path / "blind"))
    np.testing.assert_allclose([row[1:] for row in with_video], [row[1:] for row in without])


def test_motchallenge_text_takes_its_size_and_rate_from_the_video(tracked_video, out, tmp_path):
    (tmp_path / "mot").mkdir()
    lines = (f"{frame},7,{frame},10,20,30,0.9,-1,-1,-1" for frame in range(1, 51))
    (tmp_path / "mot" / "square.txt").write_text("\n".join(lines))

    vidgraph.run(
        tracked_video, out, tracks=tmp_path / "mot", models="none", features="none", progress=False
    )

    assert select(out, "tracks", "track_id, start_s, end_s") == [(7, 0, 2)]
    assert len(select(out, "boxes")) == 10


def test_bad_weights_stop_the_job_and_leave_the_folder_usable(tracked_video, out, tmp_path):
    weights = write_quick_detr(tmp_path / "weights")
    (weights / "model.safetensors").unlink()
    (weights / "model.safetensors").write_bytes(b"not tensors")

    with pytest.raises(VidgraphError, match="weights"):
        vidgraph.run(tracked_video, out, weights=weights, models="none", progress=False)

    settings = {"tracks": tmp_path / "tracks", "models": "none", "features": "none"}
    assert vidgraph.run(tracked_video, out, progress=False, **settings).ok


def test_a_rendered_video_among_the_inputs_is_taken_only_by_name(tmp_path, quick_detr):
    folder, out = tmp_path / "in", tmp_path / "out"
    folder.mkdir()
    write_video(folder / "clip.mp4", moving_square(5), container_options={"movflags": "+faststart"})
    settings = {"weights": quick_detr, "models": "none", "progress": False}
    vidgraph.run(folder, out, **settings)
    drawn = vidgraph.open(out).render("clip", folder / "drawn.mp4")

    assert vidgraph.run(folder, out, **settings).processed == 0
    with pytest.raises(VidgraphError, match="Found no video"):
        vidgraph.run(folder / "d*.mp4", out, **settings)
    assert vidgraph.run([folder, drawn], out, **settings).processed == 1
