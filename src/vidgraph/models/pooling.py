"""RoIAlign with average pooling, as a matrix product."""

import torch

_ROIS_PER_PRODUCT = 512


def _sample_weights(low: torch.Tensor, high: torch.Tensor, cells: int, grid: int) -> torch.Tensor:
    """(N, grid, cells): how much each cell of one axis adds to each bin of each box."""
    per_bin = -(-32 // grid)
    steps = (torch.arange(grid * per_bin, device=low.device) + 0.5) / (grid * per_bin)
    samples = (low[:, None] + (high - low)[:, None] * steps - 0.5).clamp(0, cells - 1)
    distance = (samples[..., None] - torch.arange(cells, device=low.device)).abs()
    return (1 - distance).clamp(min=0).unflatten(1, (grid, per_bin)).mean(dim=2)


def pool_boxes(feature_map: torch.Tensor, boxes_xyxy: torch.Tensor, grid: int = 1) -> torch.Tensor:
    """(N, C * grid * grid) float32 from one picture's map, (C, h, w), for boxes in map cells.

    It equals torchvision's `roi_align(aligned=True)` with 32 samples across a box. Bilinear
    sampling separates by axis, so the cost does not grow with the samples, and a box's cost does
    not grow with its size.
    """
    _, height, width = feature_map.shape
    cells = feature_map.permute(1, 2, 0).flatten(0, 1).float()
    pooled = []
    for boxes in boxes_xyxy.split(_ROIS_PER_PRODUCT):
        rows = _sample_weights(boxes[:, 1], boxes[:, 3], height, grid)
        columns = _sample_weights(boxes[:, 0], boxes[:, 2], width, grid)
        weights = rows[:, :, None, :, None] * columns[:, None, :, None, :]  # (N, g, g, h, w)
        pooled.append((weights.flatten(3).flatten(1, 2) @ cells).transpose(1, 2).flatten(1))
    return torch.cat(pooled)


def pool_rois(feature_maps: torch.Tensor, rois: torch.Tensor, grid: int = 1) -> torch.Tensor:
    pooled = feature_maps.new_zeros(
        len(rois), feature_maps.shape[1] * grid * grid, dtype=torch.float32
    )
    for picture, feature_map in enumerate(feature_maps):
        rows = rois[:, 0] == picture
        pooled[rows] = pool_boxes(feature_map, rois[rows, 1:], grid)
    return pooled
