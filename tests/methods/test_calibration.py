import numpy as np
import scipy

from otgnet_jax.methods.calibration import fit_correction


def test_equals_a_search_without_gradients():
    rng, tasks = np.random.default_rng(0), np.array([[1, 1, 0, 0], [0, 0, 1, 1]])
    label = rng.integers(4, size=200)
    truth = np.eye(4)[label]
    logits = rng.normal(size=(200, 4)) + truth + 3 * tasks[1]  # the newer task is favoured
    votes = (rng.normal(size=(200, 4)) + truth)[..., None]

    def loss(x):
        fixed = (1 + x[:2] @ tasks) * logits + x[2:6] + x[6] * votes[..., 0]
        return x @ x - (scipy.special.log_softmax(fixed, axis=1) * truth).sum()

    best = scipy.optimize.minimize(loss, np.zeros(7)).x
    found = fit_correction(logits, label, np.ones(200), votes, tasks, np.eye(4), 1.0)
    expected = np.r_[best[:2] @ tasks, best[2:]]
    np.testing.assert_allclose(np.concatenate([*found.values()]), expected, atol=2e-3)
    assert found["shift"][:2].min() > found["shift"][2:].max() and found["votes"] > 0.5
