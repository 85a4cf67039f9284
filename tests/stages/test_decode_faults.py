"""Files that are damaged, cut short, or no video at all."""

import io
import socket
import wave

import av
import numpy as np
import pytest
from PIL import Image
from support.videos import moving_square, read_video, write_video

from vidgraph.schemas.errors import VideoError

KEYFRAMES = {"g": "10", "crf": "16", "preset": "veryfast"}
CONTAINERS = {
    "a.mp4": {"movflags": "faststart"},
    "fragments.mp4": {"movflags": "frag_keyframe+empty_moov"},
    "a.mkv": {},
    "a.avi": {},
    "a.flv": {},
    "a.ts": {},
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Four seconds of video in each container, as bytes."""
    folder = tmp_path_factory.mktemp("whole")
    return {
        name: write_video(
            folder / name, moving_square(100), options=KEYFRAMES, container_options=options
        ).read_bytes()
        for name, options in CONTAINERS.items()
    }


def packet_places(data):
    with av.open(io.BytesIO(data)) as container:
        return [(packet.pos, packet.size) for packet in container.demux() if packet.size]


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_whole_file_is_not_partial(whole, name):
    reader, _ = read_video(io.BytesIO(whole[name]))
    assert (reader.error, reader.info.frame_count) == (None, 100)


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_file_cut_inside_a_frame_keeps_what_decodes(whole, name):
    position, size = packet_places(whole[name])[60]
    reader, frames = read_video(io.BytesIO(whole[name][: position + size // 2]))
    assert 58 <= reader.info.frame_count <= 61 and len(frames) >= 12
    assert f"stopped at {reader.info.duration_s:.2f} s" in reader.error


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
def test_a_file_cut_between_frames_is_partial_though_nothing_fails(whole, name):
    position, _ = packet_places(whole[name])[60]
    reader, _ = read_video(io.BytesIO(whole[name][:position]))
    assert "truncated" in reader.error and "after 60 frames" in reader.error


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_download_that_ends_in_zeros_is_partial(whole, name):
    position, _ = packet_places(whole[name])[50]
    reader, _ = read_video(io.BytesIO(whole[name][:position].ljust(len(whole[name]), b"\0")))
    assert reader.info.frame_count == 50 and "stopped at 2.00 s" in reader.error


@pytest.mark.parametrize(
    "name, codec, pixel_format",
    [("a.wmv", "wmv2", "yuv420p"), ("a.ogv", "libvpx", "yuv420p"), ("a.gif", "gif", "rgb8")],
)
def test_older_formats_are_known_to_be_cut_short(tmp_path, name, codec, pixel_format):
    path = write_video(tmp_path / name, moving_square(100), codec=codec, pixel_format=pixel_format)
    data = path.read_bytes()
    assert read_video(path)[0].error is None
    assert "truncated" in read_video(io.BytesIO(data[: len(data) * 2 // 3]))[0].error


def test_a_title_in_another_encoding_is_harmless(whole):
    data = whole["a.mkv"].replace(b"Lavf", b"\xe9\xff\xfe\xe9")
    assert read_video(io.BytesIO(data))[0].info.frame_count == 100


def test_decoding_goes_on_after_damage_and_times_stay_right(whole):
    data = bytearray(whole["a.mp4"])
    position, size = packet_places(data)[30]
    data[position : position + size] = bytes(size)
    reader, frames = read_video(io.BytesIO(data))
    _, expected = read_video(io.BytesIO(whole["a.mp4"]))
    assert "damaged near 1." in reader.error and "went on to 4.00 s" in reader.error
    for frame, clean in zip(frames[-10:], expected[-10:], strict=True):
        assert frame.time_s == clean.time_s and np.array_equal(frame.rgb, clean.rgb)


def test_a_recording_that_begins_between_keyframes_is_whole(whole):
    position, _ = packet_places(whole["a.ts"])[4]
    reader, _ = read_video(io.BytesIO(whole["a.ts"][position:]))
    assert (reader.error, reader.info.frame_count) == (None, 90)


@pytest.mark.parametrize("name", CONTAINERS)
def test_random_damage_gives_frames_in_order_or_a_clear_error(whole, name):
    random = np.random.default_rng(0)
    for _ in range(12):
        data = np.frombuffer(whole[name], np.uint8).copy()
        places = random.integers(random.choice([800, len(data)]), size=random.choice([3, 100]))
        data[places] = random.integers(256, size=len(places))
        try:
            reader, frames = read_video(io.BytesIO(data.tobytes()))
        except VideoError as error:
            assert "\n" not in str(error)
            continue
        assert (np.diff([(frame.index, frame.time_s) for frame in frames], axis=0) > 0).all()
        assert 0 <= frames[-1].time_s < reader.info.duration_s
        assert frames[-1].index < reader.info.frame_count


def silence():
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16000))
    return file.getvalue()


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "empty"),
        (b"<html>403 Forbidden</html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"some notes\n" * 100, "Not a video"),
        (silence(), "only audio"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_without_video_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(VideoError, match=cause):
        read_video(tmp_path / "a.mp4")


def test_an_mp4_without_its_index_and_a_missing_file(tmp_path):
    data = write_video(tmp_path / "a.mp4", moving_square(20)).read_bytes()
    with pytest.raises(VideoError, match="moov"):
        read_video(io.BytesIO(data[: len(data) // 2]))
    with pytest.raises(VideoError, match="No such file"):
        read_video(tmp_path / "b.mp4")


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
@pytest.mark.parametrize(
    "playlist",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile {}\n",
    ],
)
def test_a_playlist_opens_no_other_file_or_address(tmp_path, monkeypatch, whole, name, playlist):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.ts").write_bytes(whole["a.ts"])
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for target in ("other.ts", f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"):
            (tmp_path / name).write_text(playlist.format(target))
            with pytest.raises(VideoError, match="playlist"):
                read_video(tmp_path / name)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_name_that_looks_like_a_protocol_is_a_file_name(tmp_path, monkeypatch, whole):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "concat:a|b.mp4").write_bytes(whole["a.mp4"])
    assert read_video("concat:a|b.mp4")[0].info.frame_count == 100


@pytest.mark.parametrize("size", [(9000, 9000), (20000, 16)])
def test_a_huge_picture_is_refused(tmp_path, size):
    Image.new("1", size).save(tmp_path / "a.mp4", "PNG")
    with pytest.raises(VideoError, match=f"{size[0]}x{size[1]}, and the limit is"):
        read_video(tmp_path / "a.mp4")


def test_a_failing_store_is_not_blamed_on_the_video(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (40, 96, 160, 3), np.uint8)
    path = write_video(tmp_path / "a.mkv", noise, codec="ffv1")

    class Flaky(io.BytesIO):
        def read(self, size):
            if self.tell() > path.stat().st_size // 2:
                raise ConnectionError("reset")
            return super().read(size)

    with pytest.raises(ConnectionError):
        read_video(Flaky(path.read_bytes()))
