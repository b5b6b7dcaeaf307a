import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

from otgnet_jax import influence
from otgnet_jax.influence import Status

ONES = jnp.ones(2)
SOLVERS = ["cg", "lissa", "exact"]


def diagonal(*entries):
    return Partial(jnp.multiply, jnp.array(entries, float))


def attempt(matvec, vector=ONES, **options):
    return influence.solve(matvec, vector, **{"throw": False, "damping": 0.0} | options)


@pytest.mark.parametrize("solver", SOLVERS)
def test_needs_no_scale(solver):
    solution = attempt(diagonal(1, 100), solver=solver, tol=1e-4)
    assert solution.converged
    np.testing.assert_allclose(solution.value, [1, 0.01], rtol=2e-4)


@pytest.mark.parametrize(
    ("scale", "status", "message"),
    [(10.0, Status.DIVERGED, "diverged.*scale"), (1e9, Status.TOLERANCE_MISSED, "max_steps")],
)
def test_lissa_reports_a_bad_scale(scale, status, message):
    options = {"solver": "lissa", "scale": scale, "max_steps": 100}
    solution = attempt(diagonal(1, 100), **options)
    assert (solution.status, solution.converged) == (status, False)
    assert np.isfinite(solution.value).all()
    with pytest.raises(influence.SolveError, match=message):
        attempt(diagonal(1, 100), throw=True, **options)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("entries", [(1, -1), (3, -1), (1, 0), (0, 0), (1, 1e-9)])
def test_success_is_never_wrong(solver, entries):
    solution = attempt(diagonal(*entries), solver=solver)
    residual = np.linalg.norm(1 - np.array(entries) * np.float64(solution.value)) / np.sqrt(2)
    assert np.isfinite(solution.value).all() and solution.status != Status.NOT_FINITE
    assert solution.converged == (residual <= 1e-3)
    np.testing.assert_allclose(solution.residual, residual, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_extreme_vectors(solver):
    for size in (0.0, 1e-30, 1e30):
        solution = attempt(diagonal(1, 2), size * ONES, solver=solver)
        assert solution.converged
        np.testing.assert_allclose(solution.value, [size, size / 2], rtol=2e-3)
    for matvec, vector in [(diagonal(1, np.nan), ONES), (diagonal(1, 2), ONES * np.inf)]:
        assert attempt(matvec, vector, solver=solver).status == Status.NOT_FINITE


@pytest.mark.parametrize("solver", SOLVERS)
def test_automatic_damping_is_the_least_needed(solver):
    for entries, low, high in [((1, 100), 0, 0), ((1, -1), 1, 1.2), ((1, 0), 1e-6, 2e-3)]:
        solution = attempt(diagonal(*entries), solver=solver, damping=None)
        assert solution.converged
        assert low <= solution.damping <= high
        np.testing.assert_allclose(
            solution.value, 1 / (np.array(entries) + solution.damping), rtol=3e-3
        )


def test_a_step_limit_buys_speed_with_damping():
    matvec, vector = diagonal(*np.linspace(-1, 10, 300)), jnp.ones(300)
    quick, slow = (attempt(matvec, vector, damping=None, max_steps=n) for n in (15, 300))
    assert quick.converged and slow.converged
    assert quick.steps <= 15 and quick.damping > slow.damping > 1


def test_damping_is_raised_when_the_spectrum_misled():
    matvec, vector = diagonal(-1, *np.linspace(1, 10, 299)), jnp.ones(300)
    assert influence.estimate_spectrum(matvec, vector, steps=1).low >= 0
    solution = attempt(matvec, vector, damping=None, spectrum_steps=1, max_condition=100)
    assert solution.converged and solution.damping > 1


def test_spectrum_encloses_the_eigenvalues_closely():
    estimate, rng = jax.jit(influence.estimate_spectrum), np.random.default_rng(0)
    for _ in range(10):
        values = rng.standard_t(3, 2000)
        low, high, *_ = estimate(diagonal(*values), jnp.ones(2000))
        assert 1.3 * values.min() <= low <= values.min()
        assert 0.999 * values.max() <= high <= 1.2 * values.max()


def test_new_arrays_and_numbers_compile_nothing():
    traces = []

    def matvec(entries, vector):
        traces.append(1)
        return entries * vector

    influence.solve(Partial(matvec, ONES), ONES, damping=0.1, tol=1e-3, max_steps=10)
    first = len(traces)
    solution = influence.solve(Partial(matvec, 3 * ONES), ONES, damping=1.0, tol=0.01, max_steps=9)
    assert len(traces) == first
    np.testing.assert_allclose(solution.value, 0.25, rtol=1e-5)


def test_under_vmap_each_solve_has_its_own_outcome():
    def solve(entries, **options):
        return attempt(Partial(jnp.multiply, entries), solver="lissa", **options)

    entries = jnp.array([[1.0, 100.0], [1.0, -1.0]])
    assert jax.jit(jax.vmap(solve))(entries).converged.tolist() == [True, False]
    with pytest.raises(ValueError, match="throw=False"):
        jax.eval_shape(lambda entries: solve(entries, throw=True), entries[0])


def test_depth_changes_neither_the_program_nor_its_memory():
    def footprint(depth):
        def solve(entries):
            matvec = Partial(jnp.multiply, entries)
            return attempt(matvec, entries, solver="lissa", scale=9.0, max_steps=depth)

        lowered = jax.jit(solve).lower(jnp.ones(1000))
        memory = lowered.compile().memory_analysis().temp_size_in_bytes
        return lowered.as_text().count("\n"), memory

    assert footprint(10) == footprint(5000)


@pytest.mark.parametrize(
    "options", [{"solver": "newton"}, {"damping": -1.0}, {"tol": np.nan}, {"max_steps": 0}]
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        attempt(diagonal(1, 2), **options)


def test_exact_solver_refuses_large_models():
    with pytest.raises(ValueError, match="at most 10,000 parameters"):
        attempt(jnp.negative, jnp.ones(10_001), solver="exact")


def test_an_unfinished_solve_is_not_called_diverged():
    solution = attempt(diagonal(1, 1e4), jnp.array([1, 0.01]), max_steps=1)
    assert solution.residual > 1 and solution.status == Status.TOLERANCE_MISSED
