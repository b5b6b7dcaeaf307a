"""The layers and both layouts against dense NumPy."""

import jax
import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import log_softmax, softmax

from otgnet_jax.methods.static import GAT, GraphSAGE
from otgnet_jax.models.neighbourhoods import draw_two_hops, neighbour_lists, whole_graph
from otgnet_jax.models.static import GraphAttention


def dense_attention(params, table, dense):
    z = (table @ params["project"]["kernel"]).reshape(len(table), *params["ask"].shape)
    scores = (z * params["ask"]).sum(-1)[:, None] + (z * params["offer"]).sum(-1)[None]
    scores = np.where(scores > 0, scores, 0.2 * scores)
    linked = (dense + np.eye(len(dense)))[..., None] > 0
    weights = softmax(np.where(linked, scores, -np.inf), axis=1)
    return np.einsum("vuh,uhd->vhd", weights, z).reshape(len(table), -1)


def dense_mean(params, table, dense):
    mean = dense @ table / (dense.sum(1, keepdims=True) + 1)
    return np.maximum(np.hstack([table, mean]) @ params["Dense_0"]["kernel"], 0)


def dense_logits(model, dense):
    params, table = model.params, model.history.features
    if isinstance(model.network, GAT):
        hidden = dense_attention(params["first"], table, dense)
        hidden = np.where(hidden > 0, hidden, np.expm1(hidden))
        embedding = dense_attention(params["second"], hidden, dense)
    else:
        embedding = dense_mean(params["second"], dense_mean(params["first"], table, dense), dense)
    return (embedding @ params["head"]["kernel"] + params["head"]["bias"])[:, :3]


@pytest.mark.parametrize("backbone", [GAT, GraphSAGE])
def test_scoring_equals_the_dense_network_whatever_the_padding(backbone, make_model, dense):
    model, nodes = make_model(backbone), np.array([7, 0, 1, 29])
    expected = dense_logits(model, dense)
    np.testing.assert_allclose(model.read(np.arange(30)).logits[:, :3], expected, atol=1e-4)
    logits = model.exact(nodes, model.history.label).output(model.network, model.params).logits
    np.testing.assert_allclose(logits[:4, :3], expected[nodes], atol=1e-4)


@pytest.mark.parametrize("backbone", [GAT, GraphSAGE])
def test_a_sample_with_room_for_every_neighbour_is_exact(backbone, make_model, dense):
    sparse = dense.copy()
    sparse[1] = sparse[:, 1] = 0
    model = make_model(backbone, sparse, neighbours=int(sparse.sum(1).max()))
    graph, nodes = model.context, np.arange(30)

    @jax.jit
    def along(params, direction):
        def losses(params):
            return model.losses(model.network, params, graph, (nodes, nodes >= 0))

        return jax.jvp(losses, (params,), (direction,))

    def expected(scale):
        params = jax.tree.map(lambda x: x.astype(float) * scale, model.params)
        logits = dense_logits(model._replace(params=params), sparse)
        return -log_softmax(logits, axis=1)[nodes, model.history.label]

    losses, slopes = along(model.params, model.params)
    np.testing.assert_allclose(losses, expected(1), atol=1e-4)
    np.testing.assert_allclose(slopes, (expected(1 + 1e-6) - expected(1 - 1e-6)) / 2e-6, atol=1e-3)


def test_zero_attention_vectors_give_the_mean(dense):
    rng = np.random.default_rng(0)
    table, kernel, zeros = rng.normal(size=(30, 4)), rng.normal(size=(4, 6)), np.zeros((2, 3))
    params = {"project": {"kernel": kernel}, "ask": zeros, "offer": zeros}
    hood = whole_graph(csr_array(dense))
    output = jax.jit(GraphAttention(2, 3).apply)({"params": params}, table, hood)
    closed = dense + np.eye(30)
    np.testing.assert_allclose(
        output[:30], closed @ table @ kernel / closed.sum(1)[:, None], atol=1e-5
    )


def test_a_hubs_neighbours_are_drawn_evenly_and_without_repeats(dense):
    lists, draws, degree = neighbour_lists(csr_array(dense)), 4000, dense[1].sum()
    draw = jax.jit(draw_two_hops, static_argnums=2)
    read, (_, sample) = draw(lists, np.ones(draws, np.int32), 5, jax.random.key(0))
    drawn = np.asarray(read)[draws : 6 * draws].reshape(5, draws)
    assert (np.diff(np.sort(drawn, axis=0), axis=0) > 0).all()
    frequency = np.bincount(drawn.ravel(), minlength=30) / draws
    np.testing.assert_allclose(frequency, dense[1] * 5 / degree, atol=0.03)
    np.testing.assert_allclose(np.sum(np.asarray(sample.weight), 0), degree + 1, rtol=1e-6)
