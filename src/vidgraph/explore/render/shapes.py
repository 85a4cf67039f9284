"""Smooth-edged labels and arrows. Pillow draws hard edges, so each is drawn large and reduced."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

INK = "#0d1117"
WHITE = "#ffffff"
_OVERSAMPLE = 3
_MAX_CHARACTERS = 32
_SYSTEM_FONTS = ("Arial Unicode.ttf", "DejaVuSans.ttf", "arial.ttf")


@lru_cache(maxsize=8)
def _font(size: int, *, is_ascii: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font is the same everywhere, but has only ASCII."""
    for name in () if is_ascii else _SYSTEM_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


@lru_cache(maxsize=1024)
def pill(parts: tuple[tuple[str, str], ...], background: str, size: int) -> Image.Image:
    """Runs of (text, colour) on a rounded plate, for a font of `size` pixels."""
    large = size * _OVERSAMPLE
    font = _font(large, is_ascii=all(text.isascii() for text, _ in parts))
    texts = [t if len(t) <= _MAX_CHARACTERS else f"{t[: _MAX_CHARACTERS - 3]}..." for t, _ in parts]
    margin = 0.45 * large
    starts = np.cumsum([margin, *(font.getlength(text) + margin for text in texts)])
    width, height = round(starts[-1] / _OVERSAMPLE), round(1.45 * size)
    image = Image.new("RGBA", (width * _OVERSAMPLE, height * _OVERSAMPLE))
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle((0, 0, image.width - 1, image.height - 1), 0.3 * large, background)
    for start, text, (_, colour) in zip(starts.tolist(), texts, parts, strict=False):
        weight = large / 60  # a little bolder
        draw.text((start, 1.08 * large), text, colour, font, "ls", stroke_width=weight)
    return image.reduce(_OVERSAMPLE)


def draw_arrow(image: Image.Image, tail: np.ndarray, tip: np.ndarray, width: float) -> None:
    """White with a dark rim, so that it shows on any picture."""
    length = float(np.linalg.norm(tip - tail))
    if length < 9 * width:
        return
    along = (tip - tail) / length
    tip = tip - min(3 * width, length - 9 * width) * along  # another arrow may start there
    across = np.array([-along[1], along[0]])
    corner = np.floor(np.minimum(tail, tip) - 5 * width)
    sides = np.ceil(np.maximum(tail, tip) + 5 * width - corner).astype(int)
    for colour, rim in ((INK, 0.45 * width), (WHITE, 0.0)):
        neck = tip - (5 * width + rim) * along
        barb = (2.4 * width + 1.8 * rim) * across
        dot = 1.7 * width + rim
        mask = Image.new("L", tuple((2 * sides).tolist()))
        draw = ImageDraw.Draw(mask)

        def at(points: Sequence[np.ndarray]) -> list[float]:
            return (2 * (np.array(points) - corner)).ravel().tolist()

        draw.line(at([tail, neck + along]), 255, round(2 * (width + 2 * rim)))
        draw.polygon(at([tip + 2 * rim * along, neck + barb, neck - barb]), 255)
        draw.ellipse(at([tail - dot, tail + dot]), 255)
        image.paste(colour, tuple(corner.astype(int).tolist()), mask.reduce(2))
