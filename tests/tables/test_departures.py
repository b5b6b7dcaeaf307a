import numpy as np

from experiments.departures import misfiled


def test_misfiled_results_equal_a_loop_over_batches():
    rng = np.random.default_rng(0)
    ends, (asked, right) = rng.integers(30, size=(200, 2)), rng.random((2, 30)) < [[0.3], [0.6]]
    tested, filed = ends[asked[ends].any(axis=1)], {}
    for start in range(0, len(tested), 16):
        for side in tested[start : start + 16].T:
            filed |= dict(zip(side, right[side[asked[side]]], strict=False))
    assert misfiled(ends, asked, right, 16) == 100 * np.mean(list(filed.values()))
