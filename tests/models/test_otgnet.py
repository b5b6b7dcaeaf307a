"""The compiled model against the method's equations, one node at a time."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from otgnet_jax import stream
from otgnet_jax.engine import steps
from otgnet_jax.engine.fitting import Rates, begin
from otgnet_jax.engine.shapes import Shapes
from otgnet_jax.methods import buffer
from otgnet_jax.models import speed
from tests import small


class Oracle:
    def __init__(self, model, events, config):
        self.p, self.history, self.config = model.params, model.history, config
        self.state = np.zeros((len(self.history.label), config.width))
        self.events = list(zip(*events, strict=True))
        # No two events of `random_task` share both ends and the time.
        facts = self.history.facts.events
        self.edge = {
            (frozenset((u, v)), t): e
            for u, v, t, e in zip(*facts, self.history.edge_features[1:], strict=True)
        }
        self.gate = np.where(self.history.label >= 0, self.history.label, self.history.guess)

    def dense(self, layer, x):
        return x @ layer["kernel"] + layer.get("bias", 0)

    def x(self, node):
        features = self.dense(self.p["embed_features"], self.history.features[node])
        return features + self.dense(self.p["embed_state"], self.state[node])

    def agnostic(self, x):
        layers = self.p["bottleneck"]["encoder"]
        return np.tanh(self.dense(layers["output"], self.dense(layers["hidden"], x).clip(0)))

    def same(self, i, j):
        own = self.gate if self.config.gate_sees_own_label else self.history.guess
        return own[i] == self.gate[j] >= 0

    def past(self, node):
        return [(b, t) for u, v, t in self.events for a, b in ((u, v), (v, u)) if a == node]

    def message(self, node, other, time, neighbours):
        p, keys, scores = self.p["attention"], [], []
        for j, then in neighbours[-self.config.neighbours :]:
            h = self.x(j) if self.same(node, j) else self.agnostic(self.x(j))
            age, code = (time - then) / self.history.time_unit, p["time_code"]
            code = np.cos(np.exp(code["log_frequency"]) * age + code["phase"])
            keys.append(
                np.r_[h, self.edge[frozenset((node, j)), then], code]
                @ np.r_[p["key"], p["time_key"]]
            )
            score = p["vector"].ravel() @ np.r_[self.x(node) @ p["query"], keys[-1]]
            scores.append(np.exp(max(score, 0.2 * score)))
        m = np.array(scores) @ keys / sum(scores) if keys else np.zeros(self.config.width)
        differ = node != other and not self.same(node, other)
        return self.agnostic(m) if self.config.filter_messages and differ else m

    def update(self, node, own, theirs):
        message = np.tanh(np.r_[own, theirs]) if self.config.both_ends else own
        from_state = self.dense(self.p["update_state"], self.state[node])
        return np.tanh(from_state + self.dense(self.p["update_message"], message))

    def walk(self):
        for start in range(0, len(self.events), self.config.batch_size):
            after = self.state.copy()
            for u, v, t in self.events[start : start + self.config.batch_size]:
                m = [
                    self.message(a, b, t, [e for e in self.past(a) if e[1] < t])
                    for a, b in ((u, v), (v, u))
                ]
                after[u], after[v] = self.update(u, *m), self.update(v, *m[::-1])
            self.state = after

    def logits(self, node):
        past = self.past(node)
        m = self.message(node, node, past[-1][1] if past else 0, past)
        return self.head(node, self.update(node, m, m))

    def head(self, node, state):
        hidden = self.dense(self.p["head_state"], state)
        hidden += self.dense(self.p["head_features"], self.history.features[node])
        return self.dense(self.p["head"], hidden.clip(0))


def advanced(learner, model, task):
    memory = {"params": model.params, "state": model.state, "classes": model.network.classes}
    return model._replace(state=learner.advance(memory, task)["state"])


def random_task():
    rng = np.random.default_rng(0)
    events = np.c_[rng.integers(0, 14, (40, 2)), np.sort(rng.integers(0, 30, 40))]
    edges = rng.normal(size=(40, 2))
    return small.task_of(events, [0, 1, 2] * 3 + [-1] * 6, held_out=[9, 10], edge_features=edges)


@pytest.mark.parametrize("paper_form", [False, True])
def test_states_and_readouts_equal_the_equations(paper_form):
    config = small.CONFIG.with_settings(
        batch_size=7,
        both_ends=paper_form,
        gate_sees_own_label=paper_form,
        filter_messages=paper_form,
    )
    task = random_task()
    learner, model, _ = small.untrained(task, config)
    oracle = Oracle(model, task.stream.events, config)
    oracle.walk()
    with jax.default_matmul_precision("highest"):
        model = advanced(learner, model, task)
        logits = model.read(np.arange(15), training=False).logits
    np.testing.assert_allclose(model.state, oracle.state, atol=2e-4)
    np.testing.assert_allclose(logits[:, :3], [oracle.logits(n)[:3] for n in range(15)], atol=2e-4)
    assert (logits[:, 3:] < -1e8).all()


def test_a_node_at_both_ends_of_a_batch_keeps_its_last_update():
    task = small.task_of([(0, 1, 1), (2, 0, 2), (0, 3, 3)], [0, 0, 1, 1, 0, 1])
    learner, model, _ = small.untrained(task)
    model = model._replace(state=np.repeat([[0.0], [0.5]], [4, 2], axis=0) * np.ones(16))
    oracle = Oracle(model, task.stream.events, small.CONFIG)
    last = oracle.message(0, 3, 3, [(1, 1), (2, 2)])
    state = advanced(learner, model, task).state
    np.testing.assert_allclose(state[0], oracle.update(0, last, last), atol=2e-3)
    assert (state[4:] == 0.5).all()


def test_messages_flow_from_past_neighbours_only():
    task = small.task_of([(1, 0, 1), (2, 3, 2)], [0, 0, 1, 1])
    _, model, _ = small.untrained(task)

    def logits_after_changing(node):
        features = model.history.features + np.isin(np.arange(4), node)[:, None]
        changed = model._replace(history=model.history._replace(features=features))
        return changed.read(np.array([0])).logits

    assert not np.allclose(logits_after_changing(1), logits_after_changing([]))
    assert (logits_after_changing(2) == logits_after_changing([])).all()


def epoch(task, config, shapes=Shapes(), stored=0):  # noqa: B008
    """At a rate of zero, so that Adam's moments hold every step's gradient."""
    learner, model, kept = small.untrained(task, config)
    kept["buffer"] = buffer.entries(task.fresh[:stored], task.history.label[task.fresh[:stored]], 2)
    start = learner.start(None, task, print)
    start = start._replace(model=model, plan=learner.strategy.plan(kept, task), shapes=shapes)
    space, rates = learner.prepare([start], task), Rates(*np.zeros(3, "f4"))
    trainee, _ = begin(start.curves, model.params, jax.random.key(0))
    trainee = steps.train_epoch(model.network, learner.strategy, space, trainee, rates)
    return (
        model,
        float(trainee.totals[start.curves.index("loss")] / trainee.steps),
        trainee.moments.mu,
    )


QUIET = small.CONFIG.with_settings(batch_size=7, dropout=0, feature_noise=0, state_dropout=0)


def test_padding_changes_neither_loss_nor_gradient():
    config = QUIET.with_settings(replay_batch=3)
    roomy = Shapes(rows=40, nodes=50, stream_rows=20, replay_parts=64, table=200)
    tight, padded = (epoch(random_task(), config, each, stored=7)[1:] for each in (Shapes(), roomy))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), tight, padded)


def test_the_parts_of_the_buffer_add_up_to_the_whole():
    task = small.task_of([(0, 1, time) for time in range(21)], [0, 1, 2] * 4)  # three batches
    task = small.task_of([(12, 13, time) for time in range(30, 51)], [0, 1, 2] * 5, before=task)
    task = replace(task, fresh=np.arange(15))
    whole, parts = (
        epoch(task, QUIET.with_settings(replay_batch=rows), stored=9)[1] for rows in (0, 3)
    )
    assert whole == pytest.approx(parts, rel=0.02) and whole != epoch(task, QUIET)[1]


@pytest.mark.parametrize("every_end", [False, True])
def test_the_training_walk_carries_the_same_states(every_end, monkeypatch):
    monkeypatch.setattr("otgnet_jax.learners.temporal.most_rows", lambda size: 0)  # no split
    config = QUIET.with_settings(filter_messages=False, score_every_end=every_end)
    task = random_task()
    model, loss, _ = epoch(task, config)
    oracle = Oracle(model, task.training.events, config)
    everything, losses = oracle.events, []
    for stop in range(7, len(everything) + 7, 7):
        batch = {}
        for u, v, t in everything[stop - 7 : stop]:
            for node in (u, v):
                if model.history.label[node] >= 0:
                    oracle.events = everything
                    m = oracle.message(node, node, t, [e for e in oracle.past(node) if e[1] < t])
                    logits = oracle.head(node, oracle.update(node, m, m))[:3]
                    place = len(batch) if every_end else node
                    batch[place] = np.log(np.exp(logits).sum()) - logits[model.history.label[node]]
        losses.append(np.mean([*batch.values()] or [0]))
        oracle.events, oracle.state = everything[:stop], np.zeros_like(oracle.state)
        oracle.walk()
    assert loss == pytest.approx(np.mean(losses), abs=1e-3)


def test_the_public_stream_gives_the_same_states():
    task = random_task()
    _, model, _ = small.untrained(task, QUIET)
    network, variables = model.network, {"params": model.params}
    graph, apply = stream.start(network, task), jax.jit(network.apply)
    for batch in stream.batches(network, task):
        graph = stream.update(graph, batch, apply(variables, graph, batch))
    ended = stream.finish(network, variables, task)
    for events, state in ((task.training, graph.nodes.state), (task.stream, ended.state)):
        oracle = Oracle(model, events.events, QUIET)
        oracle.walk()
        np.testing.assert_allclose(state, oracle.state, atol=2e-3)


def test_a_gather_has_the_same_gradient_on_every_platform(monkeypatch):
    table, index = np.arange(12.0, dtype="f4").reshape(4, 3), np.array([[3, 0], [3, 3]])
    expected = jax.grad(lambda table: (table[index] ** 2).sum())(table)
    for branch in ("cpu", "default"):
        monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, b=branch, **on: on[b](*x))
        found = jax.grad(lambda table: (speed.rows(table, index) ** 2).sum())(table)
        np.testing.assert_allclose(found, expected)


def test_draws_are_uniform_and_independent():
    draws = [
        np.asarray(speed.uniform(jax.random.key(seed), salt, (200, 100))).ravel()
        for seed, salt in ((0, 0), (0, 1), (1, 0))
    ]
    assert np.abs(np.histogram(draws[0], 10, (0, 1))[0] - 2000).max() < 150
    correlations = np.corrcoef([*draws, np.roll(draws[0], 1), np.roll(draws[0], 100)])
    assert np.abs(correlations - np.eye(5)).max() < 0.03


def test_bfloat16_rounds_the_states_only_a_little():
    task = random_task()
    exact, rounded = (
        advanced(*small.untrained(task, small.CONFIG.with_settings(bfloat16=on))[:2], task).state
        for on in (False, True)
    )
    assert 1e-5 < np.abs(exact - rounded).max() < 0.05
