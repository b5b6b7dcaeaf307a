"""Each closed form against the slow way to the same numbers."""

from types import SimpleNamespace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from otgnet_jax.graph.neighbours import NOBODY, Events, Latest
from otgnet_jax.learners.plus import content, counts, messages, novelty, stacking

RNG = np.random.default_rng(0)
LABELS = np.arange(60, dtype=np.int32) % 3
FEATURES = (RNG.normal(size=(60, 5)) + LABELS[:, None]).astype(np.float32)
START = content.start(5, 16, RNG)


def learn(memory, label, fresh):
    history = SimpleNamespace(features=FEATURES, label=label, class_task=np.zeros(3))
    return content.learn(memory, SimpleNamespace(history=history, fresh=np.flatnonzero(fresh)))


def test_leaving_a_node_out_equals_never_learning_it():
    memory, factor = learn(START, LABELS, LABELS >= 0)
    quick = content.left_out(memory, factor, FEATURES, LABELS)
    for node in range(6):
        others = np.arange(60) != node
        slow = content.read(learn(START, np.where(others, LABELS, -1), others)[0], FEATURES)
        np.testing.assert_allclose(quick.kernel[node], slow.kernel[node], atol=1e-4)
        # The amount of shrinkage is not refitted.
        np.testing.assert_allclose(quick.distance[node], slow.distance[node], rtol=0.03)


def test_a_corrected_label_leaves_no_trace():
    wrong = np.where(np.arange(60) < 20, (LABELS + 1) % 3, LABELS)
    corrected, _ = learn(learn(START, wrong, wrong >= 0)[0], LABELS, wrong != LABELS)
    clean, _ = learn(START, LABELS, LABELS >= 0)
    for name in ("weights", "means", "whitener"):
        np.testing.assert_allclose(corrected[name], clean[name], atol=1e-3)


def test_gaps_are_counted_within_a_period_only():
    origin, unit = 1_700_000_000 * 10**9, np.asarray(2.0)
    first = Events(np.array([0, 0, 1]), np.array([1, 2, 0]), origin + np.array([0, 0, 6]))
    gaps = counts.add_gaps(np.zeros((0, counts.GAP_BINS), np.int32), first, 3, unit)
    later = Events(np.array([0]), np.array([3]), origin + np.array([50]))
    expected = np.zeros((4, counts.GAP_BINS))
    expected[0, 0] = expected[:2, 14] = 1  # a tie, and 3 units: above 2, up to 4
    np.testing.assert_array_equal(counts.add_gaps(gaps, later, 4, unit), expected)


def test_a_training_node_does_not_vouch_for_itself():
    met, label = np.array([[9, 0], [0, 4], [3, 1]]), np.array([0, 1, -1])
    table = counts.class_table(met, label, 2)
    np.testing.assert_array_equal(table, met[:2])
    for column in counts.evidence(table, met[:2], label[:2]):
        np.testing.assert_allclose(np.diag(column), 0, atol=1e-6)


def test_weights_match_a_general_optimiser():
    evidence, importance = RNG.normal(size=(60, 3, 4)), RNG.random(60)
    evidence[np.arange(60), LABELS] += [0, 1, -1, 30]
    defaults = np.array([1.0, 0.0, 5.0, -1.0])

    def loss(weights):
        fit = log_softmax(evidence @ weights, axis=1)[np.arange(60), LABELS] @ importance
        return stacking.PULL / 2 * np.square(weights - defaults).sum() - fit

    found = stacking.fit_weights(evidence, LABELS, defaults, importance)
    np.testing.assert_allclose(found, minimize(loss, defaults).x, atol=2e-3)


def test_messages_match_a_loop():
    near, met = RNG.integers(NOBODY, 12, (12, 3)), RNG.integers(0, 3, (12, 2))
    label, logits = np.array([0, 1, 0, 1] + [-1] * 8), RNG.normal(size=(12, 2))
    history = SimpleNamespace(label=label, label_counts=met, latest=Latest(near, near, near))
    table = np.array([[8.0, 1], [3, 5]])
    nodes = np.arange(3, 12)
    sent = messages.Messages(history, nodes, table)
    ratios, background = np.exp(counts.log_ratios(table)), (met.sum(0) + 1) / (met.sum() + 2)
    for row, node in enumerate(nodes):
        senders = [
            other
            for other in range(4, 12)
            if other != node and (other in near[node] or (node in near[other] and node > 3))
        ]
        heard = sum(np.log(ratios @ softmax(logits[other])) for other in senders)
        heard /= max(len(senders) + met[node].sum(), 1) ** 0.5
        np.testing.assert_allclose(sent.heard(logits[nodes])[row], heard, atol=1e-5)
        shares = sum(met[other] / (met[other].sum() + 1) for other in near[node] if other >= 0)
        second = np.log((shares / background + 1) / (np.sum(shares) + 1))
        np.testing.assert_allclose(sent.second[row], second, atol=1e-5)


def test_unknown_rises_with_each_sign():
    known = np.tile(np.arange(100.0), (3, 1))
    scores = novelty.unknown(known, np.array([[50, 99, 99, 99], [50, 50, 99, 99], [50] * 3 + [99]]))
    assert scores[0] < 0.2 and scores[-1] > 0.95 and (np.diff(scores) > 0).all()
