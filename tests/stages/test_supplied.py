from dataclasses import replace

import numpy as np
import pytest
from support.videos import moving_square, write_video

from vidgraph.schemas.errors import VideoError
from vidgraph.schemas.frames import Detections, VideoInfo
from vidgraph.stages.decode import VideoReader
from vidgraph.stages.supplied import SuppliedLinker, sample_tracks
from vidgraph.stages.track_files import read_tracks

INFO = VideoInfo(160, 96, 25.0, 20, 0.8)
SPANS = {9: range(20), 4: range(3, 12), 6: range(6, 9)}


def supplied(**stated):
    lines = (f"{f + 1},{i},{f},{i},10,10,0.5\n" for i, frames in SPANS.items() for f in frames)
    video = read_tracks("".join(lines).encode(), "a.txt", INFO)
    return replace(video, info=replace(INFO, **stated))


def with_pixels(video, path):
    """Runs the linker as a job does, with each box as its own feature vector."""
    linker = SuppliedLinker(video)
    with VideoReader(str(path), fps=5) as reader:
        for frame in (f for group in reader.groups() for f in linker.give_boxes(group).frames):
            boxes = frame.given_boxes_xyxy
            ones, pairs = np.ones(len(boxes)), np.argwhere(np.tri(len(boxes), k=-1))
            linker.push(
                Detections(
                    *(frame.index, frame.time_s, False, boxes, ones, ones, ones),
                    *({"visual": boxes}, pairs, {"union": boxes[pairs].sum(axis=1)}),
                )
            )
    return linker.finish(reader.info)


@pytest.fixture
def clip(tmp_path):
    return write_video(tmp_path / "a.mp4", moving_square(20))


def test_without_pixels_rows_are_sampled_by_time_unless_they_are_keyframes():
    rows, analysed = sample_tracks(supplied(), 5)
    assert (rows.frames.tolist(), analysed) == ([0, 5, 5, 10, 10, 15], 4)
    rows, analysed = sample_tracks(replace(supplied(), keyframes_only=True), 5)
    assert (len(rows), analysed) == (32, 20)


def test_pixels_add_vectors_and_change_nothing_else(clip):
    video = supplied()
    rows, tracks = with_pixels(video, clip)
    assert rows.to_tables("v")["boxes"] == sample_tracks(video, 5)[0].to_tables("v")["boxes"]
    assert np.array_equal(rows.features["visual"], rows.boxes_xyxy)
    assert rows.pairs.tolist() == [[5, 4, 9], [10, 4, 9]]
    assert 6 not in rows.track_ids
    for track, expected in zip(tracks, video.tracks, strict=True):
        times = {"start_s": pytest.approx(expected.start_s), "end_s": pytest.approx(expected.end_s)}
        assert track == replace(expected, **times)


def test_times_come_from_the_video(tmp_path):
    path = write_video(tmp_path / "a.mkv", moving_square(20), times_s=np.arange(20) ** 2 / 4)
    rows, tracks = with_pixels(supplied(), path)
    assert (rows.times_s == rows.frames**2 / 4).all()
    assert (tracks[0].start_s, tracks[0].end_s) == (9 / 4, 36)


def test_spans_end_with_a_video_that_is_cut_short(tmp_path):
    _, tracks = with_pixels(supplied(), write_video(tmp_path / "a.mp4", moving_square(10)))
    assert [(track.end_frame, round(track.end_s, 2)) for track in tracks] == [
        (10, 0.4),
        (9, 0.36),
        (10, 0.4),
    ]


@pytest.mark.parametrize(
    "width, height, expected", [(80, 48, [0, 18, 20, 38]), (80, 96, [0, 9, 20, 19])]
)
def test_boxes_of_a_resized_copy_are_scaled(clip, width, height, expected):
    rows, _ = with_pixels(supplied(width=width, height=height), clip)
    assert rows.boxes_xyxy[0].tolist() == expected


def test_tracks_of_a_turned_copy_are_refused(clip):
    with pytest.raises(VideoError, match="96x160 picture, but the video shows as 160x96"):
        with_pixels(supplied(width=96, height=160), clip)


@pytest.mark.parametrize("count, fps", [(40, 50), (8, 10)])
def test_tracks_of_a_copy_at_another_rate_are_refused(tmp_path, count, fps):
    with pytest.raises(VideoError, match=f"20 frames at 25 a second, but the video has {count}"):
        with_pixels(supplied(), write_video(tmp_path / "a.mp4", moving_square(count), fps=fps))
