"""RoIAlign with average pooling, as two matrix products.

Bilinear sampling separates by axis. That makes it several times faster on a CPU than torchvision's
operator for maps this deep, and spares every worker the import of torchvision.
"""

import torch

SAMPLES_ACROSS = 42  # of a box: at least one per cell of DETR's map
_MOST_FLOATS_AT_ONCE = 2**25


def _cell_weights(low: torch.Tensor, high: torch.Tensor, cells: int, grid: int) -> torch.Tensor:
    """(..., grid, cells): how much each cell of one axis adds to each bin of each box."""
    per_bin = -(-SAMPLES_ACROSS // grid)
    steps = (torch.arange(grid * per_bin, device=low.device) + 0.5) / (grid * per_bin)
    samples = (low[..., None] + (high - low)[..., None] * steps - 0.5).clamp(0, cells - 1)
    distance = (samples[..., None] - torch.arange(cells, device=low.device)).abs()
    return (1 - distance).clamp(min=0).unflatten(-2, (grid, per_bin)).mean(dim=-2)


def pool_rois(feature_map: torch.Tensor, rois: torch.Tensor, grid: int = 1) -> torch.Tensor:
    """(N, C * grid * grid) float32, as from `roi_align(aligned=True)`, flattened.

    `feature_map` is (B, C, h, w). `rois` is (N, 5): a picture's index, then a box in map cells.
    """
    count, channels, height, width = feature_map.shape
    if not len(rois):
        return rois.new_zeros(0, channels * grid * grid)
    # Lay the boxes out by picture, so that one product serves the whole batch.
    picture = rois[:, 0].long()
    on_picture = picture[:, None] == torch.arange(count, device=rois.device)
    slot = on_picture.cumsum(0).gather(1, picture[:, None])[:, 0] - 1
    boxes = rois.new_zeros(count, int(slot.max()) + 1, 4)
    boxes[picture, slot] = rois[:, 1:]

    map_rows = feature_map.permute(0, 2, 3, 1).float().flatten(2)  # (B, h, w * C)
    step = max(1, _MOST_FLOATS_AT_ONCE // (count * grid * width * channels))
    pooled = []
    for part in boxes.split(step, dim=1):
        rows = _cell_weights(part[..., 1], part[..., 3], height, grid)  # (B, M, grid, h)
        columns = _cell_weights(part[..., 0], part[..., 2], width, grid)  # (B, M, grid, w)
        bands = (rows.flatten(1, 2) @ map_rows).view(count, -1, grid, width, channels)
        pooled.append(columns[:, :, None] @ bands)  # (B, M, grid, grid, C)
    return torch.cat(pooled, dim=1)[picture, slot].permute(0, 3, 1, 2).flatten(1)
