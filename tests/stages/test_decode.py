"""Times, frames and pictures of well-formed videos."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from support.videos import moving_square, read_video, scenery, write_video

from vidgraph.models.i3d_source import CLIP_FRAMES, CLIP_SHORT_SIDE
from vidgraph.schemas.frames import VideoInfo
from vidgraph.stages.decode import VideoReader, displayed_frames
from vidgraph.stages.decoding.timeline import Timeline
from vidgraph.stages.sampling import count_analysed, is_analysed


def difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize(
    "name, codec",
    [
        ("a.mp4", "libx264"),
        ("a.mkv", "libx264"),
        ("a.ts", "libx264"),
        ("a.avi", "libx264"),
        ("a.flv", "libx264"),
        ("a.h264", "libx264"),
        ("a.webm", "libvpx"),
        ("a.mpg", "mpeg2video"),
        ("a.avi", "mpeg4"),
        ("a.wmv", "wmv2"),
    ],
)
def test_every_container_gives_the_same_frames_and_times(tmp_path, name, codec):
    pictures = list(moving_square(48))
    reader, frames = read_video(write_video(tmp_path / name, pictures, fps=24, codec=codec))
    assert reader.info == VideoInfo(160, 96, 24.0, 48, 2.0)
    assert (reader.error, reader.frames_analysed) == (None, 10)
    assert [frame.index for frame in frames] == [0, 5, 10, 15, 20, 24, 29, 34, 39, 44]
    for frame in frames:
        assert frame.time_s == pytest.approx(frame.index / 24, abs=0.001)
        nearest = np.argmin([difference(frame.rgb, picture) for picture in pictures])
        assert nearest == frame.index


@pytest.mark.parametrize("source_fps", [3, 25, 30000 / 1001, 60])
@pytest.mark.parametrize("fps", [0.7, 5, 30])
def test_videos_and_track_files_agree_on_the_analysed_frames(tmp_path, source_fps, fps):
    path = write_video(tmp_path / "a.mp4", moving_square(70, 48, 32), fps=source_fps)
    reader, frames = read_video(path, fps=fps)
    expected = np.flatnonzero(is_analysed(np.arange(70), source_fps, fps)).tolist()
    assert [frame.index for frame in frames] == expected
    assert reader.expected_frames == count_analysed(70, source_fps, fps) == len(expected)


@pytest.mark.parametrize("threads", [1, 3])
def test_frames_left_undecoded_change_nothing(bikes_mp4, threads):
    reader, frames = read_video(bikes_mp4, threads=threads)
    full_reader, from_every_frame = read_video(bikes_mp4, only_frames=range(0, 250, 5))
    assert reader.info == full_reader.info == VideoInfo(640, 272, 25.0, 250, 10.0)
    for frame, expected in zip(frames, from_every_frame, strict=True):
        assert (frame.index, frame.time_s) == (expected.index, expected.time_s)
        assert np.array_equal(frame.rgb, expected.rgb)


def test_a_variable_rate_is_sampled_by_time(tmp_path):
    times_s = [0, 0.05, 0.1, 0.21, 0.25, 15.0, 15.1, 15.3]
    _, frames = read_video(write_video(tmp_path / "a.mkv", moving_square(8), times_s=times_s))
    assert [(f.index, f.time_s) for f in frames] == [(0, 0), (3, 0.21), (5, 15.0), (7, 15.3)]


def test_time_starts_at_zero_whatever_the_first_timestamp(tmp_path):
    times_s = 3600 + np.arange(12) / 25
    for name in ("a.ts", "a.mkv"):
        reader, frames = read_video(
            write_video(tmp_path / name, moving_square(12), times_s=times_s)
        )
        assert [frame.time_s for frame in frames] == [0, 0.2, 0.4]
        assert reader.error is None


def test_sound_before_and_after_the_picture(tmp_path, ffmpeg):
    video = write_video(tmp_path / "a.mp4", moving_square(10))
    inputs = ("-itsoffset", 1, "-i", video, "-f", "lavfi", "-i", "sine=d=5")
    ffmpeg(*inputs, "-c:v", "copy", "-c:a", "pcm_s16le", tmp_path / "a.mkv")
    reader, frames = read_video(tmp_path / "a.mkv")
    assert [frame.time_s for frame in frames] == [1.0, 1.2]
    assert (reader.info.fps, reader.info.duration_s, reader.error) == (25, 1.4, None)


def test_a_trim_without_encoding_hides_the_frames_before_it(tmp_path, ffmpeg):
    pictures = list(moving_square(50))
    video = write_video(tmp_path / "a.mp4", pictures)
    ffmpeg("-ss", 0.8, "-i", video, "-c", "copy", tmp_path / "trimmed.mp4")
    reader, frames = read_video(tmp_path / "trimmed.mp4")
    assert (reader.info.frame_count, reader.info.duration_s, reader.error) == (30, 1.2, None)
    assert np.argmin([difference(frames[1].rgb, picture) for picture in pictures]) == 25


@pytest.mark.parametrize(
    "stamps_s, may_jump, expected",
    [
        ([None, None, None], False, [0, 1, 2]),
        ([7, None, 9, 10], False, [0, 1, 2, 3]),
        ([5, 6, 900, 8, 9], False, [0, 1, 2, 3, 4]),
        ([5, 6, 0, 8, 9], False, [0, 1, 2, 3, 4]),
        ([5, 6, 7, 0, 1, 3], False, [0, 1, 2, 3, 4, 6]),
        ([0, 0, 2, 2, 4], False, [0, 1, 2, 3, 4]),
        ([0, 0, 0], False, [0, 1, 2]),
        ([0, 1, 60, 61], False, [0, 1, 60, 61]),
        ([0, 1, 60, 61], True, [0, 1, 2, 3]),
    ],
)
def test_missing_and_wrong_timestamps_are_repaired(stamps_s, may_jump, expected):
    timeline = Timeline(step_s=1, start_s=None, may_jump=may_jump)
    assert [time_s for time_s, _ in timeline.place((s, None) for s in stamps_s)] == expected


def test_times_increase_whatever_the_timestamps():
    random = np.random.default_rng(0)
    for _ in range(200):
        stamps_s = [None if s < 0 else int(s) for s in random.integers(-3, 20, 30)]
        timeline = Timeline(step_s=0.5, start_s=0, may_jump=True)
        times_s = [time_s for time_s, _ in timeline.place((s, None) for s in stamps_s)]
        assert len(times_s) == 30 and times_s[0] >= 0 and (np.diff(times_s) > 0).all()


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_pictures_are_turned_and_mirrored_as_displayed(tmp_path, quarter_turns, mirrored):
    stored = scenery(0)
    path = write_video(
        tmp_path / "a.mov",
        [stored],
        prepare=lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=mirrored),
    )
    shown = np.rot90(stored, quarter_turns)[:, :: -1 if mirrored else 1]
    reader, (frame,) = read_video(path)
    assert (reader.info.height, reader.info.width) == shown.shape[:2]
    assert difference(frame.rgb, shown) < 6


def test_pixel_aspect_is_applied_before_rotation(tmp_path):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(90)

    _, (frame,) = read_video(write_video(tmp_path / "a.mp4", [scenery(0)[:, ::2]], prepare=prepare))
    assert difference(frame.rgb, np.rot90(scenery(0))) < 8


@pytest.mark.parametrize(
    "name, codec, pixel_format, tolerance",
    [
        ("a.mp4", "libx264", "yuv420p10le", 6),
        ("a.mp4", "libx264", "yuvj420p", 6),
        ("a.mov", "prores", "yuv422p10le", 6),
        ("a.avi", "mjpeg", "yuvj422p", 8),
        ("a.mkv", "ffv1", "bgr0", 0.01),
        ("a.gif", "gif", "rgb8", 20),
    ],
)
def test_pixel_formats(tmp_path, name, codec, pixel_format, tolerance):
    path = write_video(tmp_path / name, [scenery(0)] * 10, codec=codec, pixel_format=pixel_format)
    reader, frames = read_video(path)
    assert (reader.info.frame_count, reader.info.duration_s, reader.error) == (10, 0.4, None)
    assert difference(frames[1].rgb, scenery(0)) < tolerance


@pytest.mark.parametrize("width, height", [(161, 97), (1, 1), (3, 400)])
def test_odd_sizes(tmp_path, width, height):
    picture = scenery(0, width, height)
    path = write_video(tmp_path / "a.mkv", [picture] * 2, codec="ffv1", pixel_format="yuv444p")
    _, (frame,) = read_video(path, clips=True)
    assert frame.rgb.flags.c_contiguous
    assert difference(frame.rgb, picture) < 2


def decode_flat_colour(path, yuv, pixel_format="yuv444p", **tags):
    """The RGB that a video of these exact samples and colour tags decodes to."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"qp": "0"})
        settings = tags | {"width": 32, "height": 32, "pix_fmt": pixel_format}
        frame = av.VideoFrame(32, 32, pixel_format)
        for plane, value in zip(frame.planes, yuv, strict=True):
            samples = np.frombuffer(plane, np.uint16 if "10" in pixel_format else np.uint8)
            samples[:] = value
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        container.mux([*stream.encode(frame), *stream.encode()])
    return read_video(path)[1][0].rgb[16, 16].tolist()


@pytest.mark.parametrize(
    "yuv, tags",
    [
        ((81, 90, 240), {"colorspace": 6, "color_range": 1}),
        ((63, 102, 240), {"colorspace": 1, "color_range": 1}),
        ((54, 99, 255), {"colorspace": 1, "color_range": 2}),
        ((74, 97, 240), {"colorspace": 9, "color_range": 1}),
        ((81, 90, 240), {"colorspace": 3, "color_trc": 3, "color_primaries": 3}),  # reserved
    ],
)
def test_red_is_red_in_every_colour_matrix_and_range(tmp_path, yuv, tags):
    assert decode_flat_colour(tmp_path / "a.mp4", yuv, **tags) == pytest.approx([255, 0, 0], abs=3)


@pytest.mark.parametrize("transfer, grey, white", [(16, 0.38, 0.58), (18, 0.38, 0.75)])
def test_hdr_grey_and_white_land_near_their_sdr_levels(tmp_path, transfer, grey, white):
    """The levels are ITU-R BT.2408's, for PQ and HLG. In SDR an 18% grey is near 120."""
    tags = {"colorspace": 9, "color_primaries": 9, "color_range": 1, "color_trc": transfer}
    shown_grey, shown_white = (
        decode_flat_colour(tmp_path / "a.mp4", (64 + 876 * level, 512, 512), "yuv420p10le", **tags)
        for level in (grey, white)
    )
    assert shown_grey == pytest.approx([120] * 3, abs=20)
    assert min(shown_white) > 195


def test_an_interlaced_picture_shows_one_instant(tmp_path, ffmpeg):
    woven = np.zeros((96, 160, 3), np.uint8)
    woven[0::2, :40] = woven[1::2, 80:120] = 255
    video = write_video(tmp_path / "a.mp4", [woven] * 10)
    ffmpeg("-i", video, "-vf", "setfield=tff", "-flags", "+ildct+ilme", tmp_path / "b.mp4")
    reader, frames = read_video(tmp_path / "b.mp4")
    assert reader.info == VideoInfo(160, 96, 25, 10, 0.4)
    assert frames[1].rgb[:, :36].min() > 200 and frames[1].rgb[:, 44:].max() < 50


def test_joined_recordings_keep_the_first_size_and_one_clock(tmp_path):
    sizes = [(160, 96), (320, 192), (96, 96)]
    white = [[np.full((height, width, 3), 255, np.uint8)] * 10 for width, height in sizes]
    parts = [write_video(tmp_path / "part.ts", pictures).read_bytes() for pictures in white]
    reader, frames = read_video(io.BytesIO(b"".join(parts)))
    assert (reader.info, reader.error) == (VideoInfo(160, 96, 25, 30, 1.2), None)
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(6) / 5)
    assert frames[3].rgb.min() > 250
    bars = frames[5].rgb
    assert bars[:, 32:128].min() > 250 and bars[:, :32].max() == bars[:, 128:].max() == 0


def test_the_footage_is_chosen_over_cover_art_and_previews(tmp_path, ffmpeg):
    Image.fromarray(scenery(1, 640, 480)).save(tmp_path / "cover.jpg")
    preview = write_video(tmp_path / "preview.mp4", moving_square(5, 80, 48))
    video = write_video(tmp_path / "video.mp4", moving_square(10))
    inputs = ("-i", tmp_path / "cover.jpg", "-i", preview, "-i", video)
    streams = ("-map", 0, "-map", 1, "-map", 2, "-c", "copy", "-disposition:0", "attached_pic")
    ffmpeg(*inputs, *streams, tmp_path / "all.mp4")
    assert read_video(tmp_path / "all.mp4")[0].info == VideoInfo(160, 96, 25, 10, 0.4)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_still_picture_is_a_video_of_one_frame(tmp_path, kind):
    Image.fromarray(scenery(0)).save(tmp_path / "100%d.mp4", kind)
    reader, (frame,) = read_video(tmp_path / "100%d.mp4")
    assert (reader.info.frame_count, reader.error, frame.time_s) == (1, None, 0)
    assert difference(frame.rgb, scenery(0)) < 8


def shades(count):
    """Pictures whose brightness is their index."""
    return (np.full((32, 48, 3), index, np.uint8) for index in range(count))


def write_shades(path, count, **options):
    return write_video(path, shades(count), codec="ffv1", pixel_format="bgr0", **options)


def test_clips_hold_the_pictures_on_show_at_even_steps(tmp_path):
    with VideoReader(str(write_shades(tmp_path / "a.mkv", 115)), fps=5, clips=True) as reader:
        groups = list(reader.groups())
    assert [[frame.index for frame in group.frames] for group in groups] == [
        list(range(0, 50, 5)),
        list(range(50, 100, 5)),
        [100, 105, 110],
    ]
    assert groups[0].clip.times_s.tolist() == (np.arange(CLIP_FRAMES) / 4 + 0.125).tolist()
    for group in groups:
        assert group.clip.rgb.shape == (CLIP_FRAMES, CLIP_SHORT_SIDE, 384, 3)
        assert np.diff(group.clip.times_s) == pytest.approx(0.25)
        expected = np.minimum(np.floor(group.clip.times_s * 25), 114)
        assert group.clip.rgb[:, 9, 9, 0] == pytest.approx(expected, abs=1)


def test_clips_are_full_in_a_short_video_and_across_a_long_pause(tmp_path):
    path = write_shades(tmp_path / "a.mkv", 3, times_s=[0, 1, 3600])
    with VideoReader(str(path), fps=5, clips=True) as reader:
        first, second = reader.groups()
    assert [len(first.frames), len(second.frames)] == [2, 1]
    assert first.clip.rgb[:, 9, 9, 0].tolist() == [0] * 4 + [1] * 4
    assert second.clip.rgb[:, 9, 9, 0].tolist() == [1] * 7 + [2]
    with VideoReader(str(write_shades(tmp_path / "b.mkv", 1)), fps=5, clips=True) as reader:
        (only,) = reader.groups()
    assert len(only.clip.rgb) == CLIP_FRAMES


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_display_from_a_time_equals_the_tail_of_the_whole(tmp_path, name):
    path = write_video(tmp_path / name, moving_square(120), fps=10, options={"g": "15"})
    whole, tail = (list(displayed_frames(str(path), start_s=start_s)) for start_s in (0, 9.05))
    assert [time_s for time_s, _ in whole] == pytest.approx(np.arange(120) / 10)
    for (time_s, rgb), (expected_s, expected) in zip(tail, whole[90:], strict=True):
        assert time_s == expected_s and np.array_equal(rgb, expected)
