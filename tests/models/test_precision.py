import numpy as np
import pytest
import torch
from support.scenes import crowd

from vidgraph.models import precision
from vidgraph.models.catalog import find_checkpoint
from vidgraph.models.checkpoints import load_model
from vidgraph.models.detr.arithmetic import Arithmetic
from vidgraph.stages.pairs import describe_pairs
from vidgraph.stages.predict import read_pairs


@pytest.mark.parametrize("name", ["social-fabric", "tempura"])
def test_a_crowd_in_bf16_gets_nearly_the_probabilities_of_fp32(name, monkeypatch):
    model = load_model(find_checkpoint(name))
    pairs = describe_pairs(crowd(6, 4, score=0.9), 8, model.features)
    found = []
    for dtype in (torch.float32, torch.bfloat16):  # a CPU without bf16 emulates it
        arithmetic = Arithmetic(torch.device("cpu"), dtype)
        monkeypatch.setattr(precision, "choose_arithmetic", lambda *_, a=arithmetic, **__: a)
        found.append(read_pairs(model, pairs, np.arange(len(pairs)), 0).probabilities)

    assert 0 < abs(found[0] - found[1]).max() < 0.01
