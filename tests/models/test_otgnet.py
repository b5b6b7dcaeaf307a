"""The compiled model against the method's equations, one node at a time."""

import jax
import numpy as np
import pytest

from otgnet_jax.engine import steps, workspace
from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.fitting import Rates, begin
from otgnet_jax.graph.capacity import Capacity
from otgnet_jax.models import noise
from otgnet_jax.models.layers import cosine
from otgnet_jax.models.otgnet import OTGNet
from tests import small


class Oracle:
    def __init__(self, model, events, config):
        self.p, self.history, self.config = model.params, model.history, config
        self.state = np.zeros((len(self.history.label), config.width))
        self.events = list(zip(*events, strict=True))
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
        return self.gate[i] == self.gate[j] >= 0

    def past(self, node):
        return [(b, t) for u, v, t in self.events for a, b in ((u, v), (v, u)) if a == node]

    def message(self, node, other, time, neighbours):
        p, keys, scores = self.p["attention"], [], []
        for j, then in neighbours[-self.config.neighbours :]:
            h = self.x(j) if self.same(node, j) else self.agnostic(self.x(j))
            age, code = (time - then) / self.history.time_unit, p["time_code"]
            code = np.cos(np.exp(code["log_frequency"]) * age + code["phase"])
            keys.append(np.r_[h, code] @ np.r_[p["key"], p["time_key"]])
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
    return model._replace(state=learner.advance(memory, task, Capacity())["state"])


def random_task():
    rng = np.random.default_rng(0)
    events = np.c_[rng.integers(0, 14, (40, 2)), np.sort(rng.integers(0, 30, 40))]
    return small.task_of(events, [0, 1, 2] * 3 + [-1] * 6, held_out=[9, 10])


@pytest.mark.parametrize("paper_form", [False, True])
def test_states_and_readouts_equal_the_equations(paper_form):
    config = small.CONFIG.with_settings(
        batch_size=7, both_ends=paper_form, filter_messages=paper_form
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


def epoch(task, config, capacity, rate):
    learner, model, kept = small.untrained(task, config)
    plan = learner.strategy.plan(kept, task)
    work = workspace.plan_work(task, plan, config.batch_size, model.network.reach, capacity)
    space, _ = workspace.to_device([work], [model], capacity)
    arguments = space, plan.constants, begin(True, model.params)[0], Rates(rate, rate, 0.0)
    return model, (model.network, learner.strategy, *arguments, jax.random.key(0))


def test_padding_changes_neither_loss_nor_gradient():
    config = small.CONFIG.with_settings(batch_size=7)
    roomy = Capacity(train_rows=40, train_nodes=50, train_batches=32, table_blocks=2)
    tight, padded = (
        steps.train_epoch(*epoch(random_task(), config, capacity, 0.0)[1])
        for capacity in (Capacity(), roomy)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), tight, padded)


def test_the_training_walk_carries_the_same_states():
    config = small.CONFIG.with_settings(
        batch_size=7, filter_messages=False, dropout=0, feature_noise=0, state_dropout=0
    )
    task = random_task()
    model, arguments = epoch(task, config, Capacity(), 0.0)
    oracle = Oracle(model, task.training.events, config)
    everything, losses = oracle.events, []
    for stop in range(7, len(everything) + 7, 7):
        batch = []
        for u, v, t in everything[stop - 7 : stop]:
            for node in (u, v):
                if model.history.label[node] >= 0:
                    oracle.events = everything
                    m = oracle.message(node, node, t, [e for e in oracle.past(node) if e[1] < t])
                    logits = oracle.head(node, oracle.update(node, m, m))[:3]
                    batch.append(np.log(np.exp(logits).sum()) - logits[model.history.label[node]])
        losses.append(np.mean(batch or [0]))
        oracle.events, oracle.state = everything[:stop], np.zeros_like(oracle.state)
        oracle.walk()
    assert float(steps.train_epoch(*arguments)[1]["loss"]) == pytest.approx(
        np.mean(losses), abs=1e-3
    )


def test_cosine():
    angles = np.linspace(-20, 20, 10001, dtype=np.float32)
    np.testing.assert_allclose(cosine(angles), np.cos(angles), atol=1e-5)
    np.testing.assert_allclose(jax.vmap(jax.grad(cosine))(angles), -np.sin(angles), atol=1e-4)


def test_draws_are_uniform_and_independent():
    draws = [
        np.asarray(noise.uniform(jax.random.key(seed), salt, (200, 100))).ravel()
        for seed, salt in ((0, 0), (0, 1), (1, 0))
    ]
    assert np.abs(np.histogram(draws[0], 10, (0, 1))[0] - 2000).max() < 150
    correlations = np.corrcoef([*draws, np.roll(draws[0], 1), np.roll(draws[0], 100)])
    assert np.abs(correlations - np.eye(5)).max() < 0.03


@pytest.mark.parametrize("filtered", [False, True])
@pytest.mark.parametrize("both_ends", [False, True])
def test_windows_change_neither_loss_nor_gradient(filtered, both_ends):
    config = small.CONFIG.with_settings(filter_messages=filtered, both_ends=both_ends)
    rng = np.random.default_rng(0)
    events = np.c_[rng.integers(0, 400, (900, 2)), np.arange(900)]
    task = small.task_of(events, rng.integers(-1, 3, 400), held_out=range(20))
    network, strategy, space, *rest = epoch(task, config, Capacity(), 0.0)[1]
    train = space.work.train
    assert max(train.stack.windows.learned, train.stack.windows.crossing) < train.stack.size.max()
    whole = space.work._replace(train=train._replace(stack=train.stack._replace(windows=None)))
    # At a rate of zero, Adam's moments hold every step's gradient.
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-6),
        steps.train_epoch(network, strategy, space, *rest),
        steps.train_epoch(network, strategy, space._replace(work=whole), *rest),
    )


def test_a_table_too_large_for_its_projections_gives_the_same_states(monkeypatch):
    task = random_task()
    learner, model, _ = small.untrained(task)
    expected = advanced(learner, model, task).state
    monkeypatch.setattr(steps, "MOST_PROJECTIONS", 0)
    monkeypatch.setattr(steps, "advance", compiled(static=1)(steps.advance.function))
    np.testing.assert_allclose(advanced(learner, model, task).state, expected, atol=1e-5)


def test_bfloat16_rounds_the_states_only_a_little():
    task = random_task()
    exact, rounded = (
        advanced(*small.untrained(task, small.CONFIG.with_settings(bfloat16=on))[:2], task).state
        for on in (False, True)
    )
    assert 1e-5 < np.abs(exact - rounded).max() < 0.05


def test_a_row_gets_the_same_draws_wherever_it_is_read():
    key, chosen = jax.random.key(0), np.array([7, 2, 7])
    whole = noise.uniform(key, 0, (9, 5))
    np.testing.assert_array_equal(noise.uniform(key, 0, (3, 5), chosen), whole[chosen])


def test_a_subclass_gets_no_windows_since_they_bypass_its_encode():
    class Changed(OTGNet):
        pass

    assert OTGNet(small.CONFIG, 8).reach.gated and not Changed(small.CONFIG, 8).reach.gated
