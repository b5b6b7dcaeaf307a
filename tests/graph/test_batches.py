import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from otgnet_jax.graph.batches import emptiest


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=5), st.integers(0, 40))
def test_each_extra_row_joins_the_emptiest_batch(sizes, extra):
    filled, expected = list(sizes), []
    for _ in range(extra):
        expected.append(filled.index(min(filled)))
        filled[expected[-1]] += 1
    assert emptiest(np.array(sizes), extra).tolist() == expected
