"""Each backbone against a loop over single nodes, written from its equations."""

import jax
import numpy as np
import pytest
from scipy.special import expit, softmax

from otgnet_jax.graph.neighbours import Events
from otgnet_jax.graph.queries import Hop
from otgnet_jax.graph.state import GraphState, Nodes
from otgnet_jax.models.gbk import GBK
from otgnet_jax.models.otgnet import Ungated
from otgnet_jax.models.tgat import TGAT
from otgnet_jax.models.tgn import TGN
from otgnet_jax.models.trend import TREND, decay_weights, draw_negatives

CLOSE = {"rtol": 1e-3, "atol": 1e-4}


def dense(layer, x):
    return x @ layer["kernel"] + layer.get("bias", 0)


def relu(x):
    return np.maximum(x, 0)


def time_code(params, age):
    return np.cos(np.exp(params["time_code"]["log_frequency"]) * age + params["time_code"]["phase"])


def attend(layer, query, events):
    if not events:
        return 0
    total = 0
    for w_q, w_k, w_v, w_o in zip(*map(layer.get, ("query", "key", "value", "out")), strict=True):
        weights = softmax(np.array(events) @ w_k @ (query @ w_q) / np.sqrt(w_k.shape[1]))
        total = total + weights @ (np.array(events) @ w_v) @ w_o
    return total


def run(model, batch, key=None):
    nodes = Nodes.of(model.history, model.state, np.arange(len(model.state)))
    inputs = {"params": model.params}, GraphState(nodes, model.class_task), batch, key
    return jax.jit(type(model.network).apply, static_argnums=0)(model.network, *inputs)


def embed_ends(world, model, task):
    """The embedding of both ends of every event, in order."""
    (batch,) = world.batches(model, task, size=100)
    return run(model, batch).embedding[: 2 * len(task.training.events.time)]


@pytest.mark.parametrize("layers", [1, 2])
def test_tgat_equals_a_recursion_over_nodes(world, layers):
    task = world.task()
    model = world.model(TGAT, task, layers=layers)
    params, history = model.params, task.history

    def embed(node, time, depth):
        if not depth:
            return dense(params["embed_features"], history.features[node])
        layer, own = params[f"layers_{depth - 1}"], embed(node, time, depth - 1)
        query = np.append(own, time_code(params, 0))
        events = [
            np.append(embed(other, t, depth - 1), time_code(params, (time - t) / history.time_unit))
            for other, t in world.past(node, time)
        ]
        r = query + attend(layer["attention"], query, events)
        r = (r - r.mean()) / r.std() * layer["norm"]["scale"] + layer["norm"]["bias"]
        return dense(layer["out"], relu(dense(layer["merge"], np.append(r, own))))

    expected = [embed(node, t, layers) for node, _, t in zip(*world.events.ends(), strict=True)]
    np.testing.assert_allclose(embed_ends(world, model, task), expected, **CLOSE)


def test_tgat_ignores_the_origin_of_time_and_events_that_are_not_past(world):
    task = world.task()
    model = world.model(TGAT, task, layers=2)
    before = embed_ends(world, model, task)
    src, dst, time = world.events
    # Both ends of the last event meet others at that same instant, and again later.
    more = [src[-1], dst[-1]] * 2, [36, 37, 38, 39], time[-1] + np.array([0, 0, 5, 5])
    longer = world.task(Events(*map(np.append, world.events, more)))
    longer.history.time_unit[...] = task.history.time_unit
    for other in (longer, world.task(Events(src, dst, time + 10**15))):
        np.testing.assert_allclose(embed_ends(world, model, other)[: len(before)], before, **CLOSE)


def walk(world, model, task, size):
    """Steps through the batches as the training loop does. Gives the states and embeddings."""
    model, embeddings = model._replace(state=model.state.copy()), []
    for batch in world.batches(model, task, size):
        output, writes = run(model, batch), batch.queries.writes
        model.state[batch.nodes[batch.queries.centre][writes]] = output.state[writes]
        embeddings.append(output.embedding[: 2 * size])
    return model, np.concatenate(embeddings)


@pytest.mark.parametrize("size", [1, 10])
def test_tgn_equals_a_sequential_gru(world, size):
    task = world.task()
    model = world.model(TGN, task)
    params, cell, unit = model.params, model.params["cell"], task.history.time_unit
    memory, expected = np.zeros((len(model.state), world.config.width)), []

    def gru(own, other, gap):
        def gate(name):
            code = time_code(params, gap / unit)
            return dense(cell[name], np.append(own, other)) + dense(cell[f"{name}_time"], code)

        new = np.tanh(gate("new") + expit(gate("reset")) * dense(cell["recall"], own))
        return expit(gate("keep")) * own + (1 - expit(gate("keep"))) * new

    ends = list(zip(*world.events.ends(), strict=True))
    for start in range(0, len(ends), 2 * size):
        hidden, updated = memory + dense(params["embed_features"], task.history.features), {}
        for node, other, time in ends[start : start + 2 * size]:
            past = world.past(node, time)
            events = [np.append(hidden[u], time_code(params, (time - t) / unit)) for u, t in past]
            query = np.append(hidden[node], time_code(params, 0))
            merged = attend(params["attention"], query, events) + dense(
                params["merge"], hidden[node]
            )
            expected.append(dense(params["out"], relu(merged)))
            updated[node] = gru(memory[node], memory[other], time - past[0][1] if past else 0)
        memory[list(updated)] = list(updated.values())

    model, embeddings = walk(world, model, task, size)
    np.testing.assert_allclose(embeddings, expected, **CLOSE)
    # A readout's would-be message starts with the node's memory, brought up to date.
    found = model.read(np.arange(len(memory))).state[:, : world.config.width]
    np.testing.assert_allclose(found, memory, **CLOSE)
    assert not found[36:].any() and not model.state[36:].any()


def test_tgn_trains_its_gru_once_a_node_recurs(world):
    task = world.task()
    model = world.model(TGN, task)
    batch = world.batches(model, task, 10)[0]

    def slope(model):
        return jax.grad(lambda p: run(model._replace(params=p), batch).embedding.sum())(
            model.params
        )

    first, again = (
        jax.tree.leaves(slope(each)["cell"]) for each in (model, walk(world, model, task, 10)[0])
    )
    assert not any(np.any(leaf) for leaf in first) and all(np.any(leaf) for leaf in again)


@pytest.mark.parametrize(
    ("decay", "ages", "present", "expected"),
    [
        (np.log(2), [1, 2, 0], [1, 1, 0], [2 / 3, 1 / 3, 0]),
        (0.0, [1, 2, 50], [1, 1, 1], [1 / 3] * 3),
        (1.0, [1e12, 2e12, 0], [1, 1, 0], [1, 0, 0]),
        (1.0, [0, 0, 0], [0, 0, 0], [0, 0, 0]),
    ],
)
def test_trend_decay_weights(decay, ages, present, expected):
    hop = Hop(None, np.array([ages], np.float32), np.array([present], bool))
    np.testing.assert_allclose(jax.jit(decay_weights)(decay, hop)[0], expected, atol=1e-6)


@pytest.mark.parametrize("layers", [1, 2])
def test_trend_equals_a_recursion_over_nodes(world, layers):
    task = world.task()
    model = world.model(TREND, task, layers=layers)
    params, decay = model.params, np.exp(model.params["log_decay"]) / task.history.time_unit

    def embed(node, time, depth):
        if not depth:
            return task.history.features[node]
        total = dense(params[f"own_{depth - 1}"], embed(node, time, depth - 1))
        if past := world.past(node, time):
            weights = softmax([-decay * (time - t) for _, t in past])
            mean = weights @ [embed(other, t, depth - 1) for other, t in past]
            total = total + dense(params[f"history_{depth - 1}"], mean)
        return total if depth == layers else relu(total)

    expected = [embed(node, t, layers) for node, _, t in zip(*world.events.ends(), strict=True)]
    np.testing.assert_allclose(embed_ends(world, model, task), expected, **CLOSE)


def test_trend_loss_equals_a_loop_over_events(world):
    task, key = world.task(), jax.random.key(1)
    model = world.model(TREND, task)
    (batch,) = world.batches(model, task, size=100)
    output, film = run(model, batch, key), model.params["intensity"]
    h, ends = np.asarray(output.embedding, float), world.events.ends().src
    degree = task.history.degree[batch.nodes[batch.queries.centre]]
    negatives = np.asarray(jax.jit(draw_negatives)(key, degree, batch.queries.partner != 0))

    def pair(u, v):
        both = dense(film["own"], h[u]) + dense(film["other"], h[v])
        alpha, beta = np.split(np.maximum(both, 0.01 * both), 2)
        logit = ((1 + alpha) * film["prior"] + beta) @ np.append((h[u] - h[v]) ** 2, 1)
        return logit, np.linalg.norm(alpha) + np.linalg.norm(beta)

    def loss(row):
        (seen, one), (unseen, two) = pair(row, row ^ 1), pair(row, negatives[row])
        miss = abs(relu(dense(model.params["activity"], h[row]))[0] - (ends == ends[row]).sum())
        huber = miss**2 / 2 if miss < 1 else miss - 0.5
        return np.logaddexp(0, -seen) + np.logaddexp(0, unseen) + 0.01 * huber + 0.001 * (one + two)

    assert output.terms["loss"] == pytest.approx(np.mean([*map(loss, range(len(ends)))]), rel=1e-4)


def test_trend_draws_negatives_by_degree_to_the_three_quarters():
    degree = np.tile([1, *[16] * 16, 5], 1000)  # one node of each degree, and a row of padding
    drawn = degree[np.asarray(jax.jit(draw_negatives)(jax.random.key(0), degree, degree != 5))]
    assert (drawn != 5).all()
    assert (drawn == 1).mean() == pytest.approx(1 / (1 + 16**0.75), abs=0.01)


def changed(model, **layers):
    params = {name: model.params[name] | values for name, values in layers.items()}
    return model._replace(params=model.params | params)


def test_gbk_with_equal_kernels_is_the_single_kernel_layer(world):
    task = world.task()
    model = world.model(GBK, task)
    model = changed(model, different=model.params["same"])
    single = world.model(Ungated, task)
    single = single._replace(params={name: model.params[name] for name in single.params})
    key = model.params["same"]["kernel"] @ model.params["attention"]["key"]
    expected = embed_ends(world, changed(single, attention={"key": key}), task)
    np.testing.assert_allclose(embed_ends(world, model, task), expected, **CLOSE)


def test_gbk_with_a_shut_gate_sends_the_neighbour_through_the_other_kernel(world):
    task = world.task()
    model = changed(world.model(GBK, task), gate={"bias": np.float32([-1e4])})
    shut = embed_ends(world, model, task)
    only_different = changed(model, same=model.params["different"], gate={"bias": np.float32([0])})
    np.testing.assert_allclose(shut, embed_ends(world, only_different, task), **CLOSE)

    ends = world.events.ends()
    neighbour = world.past(ends.src[-1], ends.time[-1])[0][0]
    model.history.features[neighbour] += 1
    assert np.abs(embed_ends(world, model, task)[-1] - shut[-1]).max() > 1e-3


def test_gbk_gate_learns_from_pairs_with_two_training_labels(world):
    label = np.where(np.arange(len(world.label)) % 5, world.label, -1)
    task = world.task(label=label)
    model = world.model(GBK, task, gate_weight=3.0)
    params, losses = model.params, []
    x = dense(params["embed_features"], task.history.features)
    for node, _, time in zip(*world.events.ends(), strict=True):
        for other, _ in world.past(node, time):
            if min(label[node], label[other]) >= 0:
                hidden = dense(params["gate_centre"], x[node])
                hidden = relu(hidden + dense(params["gate_neighbour"], x[other]))
                gate = expit(dense(params["gate"], hidden))
                losses.append(-np.log(gate if label[node] == label[other] else 1 - gate))
    (batch,) = world.batches(model, task, size=100)
    found = run(model, batch, jax.random.key(0)).terms["loss"]
    assert found == pytest.approx(3 * np.mean(losses), rel=1e-4)
