"""How each video's pictures reach its page: as a copy, a preview, a link, or not at all."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import av
import numpy as np
from PIL import Image

from vidgraph.explore.destinations import replacing
from vidgraph.explore.render.encode import write_mp4
from vidgraph.explore.render.footage import read_pictures
from vidgraph.explore.report.site import Site
from vidgraph.explore.sources import Source, Sources, has_pixels
from vidgraph.explore.videos import Video
from vidgraph.schemas.errors import VideoError
from vidgraph.stages.decoding.container import VideoFile
from vidgraph.store.filesystems import is_remote

MAX_VIDEOS = 200
MAX_BYTES = 2 << 30
MAX_ENCODED_S = 300
_PREVIEW_SIDE = 960
_PREVIEW_QUALITY = 25
_POSTER_SIDE = 480
_LINKED_SUFFIXES = (".mp4", ".m4v", ".mov", ".webm")
_MAX_START_S = 0.02


@dataclass(frozen=True, slots=True)
class Media:
    """Addresses as a video's page needs them."""

    url: str | None = None
    poster: str | None = None  # relative to the report's folder
    note: str | None = None  # why there is no video, or what to say if it does not play
    silent: bool = False


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True, slots=True)
class _Probe:
    keeps_time: bool  # a browser's clock for it is that of the tables
    plays_anywhere: bool
    has_sound: bool


def _probe(source: Source) -> _Probe:
    with source.open() as data:
        file = VideoFile(data)
        with file.container as container:
            codec = file.stream.codec_context
            start_s = (file.stream.start_time or 0) * float(file.stream.time_base or 0)
            sound = {a.codec_context and a.codec_context.name for a in container.streams.audio}
            return _Probe(
                keeps_time=abs(start_s) < _MAX_START_S and len(container.streams.video) == 1,
                plays_anywhere=file.format_name == "mov"
                and codec.name == "h264"
                and codec.pix_fmt in ("yuv420p", "yuvj420p")
                and sound <= {"aac", "mp3float"},
                has_sound=bool(sound),
            )


def _copy_without_tags(source: Source, path: Path) -> None:
    """Picture and sound as they are. A report is for sharing, and tags can say where one lives."""
    with source.open() as data:
        file = VideoFile(data)
        options = {"movflags": "+faststart"}
        with file.container as original, av.open(str(path), "w", "mp4", options) as copy:
            wanted = (file.stream, *original.streams.audio)
            picture = copy.add_stream_from_template(file.stream)
            if aspect := file.stream.sample_aspect_ratio:  # the template has only the codec's
                picture.codec_context.sample_aspect_ratio = aspect
            copies = [picture, *map(copy.add_stream_from_template, original.streams.audio)]
            by_index = {stream.index: own for stream, own in zip(wanted, copies, strict=True)}
            for packet in original.demux(wanted):
                if packet.size:
                    packet.stream = by_index[packet.stream_index]
                    copy.mux(packet)


def _shrink(rgb: np.ndarray, side: int) -> Image.Image:
    image = Image.fromarray(rgb)
    if (scale := side / max(image.size)) >= 1:
        return image
    width, height = (max(2, 2 * round(length * scale / 2)) for length in image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=1.0)


class MediaFolder:
    """With `auto`, videos are included until a budget is spent. The rest play where they lie."""

    def __init__(self, site: Site, mode: str, sources: Sources) -> None:
        self._site = site
        self._mode = mode
        self._sources = sources
        budgets = (MAX_VIDEOS, MAX_BYTES, MAX_ENCODED_S) if mode == "auto" else (math.inf,) * 3
        self._videos_left, self._bytes_left, self._encoded_s_left = map(float, budgets)
        self._left_out = 0
        self._faults: list[str] = []

    def add(self, video: Video, poster_s: float) -> Media:
        if not has_pixels(video):
            return Media(note="This run had tracks but no video.")
        if self._mode == "none":
            return Media(note="This report was made without videos.")
        suffix = PurePosixPath(video.uri).suffix.lower()
        can_link = not is_remote(video.uri) and suffix in _LINKED_SUFFIXES
        url = None
        try:
            if can_link or self._videos_left:
                source = self._sources.find(video)
                probe = _probe(source)
                if self._videos_left and (media := self._include(video, source, probe, poster_s)):
                    return media
                if can_link and probe.keeps_time:
                    url = Path(source.path).as_uri()
        except VideoError as error:
            self._faults.append(f"{video.name}: {error}")
            return Media(note=str(error))
        self._left_out += 1
        return Media(url, note="This video is not included in the report.")

    def warnings(self) -> Iterator[str]:
        if self._faults:
            count = len(self._faults)
            yield f"{count:,} of the pages show boxes without pictures, such as {self._faults[0]}"
        if self._left_out:
            yield (
                f"To keep the report small, {self._left_out:,} of the videos are not in it. Local "
                "MP4, MOV and WebM files still play on this computer. --media all includes all."
            )

    def _include(
        self, video: Video, source: Source, probe: _Probe, poster_s: float
    ) -> Media | None:
        # A file of such a name is whole and current, so a second report reuses it.
        identity = f"{video.video_id} {video.frame_count} {source.size} {source.modified_ns}"
        plays = probe.plays_anywhere and probe.keeps_time and video.status == "done"
        may_copy = plays and source.size <= self._bytes_left
        may_encode = video.duration_s <= self._encoded_s_left
        if not (may_copy or may_encode):
            return None
        self._videos_left -= 1

        poster = f"media/{short_hash(f'{identity} {poster_s}')}.jpg"
        if not (path := self._site.claim(poster)).exists():
            if (picture := next(read_pictures(video, source, poster_s), None)) is None:
                raise VideoError("The video is shorter than the one that was run.")
            with replacing(path) as temporary:
                _shrink(picture[1], _POSTER_SIDE).save(temporary, "JPEG", quality=80)
        copy = self._copy(source, identity) if may_copy else None
        if not (copy or may_encode):
            return None
        name = copy or self._preview(video, source, identity)
        silent = not (copy and probe.has_sound)
        return Media(f"../{name}", poster, "This browser cannot play the video.", silent)

    def _copy(self, source: Source, identity: str) -> str | None:
        name = f"media/{short_hash(f'{identity} copy')}.mp4"
        if not (path := self._site.claim(name)).exists():
            try:
                with replacing(path) as temporary:
                    _copy_without_tags(source, temporary)
            except av.FFmpegError:  # the muxer refuses some files that play, as for a repeated time
                return None
        self._bytes_left -= source.size
        return name

    def _preview(self, video: Video, source: Source, identity: str) -> str:
        self._encoded_s_left -= video.duration_s
        name = f"media/{short_hash(f'{identity} preview')}.mp4"
        if not (path := self._site.claim(name)).exists():
            pictures = read_pictures(video, source)
            small = ((t, np.asarray(_shrink(rgb, _PREVIEW_SIDE))) for t, rgb in pictures)
            with replacing(path) as temporary:
                write_mp4(small, temporary, fps=video.fps, quality=_PREVIEW_QUALITY)
        return name
