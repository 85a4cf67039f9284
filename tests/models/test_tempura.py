from dataclasses import replace

import numpy as np
import pytest
import torch
from support.scenes import crowd, untrained

from vidgraph.models.tempura.attention import Sequences
from vidgraph.models.tempura.heads import MemoryDiffusion
from vidgraph.models.tempura.ospu import class_sequences, contrastive_loss
from vidgraph.models.tempura.peg import box_masks
from vidgraph.schemas.scene import PairFrames
from vidgraph.stages.pairs import describe_pairs


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def pairs_of(scene):
    return describe_pairs(scene, 8, ["layout", "context"])


def test_scenes_in_one_batch_do_not_see_each_other():
    model = untrained("tempura")
    parts = [
        pairs_of(crowd(count, seconds, score=0.7)) for count, seconds in [(2, 1), (5, 0.2), (3, 2)]
    ]
    together = model(PairFrames.concatenate(parts)).probability
    torch.testing.assert_close(together, torch.cat([model(part).probability for part in parts]))


def test_a_frame_depends_on_its_predecessor_and_on_no_other():
    model, pairs = untrained("tempura", temporal_layers=3), pairs_of(crowd(3, 2.0))
    frames = pairs.boxes.frames[pairs.subjects]
    layout = pairs.pair_features["layout"] + (frames == 24)[:, None]
    changed = replace(pairs, pair_features=pairs.pair_features | {"layout": layout})
    (member,) = model.members
    change = member.embed(model.tokens(changed)) - member.embed(model.tokens(pairs))
    assert set(frames[change.abs().amax(1) > 1e-5]) == {24, 30}


def test_the_mixture_head_follows_its_equations():
    exclusive = [["look", "ignore"]]
    model = untrained("tempura", ("look", "hold", "ignore"), components=4, exclusive=exclusive)
    head, z = model.members[0].head, 10 * torch.randn(5, model.shape.width)
    mean, variance = (torch.einsum("pd,ckd->pkc", z, w.rows) for w in (head.mean, head.variance))
    mixing = head.mixing(z).view(5, 4, 2).softmax(1)[..., [1, 0, 1]]
    activated = mean.sigmoid()
    activated[..., [0, 2]] = mean[..., [0, 2]].softmax(-1)
    probability = (mixing * activated).sum(1)
    result = head(z)
    torch.testing.assert_close(result.probability, probability)
    torch.testing.assert_close(result.aleatoric, (mixing * variance.sigmoid()).sum(1))
    spread = (mixing * (activated - probability[:, None]) ** 2).sum(1)
    torch.testing.assert_close(result.epistemic, spread)
    assert not torch.equal(head.sample(z), head.sample(z))


def test_one_component_has_no_epistemic_uncertainty():
    assert not untrained("tempura", components=1)(pairs_of(crowd(2, 1))).epistemic.any()


def test_members_form_one_mixture_whose_disagreement_is_epistemic():
    model, pairs = untrained("tempura", members=3, components=1), pairs_of(crowd(3, 1))
    each = torch.stack([m.head(m.embed(model.tokens(pairs))).probability for m in model.members])
    together = model(pairs)
    torch.testing.assert_close(together.probability, each.mean(0))
    torch.testing.assert_close(together.epistemic, each.var(0, correction=0))
    assert together.epistemic.min() > 0


def test_smoothing_averages_one_pair_s_neighbouring_frames():
    pairs = pairs_of(crowd(3, 2.0))
    plain, smooth = (untrained("tempura", smoothing_s=s)(pairs).probability for s in (0, 0.4))
    near = (pairs.runs[:, None] == pairs.runs) & (abs(pairs.times_s[:, None] - pairs.times_s) < 0.5)
    weights = torch.tensor(near / near.sum(1, keepdims=True)).float()
    torch.testing.assert_close(smooth, weights @ plain)


def test_the_memory_bank_holds_the_last_epochs_centroids():
    memory, embedded = MemoryDiffusion(2, 2, 3, 0.5), torch.tensor([[1.0, 0], [3, 2]])
    memory.remember(embedded, torch.tensor([[1.0, 1, 0], [1, 0, 0]]))
    assert torch.equal(memory(embedded), embedded)
    memory.end_epoch()
    assert memory.bank.tolist() == [[2, 1], [1, 0], [0, 0]]
    attention = (memory.query(embedded) @ memory.key(memory.bank).T / 2**0.5).softmax(1)
    recalled = memory.output(attention @ memory.value(memory.bank))
    torch.testing.assert_close(memory(embedded), 0.5 * embedded + 0.5 * recalled)


def test_the_contrastive_loss_on_a_worked_case():
    hidden = torch.tensor([[2.0, 0], [0, 3], [0.8, 0.6]])
    pushed = (1 - 0.4**0.5 + 1 - 0.8**0.5) / 2
    assert contrastive_loss(hidden, torch.tensor([0, 0, 1])) == pytest.approx(2**0.5 + pushed)


def test_by_class_sequences_rank_a_class_s_distinct_frames():
    sequences, ranks = class_sequences(np.array([4, 4, 1, 4, 1]), np.array([10, 10, 10, 70, 90]))
    assert (sequences.tolist(), ranks.tolist()) == ([4, 4, 1, 4, 1], [0, 0, 0, 1, 1])


def test_box_masks_cover_fractions_of_cells():
    masks = box_masks(torch.tensor([[0.0, 0, 1, 2]]), torch.tensor([[1.0, 1, 2, 2]]))[0] + 0.5
    assert masks[0, 0, 12:15].tolist() == [1, 0.5, 0]
    assert masks[1, 13, 13] == 0.25


def test_sequences_of_very_different_lengths_attend_only_within_themselves():
    rng = np.random.default_rng(0)
    sequence = rng.permutation(np.repeat(np.arange(5), [1, 3, 17, 40, 100]))
    projected = torch.randn(len(sequence), 3 * 8)
    mixed = Sequences(sequence, projected).attend(projected, 1)
    query, key, value = projected.chunk(3, dim=1)
    apart = torch.from_numpy(sequence[:, None] != sequence)
    expected = (query @ key.T / 8**0.5).masked_fill(apart, -torch.inf).softmax(1) @ value
    torch.testing.assert_close(mixed, expected)


def test_reading_a_few_tracks_at_a_time_changes_nothing(monkeypatch):
    model, pairs = untrained("tempura"), pairs_of(crowd(6, 2.0, score=0.8))
    whole = model(pairs)
    monkeypatch.setattr("vidgraph.models.tempura.model._ROWS_PER_STEP", 70)
    torch.testing.assert_close(model(pairs), whole)
