"""A video's pictures, as the tables saw them."""

import math
from collections.abc import Iterator

import numpy as np

from vidgraph.explore.sources import Source
from vidgraph.explore.videos import Video
from vidgraph.schemas.errors import VideoError
from vidgraph.stages.decode import displayed_frames

_BACKDROP_RGB = (22, 27, 34)
_ROUNDING_S = 1e-6


def read_pictures(
    video: Video, source: Source | None, start_s: float = 0, end_s: float = math.inf
) -> Iterator[tuple[float, np.ndarray]]:
    """(time_s, RGB) of every frame in the span. Without a source, a plain backdrop."""
    end_s = min(end_s, video.duration_s) - _ROUNDING_S
    if source is None:
        backdrop = np.full((video.height, video.width, 3), _BACKDROP_RGB, np.uint8)
        frames = range(math.ceil((start_s - _ROUNDING_S) * video.fps), math.ceil(end_s * video.fps))
        yield from ((frame / video.fps, backdrop) for frame in frames)
        return
    with source.open() as file:
        for time_s, rgb in displayed_frames(file, start_s=start_s):
            if time_s >= end_s:
                return
            if rgb.shape[:2] != (video.height, video.width):
                raise VideoError(
                    f"The video is not the one that was run: it is {rgb.shape[1]}x{rgb.shape[0]}, "
                    f"not {video.width}x{video.height}."
                )
            yield time_s, rgb
