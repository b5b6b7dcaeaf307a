import jax
import jax.numpy as jnp
import numpy as np
import pytest

from otgnet_jax import influence
from tests.influence import problems
from tests.influence.problems import DAMPING, DATA, PARAMS, VECTOR, assert_close, flat, loss, rows


def hvp(data=DATA, **options):
    return influence.hvp(loss, PARAMS, data, VECTOR, **options)


def inverse(data=DATA, **options):
    return influence.inverse_hvp(loss, PARAMS, data, VECTOR, **options)


@pytest.mark.parametrize("batch_size", [3, 5, 10])
def test_hvp_is_the_dense_hessian_of_the_mean(batch_size):
    assert_close(hvp(batch_size=batch_size, check=False), problems.hessian() @ flat(VECTOR))


def test_duplicating_the_data_changes_nothing():
    assert_close(
        hvp(rows(DATA, np.arange(20) % 10), check=False), problems.hessian() @ flat(VECTOR)
    )


def test_weights_count_examples_and_padding_may_hold_nan():
    weights = np.array([0, 1, 2, 0.5, 0, 1, 1, 1, 3, 0])
    data = DATA | {"y": np.where(weights > 0, DATA["y"], np.nan)}
    expected = np.average(problems.example_hessians(), axis=0, weights=weights) @ flat(VECTOR)
    assert_close(hvp(data, weights=weights, batch_size=3), expected)


@pytest.mark.parametrize("given", [loss, loss.__call__], ids=["in two parts", "whole"])
def test_gauss_newton_is_the_dense_matrix(given):
    jacobian = problems.jacobian(problems.outputs)
    matrix = jacobian.T @ jacobian / len(jacobian) + 0.1 * np.eye(16)
    options = {"curvature": "gauss_newton", "damping": 0.1, "tol": 1e-5}
    solution = influence.inverse_hvp(given, PARAMS, DATA, VECTOR, **options)
    assert_close(solution.value, np.linalg.solve(matrix, flat(VECTOR)))


@pytest.mark.parametrize("solver", ["cg", "lissa", "stochastic_lissa", "exact"])
def test_every_solver_solves_the_same_damped_system(solver):
    assert np.linalg.eigvalsh(problems.hessian()).min() < 0
    solution = inverse(solver=solver, damping=DAMPING, tol=1e-4, sample_size=2)
    matrix, vector = problems.hessian(DAMPING), flat(VECTOR)
    assert_close(solution.value, np.linalg.solve(matrix, vector), tol=1e-3)
    residual = np.linalg.norm(matrix @ flat(solution.value) - vector) / np.linalg.norm(vector)
    np.testing.assert_allclose(solution.residual, residual, atol=1e-6)
    with pytest.raises(influence.SolveError, match="NaN"):
        inverse(DATA | {"y": DATA["y"] * np.nan}, solver=solver, damping=DAMPING, sample_size=2)


def test_automatic_damping_makes_a_network_definite_under_jit():
    solution = jax.jit(lambda data: inverse(data, throw=False))(DATA)
    lowest = np.linalg.eigvalsh(problems.hessian()).min()
    assert solution.converged and -lowest < solution.damping < -1.5 * lowest
    assert_close(problems.hessian(solution.damping) @ flat(solution.value), VECTOR, tol=1e-3)


@pytest.mark.parametrize("select", [lambda path: path == "out", {"hidden": False, "out": True}])
def test_a_subset_of_parameters_uses_its_block(select):
    product = hvp(select=select, check=False)
    assert product["hidden"] is None
    assert_close(product, problems.hessian()[12:, 12:] @ VECTOR["out"])


def test_curvature_from_a_subsample_skips_padding():
    weights = np.arange(10) < 4
    expected = problems.example_hessians()[:4].mean(axis=0) @ flat(VECTOR)
    assert_close(hvp(weights=weights, curvature_examples=4, check=False), expected)
    assert_close(hvp(curvature_data=rows(DATA, weights), check=False), expected)


def test_float64_reaches_tolerances_that_float32_reports_as_missed():
    options = {"damping": DAMPING, "tol": 1e-12, "throw": False, "check": False}
    assert not inverse(**options).converged
    with jax.enable_x64():
        params = jax.tree.map(np.float64, PARAMS)
        assert influence.inverse_hvp(loss, params, DATA, VECTOR, **options).converged


def test_half_precision_parameters_are_widened():
    narrow = jax.tree.map(lambda x: x.astype(jnp.bfloat16), PARAMS)
    wide = jax.tree.map(lambda x: x.astype(np.float32), narrow)
    products = [influence.hvp(loss, p, DATA, VECTOR, check=False) for p in (narrow, wide)]
    assert_close(*products, tol=0)


def test_memory_does_not_grow_with_the_examples():
    def scratch(count):
        def product(x, params):
            data = {"x": x, "y": x[:, 0]}
            return influence.hvp(loss, params, data, params, check=False)

        params = {"hidden": jnp.ones((3, 500)), "out": jnp.ones(500)}
        lowered = jax.jit(product).lower(jax.ShapeDtypeStruct((count, 3), np.float32), params)
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert scratch(1_000_000) < 1.5 * scratch(20_000)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"loss": lambda params, batch: loss(params, batch).mean()}, "one value per example"),
        ({"data": DATA | {"y": DATA["y"][:9]}}, "one row per example"),
        ({"data": rows(DATA, slice(0))}, "no examples"),
        ({"vector": VECTOR | {"out": np.ones(1)}}, "vector must have the structure"),
        ({"weights": -np.ones(10)}, "weights"),
        ({"select": lambda path: False}, "No floating-point parameter"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        influence.hvp(**{"loss": loss, "params": PARAMS, "data": DATA, "vector": VECTOR} | change)
