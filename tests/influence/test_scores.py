import jax.numpy as jnp
import numpy as np
import pytest

from experiments.benchmarks import leave_one_out
from otgnet_jax import influence
from otgnet_jax.influence import scoring
from tests.influence import problems
from tests.influence.problems import DAMPING, DATA, PARAMS, TARGET, VECTOR, assert_close, loss

OPTIONS = {"damping": DAMPING, "tol": 1e-5}


def test_scores_and_group_scores_equal_the_dense_formula():
    expected = problems.score_matrix().mean(axis=0)
    scores = influence.scores(loss, PARAMS, DATA, TARGET, batch_size=3, **OPTIONS)
    assert_close(scores.values, expected)
    names, sums = scores.of_groups(["b", "a"] * 5)
    assert names.tolist() == ["a", "b"]
    assert_close(sums, np.array([expected[1::2].sum(), expected[::2].sum()]))


def test_many_targets_top_k_and_self_influence_in_blocks(monkeypatch):
    monkeypatch.setattr(scoring, "_MAX_BLOCK_SIZE", 4)
    expected = problems.score_matrix()
    scores = influence.scores(loss, PARAMS, DATA, TARGET, per_target=True, **OPTIONS)
    assert scores.converged and scores.values.shape == (10, 10)
    assert_close(scores.values, expected)
    for harmful, order in [(False, np.argsort(-expected)), (True, np.argsort(expected))]:
        top = influence.top_k(loss, PARAMS, DATA, TARGET, 3, harmful=harmful, **OPTIONS)
        np.testing.assert_array_equal(top.ids, order[:, :3])
        assert_close(top.values, np.take_along_axis(expected, order[:, :3], axis=1))
    own = influence.self_influence(loss, PARAMS, DATA, **OPTIONS)
    assert_close(own.values, np.diag(problems.score_matrix(DATA)))
    with pytest.raises(ValueError, match="k must be from 1 to the 10"):
        influence.top_k(loss, PARAMS, DATA, TARGET, 11)


def test_all_blocks_share_the_damping_that_the_hardest_needs(monkeypatch):
    monkeypatch.setattr(scoring, "_MAX_BLOCK_SIZE", 1)
    curvatures = np.array([5, 5, 5, 5, 5, -0.5], np.float32)

    def quadratic(params, batch):
        return batch @ params + 0.5 * (curvatures * params**2).sum()

    options = {"spectrum_steps": 1, "max_condition": 100, "check": False}
    ends = np.eye(6, dtype=np.float32)[[0, 5]]
    easy = influence.self_influence(quadratic, jnp.zeros(6), ends[[0, 0]], **options)
    own = influence.self_influence(quadratic, jnp.zeros(6), ends, **options)
    assert own.converged and easy.damping < 0.5 < own.damping
    np.testing.assert_allclose(own.values, 1 / (curvatures[[0, 5]] + own.damping), rtol=1e-3)


def test_automatic_damping_is_larger_for_a_ranking_where_parameters_outnumber_examples():
    options = {"curvature": "gauss_newton", "check": False}
    trace = (problems.jacobian(problems.outputs) ** 2).sum() / 10
    ranked = influence.scores(loss, PARAMS, DATA, TARGET, **options)
    solved = influence.inverse_hvp(loss, PARAMS, DATA, VECTOR, **options)
    assert solved.damping < 0.01 * trace / 10 < 0.2 * trace / 10 < ranked.damping < 5 * trace / 10


def test_context_and_weights_change_without_compiling():
    traces = []

    def by_row(params, index, table):
        traces.append(1)
        return loss(params, problems.rows(table, index))

    def scores(table, weights):
        index = np.arange(12) % 10
        options = {"context": table, "weights": weights, "target_weights": weights}
        return influence.scores(by_row, PARAMS, index, index, **options, **OPTIONS).values

    scores(TARGET, np.arange(12) < 7)
    first = len(traces)
    values = scores(DATA, np.arange(12) < 10)
    assert len(traces) == first
    assert_close(values[:10], problems.score_matrix(DATA).mean(axis=0))
    assert values[10:].tolist() == [0, 0]


def test_the_target_may_be_any_quantity():
    scores = influence.scores(
        loss, PARAMS, DATA, TARGET, target_loss=problems.outputs, batch_size=3, **OPTIONS
    )
    gradient = problems.jacobian(problems.outputs, TARGET).mean(axis=0)
    solved = np.linalg.solve(problems.hessian(DAMPING), gradient)
    assert_close(scores.values, problems.jacobian(loss) @ solved)


def test_scores_along_a_direction_are_never_nan():
    values = influence.scores_along(loss, PARAMS, DATA, VECTOR)
    assert_close(values, problems.jacobian(loss) @ problems.flat(VECTOR))
    data = DATA | {"y": np.where(np.arange(10) == 7, np.nan, DATA["y"])}
    with pytest.raises(influence.SolveError, match="example 7"):
        influence.scores_along(loss, PARAMS, data, VECTOR)


@pytest.mark.parametrize("study", [leave_one_out.ridge, leave_one_out.logistic_synthetic])
def test_scores_predict_real_leave_one_out_refits(study):
    agreement = study()
    assert agreement.pearson > 0.99
    assert 0.8 < agreement.slope < 1.3
