import numpy as np
import pytest
from scipy import stats

from otgnet_jax import influence

_rng = np.random.default_rng(0)
SCORES, MASKS = _rng.normal(size=(3, 20)), _rng.random((9, 20)) < 0.5
OUTCOMES = np.round(MASKS @ SCORES.T + _rng.normal(size=(9, 3)))  # with ties


def test_is_spearmans_correlation_for_masks_and_positions():
    each = [stats.spearmanr(MASKS @ SCORES[t], OUTCOMES[:, t]).statistic for t in range(3)]
    np.testing.assert_allclose(influence.lds(SCORES, MASKS, OUTCOMES, per_target=True), each)
    for subsets in (MASKS.astype(int), [np.flatnonzero(mask) for mask in MASKS]):
        assert influence.lds(SCORES, subsets, OUTCOMES) == pytest.approx(np.mean(each))
    assert influence.lds(SCORES[1], MASKS, OUTCOMES[:, 1]) == pytest.approx(each[1])
    assert influence.lds(0 * SCORES, MASKS, OUTCOMES) == 0


@pytest.mark.parametrize(
    ("subsets", "outcomes", "message"),
    [
        (MASKS, OUTCOMES.T, r"\[subsets, targets\]"),
        (MASKS[:, :19], OUTCOMES, "mask over the 20"),
        ([[20]] * 9, OUTCOMES, "positions"),
        (MASKS, OUTCOMES * np.nan, "NaN"),
    ],
)
def test_bad_input_is_named(subsets, outcomes, message):
    with pytest.raises(ValueError, match=message):
        influence.lds(SCORES, subsets, outcomes)
