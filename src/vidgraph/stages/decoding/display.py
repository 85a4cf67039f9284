"""From a decoded frame to RGB as a player shows it: upright, at display aspect, in SDR."""

import av
import numpy as np
from av.filter import Graph

from vidgraph.stages.decoding.container import check_picture_size
from vidgraph.stages.decoding.hdr import HDR_TRANSFERS, tone_map
from vidgraph.stages.decoding.source_frames import Picture

Filter = tuple[str, str | None]

# FFmpeg's numbers for the matrices that its scaler converts. Others are read as unspecified.
_KNOWN_MATRICES = frozenset({0, 1, 2, 4, 5, 6, 7, 9})
_UNSPECIFIED = 2


def clear_unknown_matrix(frame: av.VideoFrame) -> None:
    """Some cameras write reserved values, which the scaler would refuse."""
    if frame.colorspace not in _KNOWN_MATRICES:
        frame.colorspace = _UNSPECIFIED


class Display:
    """The orientation and size of a video, both set by its first picture."""

    def __init__(self, first: Picture) -> None:
        a, b, c, d = 1, 0, 0, 1
        if (matrix := first.frame.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        # The matrix sends (x, y) to (ax + cy, bx + dy). Odd angles go to the nearest right angle.
        self._transposed = abs(b) + abs(c) > abs(a) + abs(d)
        x_sign, y_sign = (c, b) if self._transposed else (a, d)
        steps = (
            (self._transposed, ("transpose", "cclock_flip")),
            (x_sign < 0, ("hflip", None)),
            (y_sign < 0, ("vflip", None)),
        )
        self.turn: list[Filter] = [step for needed, step in steps if needed]
        self.width, self.height = self.size_of(first)
        check_picture_size(self.width, self.height)

    def size_of(self, picture: Picture) -> tuple[int, int]:
        width = max(1, round(picture.frame.width * picture.pixel_aspect))
        height = picture.frame.height
        return (height, width) if self._transposed else (width, height)


class RgbConverter:
    """Converts pictures to one size. A picture of another shape gets black bars, as in a player."""

    def __init__(self, display: Display, width: int, height: int) -> None:
        self._display = display
        self._size = (width, height)
        self._graphs: dict[tuple[object, ...], Graph] = {}

    def __call__(self, picture: Picture) -> np.ndarray:
        frame = picture.frame
        clear_unknown_matrix(frame)
        kind = (frame.width, frame.height, frame.format.name, picture.pixel_aspect)
        key = (*kind, frame.interlaced_frame)
        if key not in self._graphs:
            # Broadcasts switch between interlaced and progressive frames, so both are kept.
            self._graphs = {k: graph for k, graph in self._graphs.items() if k[:-1] == key[:-1]}
            self._graphs[key] = self._build_graph(picture)
        graph = self._graphs[key]
        graph.vpush(frame)
        rgb = np.ascontiguousarray(graph.vpull().to_ndarray())
        return tone_map(rgb, frame.color_trc) if frame.color_trc in HDR_TRANSFERS else rgb

    def _build_graph(self, picture: Picture) -> Graph:
        frame = picture.frame
        width, height = self._size
        own_width, own_height = self._display.size_of(picture)
        wider = (own_width / own_height) / (self._display.width / self._display.height)
        if abs(wider - 1) < 0.02:  # renditions of one stream round their sides differently
            wider = 1
        fitted = (max(1, round(width * min(1, wider))), max(1, round(height / max(1, wider))))
        scale = f"w={fitted[0]}:h={fitted[1]}:flags=bilinear"
        filters: list[Filter] = []
        if frame.interlaced_frame and frame.height > 1:
            # One field is one instant. Both together would show a moving object twice.
            filters.append(("field", "top"))
        filters += [*self._display.turn, ("scale", scale), ("format", "rgb24")]
        if fitted != self._size:
            filters.append(("pad", f"{width}:{height}:-1:-1"))
        graph = Graph()
        graph.threads = 1
        source = graph.add(
            "buffer",
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1000"
            f":colorspace={int(frame.colorspace)}:range={int(frame.color_range)}",
        )
        nodes = [graph.add(name, arguments) for name, arguments in filters]
        graph.link_nodes(source, *nodes, graph.add("buffersink")).configure()
        return graph
