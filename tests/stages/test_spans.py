import numpy as np
import pytest
from support.scenes import crowd

from vidgraph.stages.pairs import describe_pairs
from vidgraph.stages.spans import cut_spans

NAMES = ("walk_left", "left", "run_left", "walk_right", "right", "chase")


@pytest.mark.parametrize("seed", range(3))
def test_a_span_s_evidence_tells_of_its_kin_whether_or_not_they_are_offered(seed):
    pairs = describe_pairs(crowd(3, 8.0, seed), 8, ())
    values = np.random.default_rng(seed).random((len(pairs), len(NAMES)), np.float32) ** 3
    only_walk_left = np.arange(len(NAMES)) == 0

    found = cut_spans(pairs, NAMES, values, only_walk_left, pooled=False, stretch=1)

    assert set(found.predicates) == {0} and len(set(found.ends - found.starts)) > 3
    for start, end, evidence in zip(found.starts, found.ends, found.evidence, strict=True):
        means, unrest = values[start:end].mean(axis=0), values[start:end].var(axis=0).sum()
        expected = [means[1:3].sum(), means[3:5].sum(), means[3], means.sum(), 5 * unrest]
        assert np.exp(evidence[-5:]) - 0.03 == pytest.approx(expected, abs=1e-4)
