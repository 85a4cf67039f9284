"""Opening a file that nobody has checked, choosing its video stream, and seeing if it is whole."""

import os
from types import SimpleNamespace
from typing import BinaryIO, cast

import av
from av.container import InputContainer
from av.stream import Disposition

from vidgraph.schemas.errors import VideoError

MAX_PIXELS = 8192 * 8192
MAX_SIDE = 16384

# Self-contained formats only. Playlists, concat scripts and image patterns name other files.
# Sound formats are here so that a misnamed one is reported as such.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,live_flv,asf,ogg,mxf,nut,dv,rm,wtv,gxf,dhav,ivf,swf,"
    "yuv4mpegpipe,gif,gif_pipe,apng,h261,h263,h264,hevc,vvc,av1,obu,vc1,m4v,mpegvideo,mjpeg,"
    "mpjpeg,dnxhd,jpeg_pipe,png_pipe,webp_pipe,bmp_pipe,mp3,wav,flac,aac"
)
_NOT_FOOTAGE = Disposition.attached_pic | Disposition.timed_thumbnails
_SIGNATURES = (
    (
        (b"#extm3u", b"ffconcat", b"<mpd", b"[playlist]", b"<asx"),
        "a playlist that names other files",
    ),
    ((b"<html", b"<!doctype", b"<?xml"), "a web page, perhaps from a download that failed"),
    ((b"git-lfs.github",), "a Git LFS pointer; `git lfs pull` fetches the video"),
    ((b"ftyp",), "an MP4 or MOV without a readable index (moov atom), perhaps cut short"),
)
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_DURATION_SLACK_S = 1.0


def check_picture_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise VideoError(
            f"The picture is {width}x{height}, and the limit is {MAX_PIXELS // 10**6} megapixels "
            f"and {MAX_SIDE} pixels a side. Scale the video down."
        )


class VideoFile:
    """An open container and the stream that a player would show."""

    def __init__(self, file: BinaryIO) -> None:
        self._size = file.seek(0, os.SEEK_END)
        if not self._size:
            raise VideoError("The file is empty.")
        file.seek(0)
        self._head = file.read(1024)
        file.seek(0)
        self.container = self._open(file)
        try:
            self.stream = self._choose_stream()
        except VideoError:
            self.container.close()
            raise
        self.format_name = self.container.format.name.split(",")[0]

    def _open(self, file: BinaryIO) -> InputContainer:
        # Without a name, FFmpeg judges by content alone, and sees no pattern in `100%d.jpg`.
        nameless = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
        try:
            return av.open(
                cast(BinaryIO, nameless),
                "r",
                container_options={"format_whitelist": _FORMATS, "protocol_whitelist": "none"},
                # Probing decodes a frame. This keeps it from allocating an absurd one.
                options={"max_pixels": str(4 * MAX_PIXELS)},
                metadata_errors="replace",
                buffer_size=1 << 18,
            )
        except av.FFmpegError as error:
            for marks, kind in _SIGNATURES:
                if any(mark in self._head.lower() for mark in marks):
                    raise VideoError(f"Not a usable video: the file is {kind}.") from error
            raise VideoError(f"Not a video in a known format: {error.strerror}.") from error

    def _choose_stream(self) -> av.VideoStream:
        streams = self.container.streams
        footage = [stream for stream in streams.video if not stream.disposition & _NOT_FOOTAGE]
        if not footage:
            only = ", only audio" if streams.audio else ""
            raise VideoError(f"The file has no video stream{only}.")
        decodable = [stream for stream in footage if stream.codec_context is not None]
        if not decodable:
            raise VideoError("The video's codec is unknown or encrypted: FFmpeg cannot decode it.")
        stream = max(
            decodable,
            key=lambda stream: (
                stream.frames != 1,
                bool(stream.disposition & Disposition.default),
                stream.width * stream.height,
            ),
        )
        check_picture_size(stream.width, stream.height)
        # Decoders pad their buffers, so this limit on later frames is a little wider.
        stream.codec_context.options = {"max_pixels": str(MAX_PIXELS * 9 // 8)}
        return stream

    @property
    def stated_duration_s(self) -> float | None:
        if self.stream.duration and self.stream.time_base:
            return float(self.stream.duration * self.stream.time_base)
        return self.container.duration / av.time_base if self.container.duration else None

    def is_cut_short(self, last_packet_end_s: float) -> bool:
        """Whether the header promises more than was there. Most demuxers just stop, silently.

        `last_packet_end_s` is over all streams, since the sound may outlast the picture.
        """
        stated_size = self._stated_size()
        if stated_size is not None and stated_size > self._size:
            return True
        # A download that was allocated in advance has its full size and ends in zeros. A live
        # Matroska recording states no size, and its duration is a guess.
        states_duration = self.format_name in ("flv", "asf", "mxf") or (
            self.format_name in ("matroska", "avi") and stated_size is not None
        )
        duration_s = (self.container.duration or 0) / av.time_base
        return states_duration and duration_s > last_packet_end_s + _DURATION_SLACK_S

    def _stated_size(self) -> int | None:
        if self.format_name == "mov" and len(entries := self.stream.index_entries):
            last = entries[len(entries) - 1]
            return last.pos + last.size
        if self.format_name == "avi":
            riff_size = int.from_bytes(self._head[4:8], "little")
            return riff_size if 0 < riff_size < 0xFFFFFFFF else None
        if self.format_name == "matroska" and (rest := self._head.partition(_MATROSKA_SEGMENT)[2]):
            # An EBML number: leading zeros give its length, and all ones mean "unknown".
            length = 9 - rest[0].bit_length()
            unknown = (1 << 7 * length) - 1
            size = int.from_bytes(rest[:length]) & unknown
            return None if size == unknown else len(self._head) - len(rest) + length + size
        return None
