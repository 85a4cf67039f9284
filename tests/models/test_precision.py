import numpy as np
import pytest
import torch
from support.scenes import crowd

from vidgraph.models import precision
from vidgraph.models.catalog import find_checkpoint
from vidgraph.models.checkpoints import load_model
from vidgraph.models.detr.arithmetic import Arithmetic, choose_arithmetic
from vidgraph.stages.pairs import describe_pairs
from vidgraph.stages.predict import read_pairs


@pytest.mark.parametrize("name", ["social-fabric", "tempura"])
def test_a_crowd_in_bf16_gets_nearly_the_probabilities_of_fp32(name, monkeypatch):
    found = []
    for dtype in (torch.float32, torch.bfloat16):  # a CPU without bf16 emulates it

        def forced(device, *, fp32, dtype=dtype):
            return Arithmetic(torch.device(device), torch.float32 if fp32 else dtype)

        monkeypatch.setattr(precision, "choose_arithmetic", forced)
        model = load_model(find_checkpoint(name))
        precision.pack_layers(model)
        pairs = describe_pairs(crowd(6, 4, score=0.9), 8, model.features)
        found.append(read_pairs(model, pairs, np.arange(len(pairs)), 0).probabilities)

    assert 0 < abs(found[0] - found[1]).max() < 0.01


@pytest.mark.parametrize("name", ["social-fabric", "tempura"])
@pytest.mark.parametrize("objects, seconds, tolerance", [(2, 1, 1e-5), (6, 4, 0.01)])
def test_packed_layers_give_the_plain_ones_probabilities(name, objects, seconds, tolerance):
    model = load_model(find_checkpoint(name))
    pairs = describe_pairs(crowd(objects, seconds, score=0.9), 8, model.features)
    plain = read_pairs(model, pairs, np.arange(len(pairs)), 0).probabilities

    precision.pack_layers(model)

    packed = read_pairs(model, pairs, np.arange(len(pairs)), 0).probabilities
    assert abs(plain - packed).max() < tolerance
    if objects > 2 and choose_arithmetic("cpu", fp32=False).dtype == torch.bfloat16:
        assert abs(plain - packed).max() > 1e-5


@pytest.mark.skipif(not choose_arithmetic("cpu", fp32=True).onednn, reason="needs x86")
@pytest.mark.parametrize("rows", [0, 1, 16, 17, 47, 48, 512, 513, 1100])
def test_a_packed_layer_takes_any_count_of_rows(rows):
    torch.manual_seed(rows)
    layer, inputs = precision.Dense(37, 11), torch.randn(rows, 37)
    expected = layer(inputs).detach()

    precision.pack_layers(layer)
    layer.weight.data.zero_()

    torch.testing.assert_close(layer(inputs).detach(), expected, atol=0.02, rtol=0)
