"""EK-FAC against dense matrices."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import linalg, special

from otgnet_jax import influence
from otgnet_jax.influence import curvature, limits
from otgnet_jax.influence.objective import make_objective
from tests.influence import architectures, problems
from tests.influence.architectures import entropy, normal
from tests.influence.problems import assert_close, rows

EKFAC = {"solver": "ekfac", "damping": 0.01, "check": False}
PARAMS = [(normal(3, 4), normal(4)), (normal(4, 3), normal(3))]
DATA = normal(12, 3) + 0.5, np.arange(12) % 3


def loss(params, batch):
    (first, shift), (second, offset) = params
    return entropy(jnp.tanh(batch[0] @ first + shift) @ second + offset, batch[1])


@functools.cache
def dense():
    """Gradients, Gauss-Newton's matrix and EK-FAC's, by hand in NumPy."""
    (first, shift), (second, offset) = PARAMS
    hidden = np.tanh(np.float64(DATA[0]) @ first + shift)
    shares = special.softmax(hidden @ second + offset, axis=1)
    bends = np.stack([np.diag(p) - np.outer(p, p) for p in shares])
    inputs = [np.c_[x, np.ones(12)] for x in (DATA[0], hidden)]
    backs = [(1 - hidden**2)[:, :, None] * second, np.tile(np.eye(3), (12, 1, 1))]
    jacobians, blocks = [], []
    for x, back in zip(inputs, backs, strict=True):
        jacobian = np.einsum("ni,noc->nioc", x, back).reshape(12, -1, 3)
        slopes = np.einsum("noc,ncd,npd->nop", back, bends, back)
        lengths = np.sqrt(np.einsum("noo->n", slopes)), np.linalg.norm(x, axis=1)
        sides = (lengths[0] * x.T) @ x, np.einsum("n,nop->op", lengths[1], slopes)
        basis = np.kron(*(np.linalg.eigh(side)[1] for side in sides))
        block = np.einsum("npc,ncd,nqd->pq", jacobian, bends, jacobian) / 12
        blocks.append(basis * np.diag(basis.T @ block @ basis) @ basis.T)
        jacobians.append(jacobian)
    jacobian = np.concatenate(jacobians, axis=1)
    gradients = np.einsum("npc,nc->np", jacobian, shares - np.eye(3)[DATA[1]])
    whole = np.einsum("npc,ncd,nqd->pq", jacobian, bends, jacobian) / 12
    return gradients, whole, linalg.block_diag(*blocks)


def expected(approximate=True):
    gradients, whole, kronecker = dense()
    matrix = (kronecker if approximate else whole) + 0.01 * np.eye(len(whole))
    return gradients @ np.linalg.solve(matrix, gradients.T)


@functools.cache
def factors():
    return influence.fit_factors(loss, PARAMS, DATA, check=False)


def test_every_call_equals_the_dense_kronecker_product():
    options = EKFAC | {"factors": factors()}
    each = influence.scores(loss, PARAMS, DATA, DATA, per_target=True, **options)
    assert_close(each.values, expected())
    assert each.approximate and not each.converged and np.isnan(each.residual)
    assert_close(influence.scores(loss, PARAMS, DATA, DATA, **options).values, expected().mean(0))
    assert_close(
        influence.self_influence(loss, PARAMS, DATA, **options).values, np.diag(expected())
    )
    top = influence.top_k(loss, PARAMS, DATA, DATA, 2, **options)
    np.testing.assert_array_equal(top.ids, np.argsort(-expected())[:, :2])


def test_the_residual_is_that_of_the_true_curvature():
    gradients, whole, kronecker = dense()
    shift = 0.01 * np.eye(len(whole))
    missing = gradients - gradients @ np.linalg.solve(kronecker + shift, whole + shift)
    worst = (np.linalg.norm(missing, axis=1) / np.linalg.norm(gradients, axis=1)).max()
    found = influence.self_influence(loss, PARAMS, DATA, factors=factors(), residual=True, **EKFAC)
    np.testing.assert_allclose(found.residual, worst, rtol=1e-3)


def test_refining_comes_closer_to_the_true_curvature_and_then_converges():
    def refined(**options):
        options |= EKFAC | {"factors": factors(), "refine": True, "per_target": True}
        return influence.scores(loss, PARAMS, DATA, DATA, **options)

    truth, few, many = expected(approximate=False), refined(max_steps=4), refined(max_steps=99)
    assert few.approximate and few.steps == 4 and many.converged and not many.approximate
    assert np.linalg.norm(few.values - truth) < 0.3 * np.linalg.norm(expected() - truth)
    assert_close(many.values, truth, tol=2e-3)


def test_default_refinement_thins_flat_examples_and_claims_no_residual(monkeypatch):
    def logistic(w, x):
        return jax.nn.softplus(x @ w)

    monkeypatch.setattr(curvature, "BUSY_PRODUCT", 0)
    x, w = normal(400, 3), np.float32([20, 0, 0])
    shares = special.expit(x @ w)
    matrix = (shares * (1 - shares) * x.T) @ x / 400 + 0.01 * np.eye(3)
    found = influence.inverse_hvp(logistic, w, x, np.ones(3), refine=True, **EKFAC)
    assert found.approximate and np.isnan(found.residual)
    assert_close(found.value, np.linalg.solve(matrix, np.ones(3)), tol=0.02)


@pytest.mark.parametrize("solver", ["cg", "lissa"])
def test_a_preconditioner_keeps_the_answer(solver):
    options = EKFAC | {"solver": solver, "curvature": "gauss_newton", "factors": factors()}
    found = influence.scores(loss, PARAMS, DATA, DATA, **options)
    assert found.converged and not found.approximate
    assert_close(found.values, expected(approximate=False).mean(axis=0), tol=5e-3)


def test_a_shuffled_stream_and_padded_batches_give_the_same_random_draws():
    def eigenvalues(data, **options):
        found = influence.fit_factors(loss, PARAMS, data, draws=1, check=False, **options)
        return [np.sort(x.ravel()) for x in found.eigenvalues]

    rng = np.random.default_rng(0)
    stream = influence.Batches(
        lambda: iter(rng.permutation(12).reshape(3, 4)), lambda x: x, lambda x: rows(DATA, x)
    )
    padded = np.r_[DATA[0], np.full((3, 3), np.nan)], np.r_[DATA[1], 0, 0, 0]
    in_batches = eigenvalues(padded, weights=np.arange(15) < 12, batch_size=4)
    assert_close(eigenvalues(stream), in_batches, tol=1e-3)


def test_saved_factors_are_used_again_and_misfits_are_refused(tmp_path):
    path = tmp_path / "factors"
    factors().save(path)
    options = EKFAC | {"factors": influence.Factors.load(path)}
    assert_close(
        influence.self_influence(loss, PARAMS, DATA, **options).values, np.diag(expected())
    )
    tuned = jax.tree.map(lambda x: x + 1e-3 * np.sign(x) * (abs(x) - abs(x).mean()), PARAMS)
    with pytest.raises(ValueError, match="changed after"):
        influence.self_influence(loss, tuned, DATA, **options)
    with pytest.raises(ValueError, match="other parameters: '0/0'"):
        influence.self_influence(loss, PARAMS, DATA, select=[False, True], **options)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match="not a whole file"):
        influence.Factors.load(path)


@pytest.mark.parametrize("architecture", architectures.ALL)
def test_layers_are_found_and_their_factors_add_up_to_the_gradient(architecture):
    loss, params, data, in_no_layer = architecture()
    found = influence.fit_factors(loss, params, data, check=False)
    assert list(found.diagonal) == in_no_layer and not found.empirical

    @jax.jit
    def slow_scores(model, found):
        gradients = jax.jacrev(model.losses)(model.free, data)
        solved = jax.vmap(lambda x: found.solve(x, 0.01))(gradients)
        return sum(
            jnp.einsum("a...,b...->ab", *pair) for pair in zip(solved, gradients, strict=True)
        )

    right = slow_scores(make_objective(loss, params, None, None), found)
    each = influence.scores(loss, params, data, data, per_target=True, factors=found, **EKFAC)
    assert_close(each.values, right)
    assert each.diagonal == found.diagonal
    if architecture is architectures.plain_functions:
        own = influence.self_influence(loss, params, data, factors=found, **EKFAC)
        assert_close(own.values, np.diag(right))


def test_padding_in_sequences_needs_no_mask():
    def loss(w, batch):
        return ((batch[0] @ w) ** 2 * batch[1]).sum(axis=1)

    def eigenvalues(filler):
        data = np.where(real[..., None], x, filler), real
        return influence.fit_factors(loss, w, data, check=False).eigenvalues

    x, w, real = normal(6, 4, 3), normal(3), np.arange(4) < np.arange(6)[:, None] % 4 + 1
    assert_close(eigenvalues(0), eigenvalues(9))


def test_batches_may_differ_in_length():
    def loss(w, x):
        return ((x @ w) ** 2).sum(axis=1) / 2

    w, batches = normal(3), [normal(2, 2, 3), normal(2, 5, 3)]
    found = influence.fit_factors(
        loss, w, influence.Batches(batches), curvature_examples=4, check=False
    )
    assert_close(found.eigenvalues[0].sum(), sum((x**2).sum() for x in batches) / 4)


def test_a_squeezed_sigmoid_before_a_squared_error_belongs_to_the_network():
    def loss(w, batch):
        return optax.l2_loss(jax.nn.sigmoid(batch[0] @ w).squeeze(), batch[1])

    x, w = DATA[0], 4 * normal(3, 1)
    jacobian = x * special.expit(x @ w) * special.expit(-x @ w)
    found = influence.fit_factors(loss, w, (x, np.ones(12)), check=False)
    assert_close(found.eigenvalues[0].sum(), (jacobian**2).sum() / 12)


def test_a_cap_on_the_logits_belongs_to_the_network():
    def capped(w, batch):
        return 2 * jnp.tanh(batch[0] @ w / 2)

    parts, w = influence.ModelLoss(capped, lambda z, batch: entropy(z, batch[1])), 4 * normal(3, 3)
    options = {"curvature": "gauss_newton", "check": False}
    assert_close(*(influence.hvp(x, w, DATA, w, **options) for x in (parts.__call__, parts)))


@pytest.mark.parametrize("kink", [jnp.abs, jax.nn.relu])
def test_a_loss_without_curvature_gets_the_empirical_fisher(kink):
    x = np.abs(DATA[0])
    found = influence.fit_factors(lambda w, x: kink(x @ w), np.ones(3), x, check=False)
    assert found.empirical
    assert_close(found.eigenvalues[0].sum(), (x**2).sum() / 12)


def test_ridge_regression_is_exact_with_its_penalty():
    def loss(w, batch):
        return (batch[0] @ w - batch[1]) ** 2 / 2 + 0.15 * (w**2).sum()

    x, w = DATA[0], normal(3)
    options = EKFAC | {"damping": 0.0, "residual": True}
    solution = jax.jit(lambda w: influence.inverse_hvp(loss, w, DATA, w, throw=False, **options))(w)
    assert solution.converged and not solution.approximate
    assert_close(solution.value, np.linalg.solve(x.T @ x / 12 + 0.3 * np.eye(3), w))
    assert influence.inverse_hvp(loss, w, DATA, w, precondition=True, damping=0.0).steps == 1


@pytest.mark.parametrize(
    "criterion",
    [lambda z: 3 * jax.nn.logsumexp(z, axis=1), lambda z: jax.nn.softplus(z).sum(axis=1)],
    ids=["softmax", "sigmoid"],
)
def test_random_draws_for_many_outputs_have_the_right_mean(criterion):
    def loss(logits, ones):
        return criterion(ones[:, None] * logits / 0.3)

    logits, ones = normal(40), np.ones(400, np.float32)
    found = influence.fit_factors(loss, logits, ones, check=False)
    hessian = jax.jit(jax.hessian(lambda logits: loss(logits, ones[:1])[0]))(logits)
    assert_close(found.eigenvalues, np.diag(hessian), tol=0.03)


def test_a_loss_without_outputs_gets_the_empirical_fisher():
    def loss(w, x):
        return jax.lax.map(lambda row: jnp.sin(row * w).sum(), x)

    x, w = DATA[0], normal(3)
    found = influence.fit_factors(loss, w, x, check=False)
    assert found.empirical
    assert_close(found.eigenvalues, ((np.cos(x * w) * x) ** 2).mean(axis=0))
    with pytest.raises(ValueError, match="ModelLoss"):
        influence.hvp(loss, w, x, w, curvature="gauss_newton", check=False)


def test_a_long_call_shows_progress_and_one_too_large_is_refused(monkeypatch, capsys):
    monkeypatch.setattr(limits, "_QUIET_SECONDS", 0)
    influence.fit_factors(loss, PARAMS, DATA, check=False, progress=False)
    assert not capsys.readouterr().err
    influence.fit_factors(loss, PARAMS, DATA, check=False)
    assert "eigenvalues" in (shown := capsys.readouterr().err) and "left" in shown
    many = jax.tree.map(lambda x: np.resize(x, (2_000_000, *x.shape[1:])), problems.DATA)
    with pytest.raises(ValueError, match=r"matrix of scores would take about 32,000.0 GB.*top_k"):
        influence.scores(problems.loss, problems.PARAMS, many, many, per_target=True, **EKFAC)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "cg", "refine": True}, "precondition=True"),
        ({"solver": "exact", "precondition": True}, "no use"),
        ({"curvature": "hessian"}, "not the Hessian"),
        ({"draws": 0}, "draws"),
    ],
)
def test_options_that_do_not_go_together_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        influence.self_influence(loss, PARAMS, DATA, **EKFAC | options)
