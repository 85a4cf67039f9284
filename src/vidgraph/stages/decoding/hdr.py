"""HDR to SDR. Shown unconverted, HDR looks grey and flat, unlike anything a detector has seen.

FFmpeg's scaler can convert it too, but takes seconds to set up for each video.
"""

from functools import cache

import numpy as np
from av.video.reformatter import ColorTrc
from PIL import Image, ImageFilter

HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)

_GRID = 49
_WHITE_NITS = 26 / 0.18  # ITU-R BT.2408 puts an 18% grey at 26 nits
_KNEE = 0.5  # in units of white; brighter light is compressed
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593])


def tone_map(rgb: np.ndarray, transfer: int) -> np.ndarray:
    """(height, width, 3) uint8 in BT.2020 with one of `HDR_TRANSFERS`, as SDR in BT.709."""
    return np.array(Image.fromarray(rgb).filter(_lookup_table(transfer)))


@cache
def _lookup_table(transfer: int) -> ImageFilter.Color3DLUT:
    # Pillow wants red to change fastest.
    signal = np.indices((_GRID,) * 3).reshape(3, -1).T[:, ::-1] / (_GRID - 1)
    nits = _pq_to_nits(signal) if transfer == ColorTrc.SMPTE2084 else _hlg_to_nits(signal)
    light = np.maximum(nits / _WHITE_NITS @ _BT2020_TO_BT709.T, 0)
    # All three channels are scaled alike, which keeps the hue.
    peak = np.maximum(light.max(axis=1, keepdims=True), _KNEE)
    excess = peak - _KNEE
    compressed = _KNEE + (1 - _KNEE) * excess / (excess + 1 - _KNEE)
    table = (light * compressed / peak) ** (1 / 2.2)
    return ImageFilter.Color3DLUT(_GRID, table.astype(np.float32))


def _pq_to_nits(signal: np.ndarray) -> np.ndarray:
    """ITU-R BT.2100's PQ curve."""
    power = signal ** (1 / 78.84375)
    ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
    return 10_000 * ratio ** (1 / 0.1593017578125)


def _hlg_to_nits(signal: np.ndarray) -> np.ndarray:
    """ITU-R BT.2100's HLG curve, on a display of 1,000 nits."""
    upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, upper)
    return 1000 * scene * (scene @ _BT2020_LUMINANCE)[:, None] ** 0.2
