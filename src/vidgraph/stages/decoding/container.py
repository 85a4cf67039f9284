"""Opening a file that nobody has checked, choosing its video stream, and seeing if it is whole."""

import os
from types import SimpleNamespace
from typing import Any, BinaryIO, cast

import av
from av.container import InputContainer
from av.stream import Disposition

from vidgraph.schemas.errors import VideoError
from vidgraph.stages.decoding import truncation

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
# PyAV 18 fails on a title that is not UTF-8 unless told not to. PyAV 19 has no such argument.
_LENIENT_METADATA: dict[str, Any] = (
    {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
)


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
        self._head = file.read(truncation.HEAD_BYTES)
        file.seek(0)
        self.container = self._open(file)
        try:
            self.stream = self._choose_stream()
        except VideoError:
            self.container.close()
            raise
        self.format_name = self.container.format.name.split(",")[0]
        self._file = file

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
                buffer_size=1 << 18,
                **_LENIENT_METADATA,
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
                stream.codec_context.width * stream.codec_context.height,
            ),
        )
        check_picture_size(stream.codec_context.width, stream.codec_context.height)
        # Decoders pad their buffers, so this limit on later frames is a little wider.
        stream.codec_context.options = {"max_pixels": str(MAX_PIXELS * 9 // 8)}
        return stream

    def stated_length(self) -> tuple[int, float]:
        """The header's frame count and duration in seconds. Either is 0 if unknown."""
        stream = self.stream
        if stream.frames >= self._size:  # an AVI that was written to a pipe states a billion
            return 0, 0.0
        if stream.duration and stream.time_base:
            return stream.frames, max(float(stream.duration * stream.time_base), 0)
        return stream.frames, max((self.container.duration or 0) / av.time_base, 0)

    def is_cut_short(self, packets_end_s: float) -> bool:
        """Call it once every packet is read, with the time at which the last one ends."""
        stated_size = truncation.stated_size(self.format_name, self._head, self.stream)
        if (stated_size or 0) > self._size or truncation.lacks_end_mark(
            self.format_name, self._file
        ):
            return True
        # A download that was allocated in advance has its full size and ends in zeros.
        states_duration = self.format_name in ("flv", "mxf") or (
            self.format_name in ("matroska", "avi", "asf") and stated_size is not None
        )
        return states_duration and truncation.falls_short_of_duration(self.container, packets_end_s)
