import re

import jax
import numpy as np
import pytest
from scipy.sparse import csr_array

from otgnet_jax import submodular
from otgnet_jax.submodular import embeddings
from tests.submodular import oracles

_rng = np.random.default_rng(0)
POINTS = _rng.standard_normal((50, 4), np.float32)
SCORES = _rng.random(50, np.float32)


def expected(points, budget, scores, gamma):
    distances = oracles.distances(points)
    pairs = distances[np.triu_indices(len(points), 1)]
    radius = np.percentile(pairs, 20, method="lower") if len(pairs) else 0
    return radius, *oracles.greedy(distances <= radius, budget, scores, gamma)


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1000, 1), (0, 1e-6), (0, 1e6)])
def test_radius_and_scaling_are_automatic(shift, unit):
    points = (POINTS * unit + shift).astype(np.float32)
    chosen = submodular.select(points, 5, SCORES * 1e4 - 3e3, 3.0)
    radius, picks, gains = expected(points, 5, (SCORES - SCORES.min()) / np.ptp(SCORES), 3.0)
    assert chosen.indices.tolist() == picks
    np.testing.assert_allclose(chosen.radius, radius, rtol=1e-4)
    np.testing.assert_allclose(chosen.gains, gains, rtol=1e-4)


def test_padded_problems_at_once_equal_each_alone():
    counts = [0, 1, 2, 4, 7, 23, 50]
    valid = np.stack([_rng.permutation(50) < count for count in counts])
    points, scores = np.where(valid[..., None], POINTS, np.nan), np.where(valid, SCORES, np.nan)

    def select(points, scores, valid):
        return submodular.select(points, 10, scores, 20.0, valid=valid, rescale=False)

    chosen = jax.device_get(jax.jit(jax.vmap(select))(points, scores, valid))
    assert chosen.ok.all()
    assert chosen.count.tolist() == [0, 1, 2, 4, 7, 10, 10]
    for i, real in enumerate(valid):
        radius, picks, gains = expected(POINTS[real], 10, SCORES[real], 20.0)
        spare = 10 - len(picks)
        assert chosen.indices[i].tolist() == np.flatnonzero(real)[picks].tolist() + [-1] * spare
        np.testing.assert_allclose(chosen.gains[i], np.pad(gains, (0, spare)), rtol=1e-5)
        np.testing.assert_allclose(chosen.radius[i], radius, rtol=1e-4)
        assert chosen.value[i] <= chosen.upper_bound[i] <= chosen.value[i] / (1 - 1 / np.e)


def test_a_given_radius_with_weights_and_quotas():
    classes, weights = np.arange(50) % 3, _rng.random(50)
    options = {"item_weights": weights, "classes": classes, "quotas": 2}
    chosen = submodular.select(POINTS, 6, SCORES, 3.0, radius=1.5, rescale=False, **options)
    masks = oracles.distances(POINTS) <= 1.5
    picks, _ = oracles.greedy(masks, 6, SCORES, 3.0, weights, classes, [2, 2, 2])
    assert chosen.indices.tolist() == picks


def test_copies_cover_each_other_and_equal_scores_do_no_harm():
    chosen = submodular.select(np.repeat(POINTS[:2], 25, axis=0), 5, np.ones(50), 3.0)
    assert chosen.indices.tolist() == [0, 25, 1, 2, 3]
    np.testing.assert_allclose(chosen.gains, [1.5, 1.5, 0, 0, 0])


def test_many_candidates_take_their_radius_from_a_fair_sample():
    points = np.linspace(0, 1, 6000, dtype=np.float32)[:, None]
    chosen = submodular.select(points, 3)
    radius = 1 - np.sqrt(0.8)  # two uniform points are this close one time in five
    np.testing.assert_allclose(chosen.radius, radius, rtol=0.01)
    np.testing.assert_allclose(chosen.coverage_gains[0], 2 * radius, rtol=0.01)


def test_a_hundred_thousand_candidates_need_little_more_than_their_bits():
    points = jax.ShapeDtypeStruct((100_000, 128), np.float32)
    compiled = jax.jit(lambda points: submodular.select(points, 100)).lower(points).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1.8e9


def test_too_many_candidates_are_refused():
    with pytest.raises(ValueError, match="at most 200,000"):
        submodular.select(np.zeros((embeddings.MAX_CANDIDATES + 1, 1)), 1)


def test_no_candidates():
    chosen = submodular.select(np.zeros((0, 4)), 2, np.zeros(0), valid=np.zeros(0, bool))
    assert chosen.indices.tolist() == [-1, -1]


@pytest.mark.parametrize("name", ["embeddings", "scores"])
def test_nan_is_named_and_under_jit_never_picked(name):
    inputs = {"embeddings": POINTS.copy(), "scores": SCORES.copy()}
    best = int(submodular.select(POINTS, 5, SCORES, 3.0).indices[0])
    inputs[name][best] = np.nan

    def select(embeddings, scores):
        return submodular.select(embeddings, 5, scores, 3.0)

    with pytest.raises(ValueError, match=f"{name} .* candidate {best}"):
        select(**inputs)
    chosen = jax.jit(select)(**inputs)
    assert not chosen.ok and chosen.count == 5 and best not in chosen.indices
    assert np.isfinite(chosen.gains).all()


def test_lowers_for_accelerators_with_distances_at_full_precision():
    def select(points, masks, classes):
        options = {"item_weights": points[:, 0], "classes": classes, "quotas": 2}
        return submodular.select(points, 5, **options).gains, submodular.greedy(masks, 5).gains

    shapes = np.zeros((3000, 4), np.float32), np.zeros((9, 2000), bool), np.zeros(3000, np.int32)
    exported = jax.export.export(jax.jit(select), platforms=["cuda", "tpu"])(*shapes)
    products = re.findall(r"stablehlo\.dot_general.*", exported.mlir_module())
    assert products and all("HIGHEST" in line for line in products)


def test_values_far_from_zero_keep_their_differences():
    scores = 1.7e9 + np.array([0, 10, 20, 30.0])
    assert submodular.select(np.eye(4), 1, scores).indices.tolist() == [3]
    raw = submodular.select(np.eye(4), 2, scores, rescale=False)
    for chosen in (raw, submodular.greedy(np.eye(4, dtype=bool), 2, scores)):
        assert chosen.indices.tolist() == [3, 2]
        assert [chosen.gains.sum(), chosen.value, chosen.upper_bound] == pytest.approx([3.4e9] * 3)
    points = 1.7e9 + np.array([[0.0], [20], [21], [22]])
    assert submodular.select(points, 1, radius=1.5).indices.tolist() == [2]
    points[0] = 0
    assert submodular.select(points, 1, radius=1.5, valid=np.arange(4) > 0).indices.tolist() == [2]


@pytest.mark.parametrize("count", [50, 2100])
def test_sparse_embeddings_give_the_picks_of_dense_ones(count):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(count, 9)) * (rng.random((count, 9)) < 0.4)
    options = {"scores": rng.random(count), "gamma": 3.0, "valid": np.arange(count) != 3}
    points[3] = np.nan
    rows = csr_array(points)
    wide = csr_array((rows.data, 10**6 * rows.indices, rows.indptr), (count, 10**7))
    dense, found = (submodular.select(x, 5, **options) for x in (points, wide))
    assert found.indices.tolist() == dense.indices.tolist()
    np.testing.assert_allclose([found.radius, found.value], [dense.radius, dense.value], rtol=1e-3)
    if count == 50:
        with pytest.raises(ValueError, match=r"embeddings .* candidate 3"):
            submodular.select(wide, 5)
