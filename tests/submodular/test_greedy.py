import jax
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from scipy import sparse

from otgnet_jax import submodular
from tests.submodular import oracles

MASKS = np.random.default_rng(0).random((10, 20)) < 0.25


@pytest.mark.parametrize("items", [70, 1100], ids=["few words", "many words"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_equals_the_set_oracle_ties_included(items, weighted, form):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        masks = rng.random((25, items)) < [0.005, 0.05, 0.6][seed % 3]
        scores = rng.normal(size=25).astype(np.float32) * (seed % 2)
        weights = rng.integers(0, 4, items) if weighted else None
        chosen = submodular.greedy(form(masks), 8, scores, 5.0, item_weights=weights)
        picks, gains = oracles.greedy(masks, 8, scores, 5.0, weights)
        assert chosen.indices.tolist() == picks
        np.testing.assert_allclose(chosen.gains, gains, atol=1e-5)
        np.testing.assert_allclose(chosen.coverage_gains, gains - scores[picks], atol=1e-5)


def test_meets_one_minus_one_over_e_and_its_bound_holds():
    ratios = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        masks, scores = rng.random((10, 20)) < 0.25, rng.random(10) * (seed % 2)
        chosen = submodular.greedy(masks, 3, scores, 4.0)
        best = oracles.optimum(masks, 3, scores, 4.0)
        assert best <= chosen.upper_bound <= chosen.value / (1 - 1 / np.e)
        ratios.append(chosen.value / best)
    assert 1 - 1 / np.e <= min(ratios) < 0.999  # some cases are hard for greedy


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_quotas_weights_and_negative_scores_keep_the_bound(form):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        masks, scores = rng.random((10, 20)) < 0.25, rng.normal(size=10) - seed % 3
        extra = rng.random(20) * 10.0 ** (seed - 15), rng.integers(0, 3, 10), rng.integers(0, 3, 3)
        options = dict(zip(["item_weights", "classes", "quotas"], extra, strict=True))
        chosen = submodular.greedy(form(masks), 4, scores, 4.0, **options)
        picks, _ = oracles.greedy(masks, 4, scores, 4.0, *extra)
        assert chosen.indices.tolist() == picks + [-1] * (4 - len(picks))
        assert oracles.optimum(masks, len(picks), scores, 4.0, *extra) <= chosen.upper_bound


def test_the_bound_is_tight_when_sets_are_disjoint():
    chosen = submodular.greedy(np.eye(10, 20, dtype=bool), 3, np.arange(10.0), 4.0)
    np.testing.assert_allclose([chosen.value, chosen.upper_bound], 24.6, rtol=1e-5)


def test_every_sparse_form_gives_the_result_of_the_masks():
    masks = MASKS | (np.arange(20) % 10 == np.arange(10)[:, None])
    rows = sparse.csr_matrix(masks.astype(float))
    twice = np.repeat(rows.data, 2), np.repeat(rows.indices, 2), 2 * rows.indptr
    stored_zeros = sparse.csr_array(np.ones(masks.shape))
    stored_zeros.data[:] = masks.ravel()
    sets = [set(np.flatnonzero(row).tolist()) for row in masks]
    words = [{f"word {item}" for item in row} for row in sets]
    forms = rows.tocoo(), sparse.csr_array(twice), stored_zeros, BCOO.from_scipy_sparse(rows)
    right = submodular.greedy(masks, 3)
    for coverage in (*forms, sets, words, submodular.pack(rows)):
        for found, expected in zip(submodular.greedy(coverage, 3)[:-1], right, strict=False):
            np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert stored_zeros.nnz == masks.size


def test_packed_masks_give_the_same_picks():
    masks = np.random.default_rng(0).random((230, 45)) < 0.1
    chosen = submodular.greedy(submodular.pack(masks), 3)
    assert chosen.indices.tolist() == oracles.greedy(masks, 3, np.zeros(230), 1.0)[0]


@pytest.mark.parametrize(
    ("shape", "budget", "picks"),
    [((3, 4), 3, [0, 1, 2]), ((3, 0), 2, [0, 1]), ((3, 4), 0, []), ((0, 4), 2, [-1, -1])],
)
def test_empty_sets_still_fill_the_budget(shape, budget, picks):
    chosen = submodular.greedy(np.zeros(shape, bool), budget, valid=np.ones(shape[0], bool))
    assert chosen.indices.tolist() == picks
    assert chosen.value == 0 and chosen.ok


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": np.where(np.arange(10) == 4, np.nan, 0)}, "scores .* candidate 4"),
        ({"scores": np.full(10, np.inf)}, "scores"),
        ({"scores": np.ones(9)}, r"scores must have shape \(10,\)"),
        ({"gamma": -1.0}, "gamma"),
        ({"gamma": np.nan}, "gamma"),
        ({"item_weights": -np.ones(20)}, "item_weights"),
        ({"budget": 11}, "only 10 candidates"),
        ({"budget": -1}, "budget"),
        ({"coverage": MASKS * 0.5}, "boolean"),
        ({"coverage": sparse.csr_array(MASKS * 0.5)}, "booleans or counts"),
        ({"coverage": [{10**12}] * 10}, "without gaps"),
        ({"classes": np.arange(10)}, "quotas"),
        ({"classes": np.arange(10), "quotas": [1, 1]}, "classes must index quotas"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"coverage": MASKS, "budget": 3, "scores": np.zeros(10), "gamma": 4.0}
    with pytest.raises(ValueError, match=message):
        submodular.greedy(**arguments | change)


def test_under_jit_a_nan_score_fails_and_is_never_picked():
    scores = np.where(np.arange(10) == 0, np.nan, 1.0)
    chosen = jax.jit(lambda scores: submodular.greedy(MASKS, 10, scores))(scores)
    assert chosen.status == submodular.InputStatus.BAD_SCORE and not chosen.ok
    assert sorted(chosen.indices.tolist()) == [-1, *range(1, 10)]
