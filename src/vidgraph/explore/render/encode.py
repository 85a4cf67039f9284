"""Pictures in, an MP4 that plays in any browser out."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from vidgraph.schemas.errors import VideoError
from vidgraph.store.rendered import RENDER_MARK

_TIME_BASE = Fraction(1, 360_000)  # every common frame rate divides it
_BT709 = 1


def write_mp4(
    pictures: Iterable[tuple[float, np.ndarray]], path: Path, *, fps: float, quality: int
) -> None:
    """H.264 from (time_s, RGB), keeping the times. `quality` is x264's CRF: lower is better.

    An odd side gets one more row or column, since browsers play only even ones.
    """
    pictures = iter(pictures)
    if (first := next(pictures, None)) is None:
        raise VideoError("The video has no frame in this span.")
    height, width = first[1].shape[:2]
    rate = Fraction(fps).limit_denominator(1001) or Fraction(1, 1001)
    convert = VideoReformatter()
    with av.open(str(path), "w", "mp4", container_options={"movflags": "+faststart"}) as container:
        container.metadata["comment"] = RENDER_MARK
        stream = container.add_stream("libx264", rate, {"crf": str(quality), "preset": "veryfast"})
        stream.width, stream.height = width + width % 2, height + height % 2
        stream.pix_fmt = "yuv420p"
        stream.time_base = stream.codec_context.time_base = _TIME_BASE
        stream.codec_context.gop_size = max(1, round(2 * fps))  # for quick seeking
        stream.codec_context.colorspace = _BT709
        stream.codec_context.color_primaries = ColorPrimaries.BT709
        stream.codec_context.color_trc = ColorTrc.BT709
        stream.codec_context.color_range = ColorRange.MPEG

        def mux(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = round(1 / rate / _TIME_BASE)  # only the last one's counts
                container.mux(packet)

        pts = -1
        # The first picture is shown from 0, even where the source's sound starts before it.
        for time_s, rgb in chain([(0.0, first[1])], pictures):
            if width % 2 or height % 2:
                rgb = np.pad(rgb, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
            frame = convert.reformat(
                av.VideoFrame.from_ndarray(rgb, "rgb24"),
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
            )
            frame.pts = pts = max(pts + 1, round(time_s / _TIME_BASE))
            frame.time_base = _TIME_BASE
            mux(frame)
        mux(None)
