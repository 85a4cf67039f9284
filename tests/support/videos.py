"""Small generated videos."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from vidgraph.stages.decode import VideoReader


def scenery(seed, width=160, height=96):
    """Smooth random colours, which compress well and differ from seed to seed."""
    cells = np.random.default_rng(seed).integers(0, 256, (height // 16 + 1, width // 16 + 1, 3))
    return np.array(Image.fromarray(cells.astype(np.uint8)).resize((width, height), Image.BICUBIC))


def moving_square(count, width=160, height=96, seed=0):
    """Pictures of a white square that crosses the upper half of still scenery."""
    background, side = scenery(seed, width, height), height // 4
    for index in range(count):
        picture = background.copy()
        left = index * 2 % (width - side)
        picture[side // 2 : side // 2 + side, left : left + side] = 255
        yield picture


def write_video(
    path,
    pictures,
    *,
    fps=25,
    codec="libx264",
    pixel_format="yuv420p",
    times_s=None,
    options=None,
    container_options=None,
    prepare=None,
):
    """Encode RGB pictures. `prepare(stream)` may set the stream up before the first one."""
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, rate=Fraction(fps).limit_denominator(1001))
        encoder = stream.codec_context
        encoder.pix_fmt = pixel_format
        encoder.options = options or (
            {"preset": "veryfast", "crf": "16"} if codec == "libx264" else {}
        )
        encoder.thread_count = 1
        tick = Fraction(1, 1000) if times_s is not None else 1 / encoder.framerate
        encoder.time_base = tick
        for index, picture in enumerate(pictures):
            if index == 0:
                encoder.height, encoder.width = picture.shape[:2]
                if prepare:
                    prepare(stream)
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
            frame.pts = index if times_s is None else round(times_s[index] * 1000)
            frame.time_base = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_video(source, *, fps=5, **options):
    """The exhausted reader of a path or an open file, and its analysed frames."""
    source = str(source) if isinstance(source, Path) else source
    with VideoReader(source, fps=fps, **options) as reader:
        return reader, [frame for group in reader.groups() for frame in group.frames]
