import numpy as np
import pytest
from scipy.stats import binomtest

from otgnet_jax.runs import scoring


@pytest.mark.parametrize(("right", "count"), [(0, 1), (3, 3), (7, 10), (450, 500)])
def test_one_cell_has_wilsons_interval(right, count):
    expected = binomtest(right, count).proportion_ci(method="wilson")
    found = scoring.interval([100 * right / count, None], [count, 0])
    assert found == pytest.approx(100 * np.array(expected), abs=1e-4)


def test_the_interval_of_a_mean_covers_the_truth():
    counts, truth = np.array([4, 30, 200]), np.array([0.9, 0.6, 0.8])
    cells = 100 * np.random.default_rng(0).binomial(counts, truth, (1000, 3)) / counts
    low, high = np.array([scoring.interval(row, counts) for row in cells]).T
    assert 0.93 < np.mean((low <= 100 * truth.mean()) & (100 * truth.mean() <= high)) < 0.99


def test_the_summary_shows_how_few_nodes_a_score_rests_on():
    row = scoring.score_row(np.eye(2)[[0, 0, 0]], np.zeros(3, int), np.array([0, 1]), tasks=2)
    assert row["counts"] == [3, 0]
    text = scoring.describe(*scoring.summaries([row]).values())
    assert "AP 100.0, AF 0.0 (95% interval of AP: 43.9 to 100.0)" in text
