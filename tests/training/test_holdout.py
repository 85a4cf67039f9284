from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from vidgraph.schemas.checkpoint import CheckpointInfo
from vidgraph.training.datasets.dataset import predicates_of
from vidgraph.training.holdout import Holdout, needed_anyway, split_validation


def named(count):
    return [SimpleNamespace(name=f"v{number}") for number in range(count)]


def plan(members, share=1, held_out_by=None, kinds=(), model="tempura", needed=()):
    recipe = {"validation_share": share, "held_out_by": held_out_by}
    info = CheckpointInfo(
        model=model,
        classes=(),
        words=(),
        predicates=(),
        member_predicates=tuple((kind,) for kind in kinds),
        architecture={"members": members},
        training={"recipe": recipe, "learned_anyway": needed},
    )
    return Holdout(info)


@pytest.mark.parametrize("count, share", [(2, 0.15), (3, 0.99), (300, 0.2)])
def test_without_bagging_all_members_hold_the_validation_split_out(count, share):
    videos, holdout = named(count), plan(3, share)
    held = {name: judges for name, judges in holdout.assign(videos).items() if judges.members}

    assert 0 < len(held) < count
    assert abs(len(held) - share * count) < 20
    assert list(held) == [video.name for video in split_validation(videos, share)[1]]
    assert {(judges.members, judges.fewest) for judges in held.values()} == {((0, 1, 2),) * 2}
    assert holdout.reach == 0


def test_bagging_draws_judges_of_each_kind_evenly_and_leaves_a_learner():
    placed = plan(8, held_out_by=2, kinds="aaaaaabb").assign(named(700))
    held = [judges for judges in placed.values() if judges.members]

    assert len(held) == 699
    for judges in held:
        assert [number >= 6 for number in judges.members] == [False, False, True]
        assert judges.fewest == judges.members[::2]
    teams = Counter(frozenset(judges.members[:2]) for judges in held)
    assert len(teams) == 15 and max(teams.values()) < 2.5 * min(teams.values())


def test_the_two_models_draw_apart_and_a_large_data_set_is_mostly_learned_by_all():
    one, other = (
        plan(6, held_out_by=2, model=model).assign(named(4000))
        for model in ("tempura", "social-fabric")
    )
    held = [name for name, judges in one.items() if judges.members]

    assert 700 < len(held) < 900
    assert held == [name for name, judges in other.items() if judges.members]
    assert sum(one[name] == other[name] for name in held) < 0.1 * len(held)


@pytest.mark.parametrize("members, judges", [(3, 2), (6, 2), (12, 4)])
def test_the_reach_leads_from_the_judges_noise_to_the_ensemble_s(members, judges):
    errors = np.random.default_rng(0).normal(size=(members, 200_000))
    one, some, whole = (errors[:count].mean(axis=0).var() for count in (1, judges, members))

    reach = plan(members, held_out_by=judges).reach

    assert some + reach * (some - one) == pytest.approx(whole, abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_every_predicate_keeps_a_video_that_stays_seen_as_the_data_grows(seed):
    rng, videos = np.random.default_rng(seed), named(300)
    for video in videos:
        video.relations = [SimpleNamespace(predicate=str(p)) for p in rng.zipf(1.8, 2)]
    first = videos[:60]

    holdout = plan(1, 0.5, needed=needed_anyway(first, 0.5))

    learned = [video for video in first if not holdout.assign(first)[video.name].members]
    assert len(learned) < 50
    assert predicates_of(learned) == predicates_of(first)
    assert not any(holdout.assign(videos)[video.name].members for video in learned)
