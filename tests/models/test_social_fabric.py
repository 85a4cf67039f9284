import math

import pytest
import torch
from torch.nn import functional

from vidgraph.models.outputs import Outputs
from vidgraph.models.social_fabric.encodings import Encoding
from vidgraph.models.social_fabric.model import location_masks
from vidgraph.schemas.architecture import SocialFabricShape

WINDOWS = [(0, 30), (7, 8), (20, 100), (85, 100)]


def make_encoding(**shape):
    torch.manual_seed(0)
    outputs = Outputs([f"p{index}" for index in range(50)], share_parts=False)
    encoding = Encoding(SocialFabricShape(**shape), outputs).double().eval()
    torch.nn.init.normal_(encoding.bias.rows)
    return encoding, torch.randn(100, encoding.shape.width, dtype=torch.float64)


def over_windows(encoding, embedded):
    return encoding.over_windows(embedded, *torch.tensor(WINDOWS).T)


def soft_assignment(frames, primitives):
    """Equation 2, with the (N, K, D) tensor that the folded form avoids."""
    beta = 1 / math.sqrt(primitives.shape[1])
    return (-beta * (frames[:, None] - primitives).square().sum(-1)).softmax(1)


@pytest.mark.parametrize("width, groups, count", [(512, 1, 64), (256, 32, 4)])
def test_folded_window_sums_equal_the_equations_as_written(width, groups, count):
    encoding, embedded = make_encoding(width=width, groups=groups, primitives=count, mass=30)
    expected = []
    for start, end in WINDOWS:
        parts = []
        for frames, primitives in zip(
            embedded[start:end].chunk(groups, 1), encoding.primitives, strict=True
        ):
            z = soft_assignment(frames, primitives)
            parts.append((z[:, :, None] * primitives).sum(0) * 30 / (end - start))  # equation 1
        expected.append(encoding.weight.rows @ torch.stack(parts).flatten() + encoding.fold()[1])
    torch.testing.assert_close(
        over_windows(encoding, embedded), torch.stack(expected), rtol=0, atol=1e-12
    )

    rows = torch.arange(30)[None]
    sampled = encoding.over_sets(embedded, rows, torch.ones_like(rows, dtype=torch.bool))
    torch.testing.assert_close(sampled[0], expected[0], rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["average", "transformer", "netvlad", "netrvlad"])
def test_alternative_encodings_equal_their_definitions(name):
    encoding, embedded = make_encoding(width=16, groups=1, primitives=4, encoding=name)
    for logits, (start, end) in zip(over_windows(encoding, embedded), WINDOWS, strict=True):
        frames, primitives = embedded[start:end], encoding.primitives[0]
        if name == "transformer":
            frames = encoding.attention(frames[None])[0]
        pooled = frames.mean(0)
        if name.endswith("vlad"):
            residuals = frames[:, None] - primitives * (name == "netvlad")
            rows = (soft_assignment(frames, primitives)[..., None] * residuals).sum(0)
            pooled = functional.normalize(functional.normalize(rows).flatten(), dim=0) * 8
        expected = encoding.weight.rows @ pooled + encoding.bias.rows
        torch.testing.assert_close(logits, expected, rtol=0, atol=1e-6)


def test_a_location_mask_holds_every_cell_that_the_box_touches():
    mask = location_masks(torch.tensor([[0.1, 0.5, 0.2, 1.2]])).view(32, 32)
    assert mask.nonzero().aminmax(dim=0).min.tolist() == [16, 3]
    assert mask.sum() == 16 * 4


def test_a_predicate_is_the_product_of_its_verb_its_position_and_its_own_factor():
    outputs = Outputs(["walk_left", "walk_right", "left", "chase"], share_parts=True)
    assert outputs.names[4:] == ("position:left", "verb:walk")
    probabilities = outputs(torch.tensor([0.9, 0.8, 0.7, 0.6, 0.5, 0.4]).logit())
    assert probabilities[:4].tolist() == pytest.approx([0.18, 0.32, 0.35, 0.6])
