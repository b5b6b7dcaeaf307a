"""Each expert against the slow way to the same numbers."""

from collections import Counter

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from otgnet_jax.graph.neighbours import Events
from otgnet_jax.learners.plus import experts, novelty, regression, sources, stacking
from otgnet_jax.learners.plus.labels import Labels

RNG = np.random.default_rng(0)
KNOWN = Labels(np.arange(0, 60, 2), np.arange(30) % 3, 3)
RAW = (RNG.normal(size=(60, 5)) + np.arange(60)[:, None] // 2 % 3).astype(np.float32)
FEATURES = sources.directions(RAW, np.arange(60))
HOLDS = RNG.random((60, 12)) < 0.3
WEIGHTS = sparse.csr_array(HOLDS * RNG.random((60, 12), np.float32))


def ridge(kernel, fit, penalty):
    shown = kernel[np.ix_(fit.nodes, fit.nodes)] + penalty * np.eye(len(fit.nodes))
    return kernel[:, fit.nodes] @ np.linalg.solve(shown, fit.targets())


def test_sparse_ridge_equals_a_dense_solve(monkeypatch):
    monkeypatch.setattr(regression, "TOLERANCE", 1e-6)
    pieces = sparse.random_array((12, 20), density=0.2, dtype=np.float32, format="csr", rng=RNG)
    rows = (WEIGHTS @ pieces).toarray()
    found = experts._ridge(sources.Tokens(WEIGHTS, pieces), KNOWN, 0.5)(slice(None))
    np.testing.assert_allclose(found / experts.SCALE, ridge(rows @ rows.T, KNOWN, 0.5), atol=1e-4)


def test_kernel_ridge_equals_a_dense_solve_on_each_set_of_labels():
    kernel = np.exp(regression.SHARPNESS * (FEATURES[:] @ FEATURES[:].T - 1))
    solver, fits = regression.KernelRidge(FEATURES, KNOWN), [KNOWN, KNOWN.take(KNOWN.folds() > 0)]
    outputs = solver.predict(fits, 60)
    for found, fit in zip(outputs, fits, strict=True):
        np.testing.assert_allclose(found, ridge(kernel, fit, regression.KERNEL_PENALTY), atol=0.05)
    np.testing.assert_allclose(solver.reliance([1]) @ KNOWN.targets(), outputs[0, 1], atol=1e-3)


def test_votes_match_a_loop_that_skips_the_node_itself():
    beliefs = RNG.dirichlet(np.ones(3), 60).astype(np.float32)
    overall, floor = (beliefs.sum(0) + 0.5) / 61.5, experts.VOTE_FLOOR
    for node, found in enumerate(experts.votes(WEIGHTS, beliefs)(slice(None))):
        others, cast = HOLDS & (np.arange(60) != node)[:, None], np.zeros(3)
        for token in np.flatnonzero(HOLDS[node]):
            cast += beliefs[others[:, token]].sum(0) / HOLDS[:, token].sum()
        expected = np.log((cast / overall + floor) / (cast.sum() + floor))
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_waits_are_counted_within_a_period_only():
    time = 1_700_000_000 * 10**9 + np.array([0, 0, 6, 50, 55])
    events = Events(np.array([0, 0, 1, 0, 0]), np.array([1, 2, 0, 3, 3]), time)
    within = sources._gaps(events, time[[2, 4]], 4).toarray()  # a tie; 4 up to 8
    np.testing.assert_array_equal(within, [[1, 2], [0, 1], [0, 0], [0, 1]])
    assert sources._gaps(events, time[:0], 4).sum() == within.sum() + 1


def test_features_ignore_units_and_survive_outliers():
    changed = RAW * np.float32([1e-6, 1, 1e6, 3, 1]) + np.float32([0, 50, 0, 0, 0])
    np.testing.assert_allclose(
        sources.directions(changed, np.arange(60))[:], FEATURES[:], atol=1e-4
    )
    changed[0, 1] = 3e38
    assert np.corrcoef(sources.directions(changed, np.arange(60))[1:][:, 2], RAW[1:, 1])[0, 1] > 0.8


def test_folds_take_alike_from_each_class():
    known = Labels(np.arange(11), np.array([2, 0, 1, 0, 1, 2, 2, 2, 2, 2, 2]), 3)
    assert Counter(known.label[known.folds() == 0]) == {0: 1, 1: 1, 2: 2}
    assert Counter(known.label[known.folds() == 1]) == {0: 1, 1: 1, 2: 2}


def test_weights_minimise_the_loss_and_are_never_negative():
    evidence, labels = RNG.normal(size=(3, 4, 200)).astype(np.float32), np.arange(200) % 4
    evidence[:, labels, np.arange(200)] += np.array([[1], [-1], [2]])
    defaults = np.array([0.5, 0.5, 0.0])
    found = stacking.fit_weights(evidence, labels, defaults)
    errors = softmax(np.tensordot(found, evidence, 1), axis=0) - np.eye(4)[:, labels]
    slope = (evidence * errors).sum((1, 2)) + stacking.PULL * (found - defaults)
    assert found[1] == 0 and slope[1] > 0
    np.testing.assert_allclose(slope[[0, 2]], 0, atol=0.1)


def test_leaving_a_node_out_equals_never_learning_it():
    rows, targets = FEATURES[:], RNG.normal(size=60).astype(np.float32)
    weights = np.linalg.solve(rows[1:].T @ rows[1:] + np.eye(6), rows[1:].T @ targets[1:])
    assert np.isclose(novelty._left_out(FEATURES, targets)[0], rows[0] @ weights, atol=1e-4)


def test_the_discriminant_ranks_classes_as_scikit_learn_does(monkeypatch):
    monkeypatch.setattr(experts, "SHRINKAGE", 0)
    label = np.arange(3000) % 3
    rows = (RNG.normal(size=(3000, 5)) + np.eye(5)[label]) @ RNG.normal(size=(5, 5))
    found = experts._discriminant(rows, np.eye(3)[label])(slice(None))
    expected = LinearDiscriminantAnalysis().fit(rows, label).predict_proba(rows)
    np.testing.assert_allclose(softmax(found, axis=1), expected, atol=0.01)
