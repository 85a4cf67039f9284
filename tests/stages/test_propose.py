import numpy as np
import pytest

from vidgraph.stages.propose import watershed

SCORES = np.array([0.1, 0.8, 0.9, 0.4, 0.7, 0.8, 0.1, 0.1, 0.1, 0.6])


def test_the_watershed_on_a_worked_case():
    starts, ends, scores = watershed(SCORES, np.zeros(10, int), (0.3, 0.5), (0.75, 1.0))
    assert list(zip(starts, ends, strict=True)) == [(1, 3), (4, 6), (1, 6), (9, 10)]
    assert scores == pytest.approx([0.85, 0.75, 0.72, 0.6])


def test_no_proposal_reaches_into_another_run():
    starts, ends, _ = watershed(np.ones(6), np.array([0, 0, 1, 1, 1, 2]))
    assert list(zip(starts, ends, strict=True)) == [(0, 2), (2, 5), (5, 6)]


def test_low_scores_give_no_proposal():
    assert len(watershed(np.full(5, 0.05), np.zeros(5, int))[0]) == 0
