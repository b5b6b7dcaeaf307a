import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otgnet_jax.graph.batches import emptiest, split


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=5), st.integers(0, 40))
def test_each_extra_row_joins_the_emptiest_batch(sizes, extra):
    filled, expected = list(sizes), []
    for _ in range(extra):
        expected.append(filled.index(min(filled)))
        filled[expected[-1]] += 1
    assert emptiest(np.array(sizes), extra).tolist() == expected


@pytest.mark.parametrize("most", [2, 6, 40])
def test_a_crowded_batch_is_cut_into_the_fewest_equal_steps_that_keep_pairs(most):
    sizes = np.random.default_rng(most).integers(0, 50, 30)
    batch = np.arange(30).repeat(sizes)
    step = split(batch, most)
    assert (np.diff(step) >= 0).all() and np.bincount(step).max() <= most
    for index in np.flatnonzero(sizes):
        own = step[batch == index]
        rows = np.unique(own, return_counts=True)[1]
        assert len(rows) == -(-sizes[index] // most) and np.ptp(rows) <= 3
        assert (own[:-1:2] == own[1::2]).all() and not np.isin(step[batch != index], own).any()
