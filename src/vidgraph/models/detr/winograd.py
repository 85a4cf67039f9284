"""3 x 3 convolution by Winograd's minimal filtering, F(6 x 6, 3 x 3).

A tile of 6 x 6 outputs takes 64 multiplications per pair of channels instead of 324. On AVX2, where
a direct convolution already runs at the processor's peak, this is the speed that is left. The
result differs from the direct one by rounding only: about 1e-5 of the largest value.
"""

import torch
import torch.nn.functional as F

_OUT, _IN = 6, 8  # sides of a tile
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity; these keep rounding errors small
_TILES_PER_STRIP = 128  # few enough to stay in cache, and enough for an efficient product


def _evaluation(coefficients: int) -> torch.Tensor:
    """The matrix that evaluates a polynomial at the points."""
    powers = torch.arange(coefficients)
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** powers
    return torch.cat([finite, (powers == coefficients - 1)[None]])


def _transform(matrix: torch.Tensor, tiles: torch.Tensor) -> torch.Tensor:
    """Apply `matrix` along each of the first two axes of `tiles`, and flatten the others."""
    rows, columns = matrix.shape
    return matrix @ (matrix @ tiles.reshape(columns, -1)).view(rows, columns, -1)


class WinogradConvolution:
    """relu(convolution(x)) with stride 1 and padding 1, on channels_last fp32 tensors."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor) -> None:
        self._before = torch.linalg.inv(_evaluation(_IN)).T.float().contiguous()
        self._after = _evaluation(_OUT).T.float().contiguous()
        kernels = _transform(_evaluation(3).float(), weight.permute(2, 3, 1, 0))
        self._weight = kernels.view(_IN * _IN, weight.shape[1], weight.shape[0])
        self._bias = bias

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        count, channels, height, width = x.shape
        rows, columns = -(-height // _OUT), -(-width // _OUT)
        margins = (0, 0, 1, columns * _OUT + 1 - width, 1, rows * _OUT + 1 - height)
        tiles = F.pad(x.permute(0, 2, 3, 1), margins).unfold(1, _IN, _OUT).unfold(2, _IN, _OUT)
        result = x.new_empty(count, rows, _OUT, columns, _OUT, len(self._bias))
        step = max(1, _TILES_PER_STRIP // columns)
        for strip, target in zip(tiles.split(step, 1), result.split(step, 1), strict=True):
            spectrum = _transform(self._before, strip.permute(4, 5, 0, 1, 2, 3))
            product = torch.bmm(spectrum.view(_IN * _IN, -1, channels), self._weight)
            # The point (1, 1) counts once in every output of its tile, so it can carry the bias.
            product[_IN + 1] += self._bias
            outputs = _transform(self._after, product)
            outputs = outputs.view(_OUT, _OUT, count, -1, columns, len(self._bias))
            torch.clamp_min(outputs.permute(2, 3, 0, 4, 1, 5), 0, out=target)
        result = result.view(count, rows * _OUT, columns * _OUT, -1)
        return result[:, :height, :width].contiguous().permute(0, 3, 1, 2)
