import pytest
import torch

from vidgraph.models.layers import Company, Dropout


@pytest.mark.parametrize("share", [0.1, 0.25, 0.9])
def test_dropout_drops_its_share_evenly_and_keeps_the_mean(share):
    torch.manual_seed(0)
    layer, values = Dropout(share), torch.ones(20_001, 8)
    result = layer(values)
    # Each column is one byte of the random numbers.
    assert (result == 0).float().mean(0).tolist() == pytest.approx([share] * 8, abs=0.015)
    assert result.mean() == pytest.approx(1, abs=0.03)
    assert layer.eval()(values) is values


def test_a_pair_hears_only_of_its_own_subject_s_pairs():
    torch.manual_seed(0)
    layer, rows = Company(8, 16, 0).eval(), torch.randn(5, 8)
    subjects = torch.tensor([4, 1, 4, 7, 1])
    changed = rows.clone()
    changed[0] *= -3

    differs = ~torch.isclose(layer(changed, subjects), layer(rows, subjects)).all(1)

    assert differs.tolist() == [True, False, True, False, False]
