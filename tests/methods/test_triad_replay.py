from itertools import combinations

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from otgnet_jax.engine.workspace import deal_replay
from otgnet_jax.methods import buffer
from otgnet_jax.methods.buffer import CLOSED, OPEN, SINGLE
from otgnet_jax.methods.strategy import Step
from otgnet_jax.methods.triad_replay import TriadReplay
from otgnet_jax.models.backbone import Output
from otgnet_jax.models.layers import cross_entropy
from otgnet_jax.triads import node_influence
from otgnet_jax.triads.scoring import SOLVE
from tests import small


def test_classes_with_few_triads_keep_those_and_fill_up_with_nodes():
    two = [(70, 71), (70, 72), (71, 72), (73, 74), (73, 75), (74, 75)]
    pairs = [(0, 1), *two, *combinations(range(140, 148), 2)]  # 0, 2 and 56 closed triads
    task = small.task_of([(*pair, t) for t, pair in enumerate(pairs)], np.repeat([0, 1, 2], 70))
    learner, model, kept = small.untrained(task, small.CONFIG.with_settings(triads=10))
    stored = learner.strategy.end_task(kept, model, task, jax.random.key(0)).memory["buffer"]
    counts = np.bincount(3 * stored["label"] + stored["kind"]).reshape(3, 3)
    assert counts[:, :SINGLE].tolist() == [[0, 0], [2, 0], [10, 0]]
    assert np.bincount(task.history.label[np.setdiff1d(stored["nodes"], -1)]).tolist() == [60] * 3
    assert len({frozenset(row) for row in stored["nodes"]}) == len(stored["nodes"])
    assert (task.history.label[stored["nodes"][:, 0]] == stored["label"]).all()


def test_a_small_budget_is_shared_between_the_kinds():
    task = next(small.tasks(small.graph()))
    config = small.CONFIG.with_settings(method="otgnet-random", buffer_nodes=9)
    learner, model, kept = small.untrained(task, config)
    stored = learner.strategy.end_task(kept, model, task, jax.random.key(0)).memory["buffer"]
    assert {CLOSED, OPEN} <= set(stored["kind"][stored["label"] == 0])
    assert len(np.setdiff1d(stored["nodes"], -1)) == 3 * 9


def test_the_replay_loss_is_the_papers():
    stored = buffer.join(
        buffer.entries(np.array([9]), 0, SINGLE),
        buffer.entries(np.arange(6).reshape(2, 3), 0, CLOSED),
        buffer.entries(np.arange(6, 9)[None], 0, OPEN),
    )
    strategy = TriadReplay(small.CONFIG.with_settings(rho=0.5))
    plan = strategy.plan({"buffer": stored}, small.task_of([], [0] * 10))
    assert plan.replayed.tolist() == list(range(10))
    states, logits = np.random.default_rng(0).normal(size=(2, 12, 4)).astype(np.float32)
    output, labels = Output(logits, states, states, np.zeros(12, int), {}), np.zeros(12, int)
    targets = jax.tree.map(lambda column: np.pad(column, (0, 2)), plan.targets)
    step = Step(None, output, None, np.zeros(4, int), None)
    dots = [states[p] @ states[p + 1] for p in (1, 4, 7)]
    link = (np.logaddexp(0, -np.array(dots[:2])).mean() + np.logaddexp(0, dots[2])) / 2
    expected = 0.5 * float(cross_entropy(logits, labels)[:10].mean()) + 0.5 * link
    assert float(strategy.replay_loss(step, targets, None)) == pytest.approx(expected, rel=1e-5)
    assert plan.constants == 0.5


def test_influence_equals_a_dense_solve():
    rng = np.random.default_rng(0)
    events = np.c_[rng.integers(0, 30, (80, 2)), np.arange(80)]
    task = small.task_of(events, np.arange(30) % 3)
    config = small.CONFIG.with_settings(width=3, head_width=3, influence_target="train")
    _, model, _ = small.untrained(task, config)
    scores, scaled, notes = node_influence(model, task)
    assert {(scaled[c::3].min(), scaled[c::3].max()) for c in range(3)} == {(0, 1)}

    free = dict(model.params)
    side = {"bottleneck": free.pop("bottleneck")}
    flat, unravel = ravel_pytree(free)
    rows = jax.tree.map(
        lambda column: jax.device_put(column[:30]), next(model.examples(task.fresh))
    )

    def losses(flat):
        return model.losses(model.network, unravel(flat) | side, model.class_task, rows)

    with jax.default_matmul_precision("highest"):
        gradients = np.asarray(jax.jit(jax.jacfwd(losses))(flat), float)
        hessian = np.asarray(jax.jit(jax.hessian(lambda x: losses(x).mean()))(flat), float)
    damped = hessian + notes["damping"] * np.eye(len(flat))
    expected = gradients @ np.linalg.solve(damped, gradients.mean(axis=0))
    assert np.linalg.eigvalsh(damped).min() > 0
    assert notes["residual"] <= SOLVE["tol"]
    assert np.linalg.norm(scores - expected) < 0.05 * np.linalg.norm(expected)


def test_the_parts_of_the_buffer_keep_each_triad_whole():
    task = small.task_of([(0, 1, 1)], [0] * 50)
    model, nodes = (
        small.untrained(task, small.CONFIG.with_settings(replay_batch=9))[1],
        np.arange(50),
    )
    layout, rows = deal_replay(model, task, nodes, nodes, np.random.default_rng(0))
    assert sorted(rows) == list(nodes) and layout.most()[0] == 9
    slot = np.arange(50) - np.searchsorted(layout.batch, layout.batch)
    assert (slot % 3 == rows % 3).all() and len(
        set(zip(layout.batch, rows // 3, strict=True))
    ) == 17
