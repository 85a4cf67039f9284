from pathlib import Path

import av
import numpy as np
import pytest
from PIL import ImageColor
from support.corpora import STREET, STREET_RELATIONS, Mover, film, video_tables, write_filmed
from support.outputs import write_output
from support.videos import write_video

import vidgraph
from vidgraph.explore.render.overlay import Overlay
from vidgraph.explore.render.shapes import pill
from vidgraph.explore.timeline import PALETTE, Appearance, load_timeline
from vidgraph.schemas.errors import UsageError


def decode(path):
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    return [frame.time for frame in frames], [frame.to_ndarray(format="rgb24") for frame in frames]


def has_colour(pixels, colour):
    """Compression halves the colour of a thin line, so the hue need only be near."""
    return np.abs(pixels.astype(int) - ImageColor.getrgb(colour)).max(axis=-1).min() < 70


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": (320, 400), "rotated": True},
        {"size": (321, 241), "pixel_format": "yuv444p"},
        {"name": "street.avi", "codec": "mpeg4"},
    ],
    ids=["plain", "rotated", "odd size", "old codec"],
)
def test_boxes_follow_the_picture_on_every_frame_of_a_file_for_browsers(tmp_path, cli, options):
    out, source = write_filmed(tmp_path, **options)
    path = tmp_path / "drawn.mp4"
    assert cli("render", out, source.name, "-o", path, "--relations", 0) == (0, f"{path}\n", "")
    width, height = options.get("size", (320, 240))
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.pix_fmt, stream.average_rate) == (
            "h264",
            "yuv420p",
            10,
        )
        assert (stream.width, stream.height) == (width + width % 2, height + height % 2)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    times_s, pictures = decode(path)
    assert times_s == pytest.approx(np.arange(40) / 10)
    for time_s, picture in list(zip(times_s, pictures, strict=True))[:39]:
        left, _, right, _ = STREET[0].box_at(time_s).round().astype(int)
        assert picture[80, left + 6 : right - 6].min() > 200
        assert has_colour(picture[80, left - 1 : left + 1], PALETTE[0])
        assert has_colour(picture[80, right - 1 : right + 2], PALETTE[0])


def test_a_variable_frame_rate_is_kept(tmp_path):
    times_s = [0, 0.1, 0.2, 1.5, 1.6, 3.9]
    source = write_video(tmp_path / "v.mkv", list(film(STREET))[:6], times_s=times_s)
    corpus = vidgraph.open(write_output(tmp_path / "out", [video_tables("v", source, STREET)]))
    assert decode(corpus.render("v", tmp_path / "drawn.mp4"))[0] == pytest.approx(times_s)


def test_a_run_without_pixels_is_drawn_on_a_backdrop(tmp_path):
    tables = video_tables("v", "/tracks/v.json", STREET, STREET_RELATIONS)
    corpus = vidgraph.open(write_output(tmp_path / "out", [tables]))
    _, pictures = decode(corpus.render("v", tmp_path / "drawn.mp4", start_s=1, end_s=2))
    assert len(pictures) == 10
    assert has_colour(pictures[0][80, 49:51], PALETTE[0])


def test_a_missing_or_changed_source_is_refused_and_a_moved_one_can_be_named(tmp_path):
    out, source = write_filmed(tmp_path)
    corpus, path = vidgraph.open(out), tmp_path / "drawn.mp4"
    moved = source.rename(tmp_path / "moved.mp4")
    with pytest.raises(UsageError, match=r"missing.*--source"):
        corpus.render("street", path)
    write_video(source, film(STREET, duration_s=1))
    with pytest.raises(UsageError, match="changed since the run"):
        corpus.render("street", path)
    assert not path.exists()
    assert len(decode(corpus.render("street", path, source=moved))[0]) == 40
    with pytest.raises(UsageError, match="is the source"):
        corpus.render("street", moved, source=moved, overwrite=True)


def test_only_an_earlier_rendering_is_replaced_unasked(tmp_path):
    out, source = write_filmed(tmp_path)
    corpus, original = vidgraph.open(out), source.read_bytes()
    with pytest.raises(UsageError, match="is an input"):
        corpus.render("street", source, overwrite=True)
    (tmp_path / "holiday.mp4").write_bytes(original)
    with pytest.raises(UsageError, match="--overwrite"):
        corpus.render("street", tmp_path / "holiday.mp4")
    assert source.read_bytes() == (tmp_path / "holiday.mp4").read_bytes() == original
    for end_s in (0.5, 1):
        path = corpus.render("street", tmp_path / "drawn.mp4", end_s=end_s)
    assert len(decode(path)[0]) == 10


def test_clips_are_cut_from_a_querys_hits(tmp_path, cli):
    out, _ = write_filmed(tmp_path)
    assert cli("query", out, "car * *", "--clips", tmp_path / "clips")[0] == 0
    names = sorted(path.name for path in (tmp_path / "clips").iterdir())
    assert names == ["001-street-2.0s.mp4", "002-street-1.0s.mp4"]
    times_s, pictures = decode(tmp_path / "clips" / names[0])
    assert times_s == pytest.approx(np.arange(25) / 10)  # from half a second before the hit
    left = round(STREET[0].box_at(1.5)[0])
    assert pictures[0][80, left - 8].max() < 50 < pictures[0][80, left + 8].min()
    assert "Clips need" in cli("query", out, "--sql", "SELECT 1", "--clips", tmp_path / "more")[2]


def test_a_crowd_hides_little_of_the_picture(tmp_path):
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, (1200, 560), (60, 2))
    movers = [Mover(i, "person", (x, y, x + 60, y + 150)) for i, (x, y) in enumerate(corners)]
    relations = [(i, "walk_left", i + 1, 0, 4, 0.9 - i / 100) for i in range(59)]
    tables = video_tables("v", "/v.json", movers, relations, size=(1280, 720))
    corpus = vidgraph.open(write_output(tmp_path, [tables]))
    timeline = load_timeline(corpus.database, corpus.videos.one("v"))
    picture = Overlay(timeline, count=3)(1, np.zeros((720, 1280, 3), np.uint8))
    assert 0.02 < picture.any(axis=-1).mean() < 0.1
    assert set(timeline.colours.values()) == set(PALETTE)


def test_steadying_removes_jitter_but_not_motion():
    times_s = np.array([0, 0.2, 0.4, 0.9, 1.0, 1.2])
    moving = np.array([0, 0, 100, 100]) + 500 * times_s[:, None]
    jitter = np.array([1, -1, 1, -1, 1, -1])[:, None]

    def steadied(boxes):
        return Appearance(0, 0, 1.4, 0, 14, times_s, boxes).steadied().boxes_xyxy

    np.testing.assert_allclose(steadied(moving), moving)
    np.testing.assert_allclose(steadied(moving + jitter)[1:-1], moving[1:-1], atol=1e-9)
    assert np.abs(steadied(moving + 40 * jitter) - moving - 40 * jitter).max() <= 3 + 1e-9


def test_letters_beyond_ascii_are_drawn():
    if not any(Path("/usr/share/fonts").rglob("DejaVuSans.ttf")):
        pytest.skip("needs DejaVu Sans")
    assert len({pill(((letter, "#000"),), "#fff", 12).tobytes() for letter in "éüж"}) == 3
