import pytest
import torch
from torchvision.ops import roi_align

from vidgraph.models import pooling


@pytest.mark.parametrize("grid", [1, 2, 5, 7])
@pytest.mark.parametrize("floats_at_once", [1, 2**25])
def test_pooling_equals_torchvisions_roi_align(monkeypatch, grid, floats_at_once):
    monkeypatch.setattr(pooling, "_MOST_FLOATS_AT_ONCE", floats_at_once)
    torch.manual_seed(grid)
    feature_map = torch.randn(4, 6, 9, 14)
    corners = (torch.rand(20, 2, 2) * torch.tensor([14, 9])).sort(dim=1).values.flatten(1)
    corners[0], corners[1] = torch.tensor([0, 0, 14, 9]), torch.tensor([3, 3, 3, 3])
    pictures = torch.tensor([3.0, 0, 3, 1] * 5)  # out of order, and none on picture 2
    rois = torch.column_stack([pictures, corners])
    samples = -(-pooling.SAMPLES_ACROSS // grid)
    expected = roi_align(feature_map, rois, grid, sampling_ratio=samples, aligned=True)
    actual = pooling.pool_rois(feature_map, rois, grid)
    torch.testing.assert_close(actual, expected.flatten(1), atol=1e-4, rtol=0)


def test_no_boxes_give_no_rows():
    assert pooling.pool_rois(torch.ones(1, 6, 3, 3), torch.zeros(0, 5), 2).shape == (0, 24)
