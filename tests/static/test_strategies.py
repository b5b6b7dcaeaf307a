"""Each strategy's parts against a slow, obvious form."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import softmax

from otgnet_jax.config import Config
from otgnet_jax.engine.fitting import Rates, begin
from otgnet_jax.learners.static import steps
from otgnet_jax.methods import buffer
from otgnet_jax.methods.ewc import consolidate, fisher
from otgnet_jax.methods.static import GAT, ExperienceReplay, GraphSAGE, TopologyPreserving
from otgnet_jax.methods.static import continual_gnn as continual
from otgnet_jax.methods.static import topology_preserving as twp
from otgnet_jax.methods.strategy import Plan
from otgnet_jax.models.neighbourhoods import whole_graph


def selected(model, **settings):
    strategy = ExperienceReplay(Config(buffer_nodes=4, **settings))
    task = SimpleNamespace(history=model.history, fresh=np.arange(30))
    memory, _ = strategy.end_task(strategy.init(None, 8), model, task, jax.random.key(0))
    return memory["buffer"]["nodes"][:, 0].reshape(3, 4)


def test_mean_of_feature_keeps_the_nodes_nearest_the_class_mean(make_model):
    model = make_model(GAT)
    for label, kept in enumerate(selected(model)):
        members = np.flatnonzero(model.history.label == label)
        features = model.history.features[members]
        distance = np.linalg.norm(features - features.mean(0), axis=1)
        assert kept.tolist() == members[np.argsort(distance)[:4]].tolist()


def test_coverage_keeps_the_nodes_with_fewest_rivals_nearby(make_model):
    model = make_model(GAT)
    labels, unit = model.history.label, [x / np.linalg.norm(x) for x in model.history.features]
    near = np.array([[np.linalg.norm(a - b) < 1.2 for a in unit] for b in unit])
    rivals = (near & (labels[:, None] != labels)).sum(1)
    for label, kept in enumerate(selected(model, er_selection="coverage", er_radius=1.2)):
        assert rivals[kept].tolist() == sorted(rivals[labels == label])[:4]


def test_the_smaller_set_gets_the_larger_weight():
    task = SimpleNamespace(history=SimpleNamespace(label=np.zeros(300)), fresh=np.arange(240))
    stored = {"buffer": buffer.entries(np.arange(240, 300), 0, buffer.SINGLE)}
    plan = ExperienceReplay(Config()).plan(stored, task)
    draws = steps.shuffle(plan, 128, np.random.default_rng(0))
    assert plan.constants == pytest.approx(0.2)
    for draw in draws:
        assert ((draw.nodes >= 240) == draw.replayed).all()
        assert draw.scale * draw.targets[draw.replayed].sum() == pytest.approx(0.8)
    assert set(np.concatenate([draw.nodes for draw in draws])) == set(range(300))


def test_the_attention_gradient_matches_finite_differences(make_model, dense):
    model, rng = make_model(GAT), np.random.default_rng(0)
    hood = whole_graph(model.graph)
    gradient = twp.attention_gradient(model.network, model.params, model.features(), hood)
    assert not any(np.any(x) for x in jax.tree.leaves([gradient["second"], gradient["head"]]))

    def norm(ask, offer, kernel):
        z = (model.history.features @ kernel).reshape(30, 8, 8)
        scores = (z * ask).sum(-1)[:, None] + (z * offer).sum(-1)
        scores = np.maximum(scores, 0.2 * scores)
        linked = (dense + np.eye(30))[..., None] > 0
        return np.linalg.norm(softmax(np.where(linked, scores, -np.inf), axis=1))

    leaves = [leaf.astype(float) for leaf in jax.tree.leaves(model.params["first"])]
    for index, slope in enumerate(jax.tree.leaves(gradient["first"])):
        step = 1e-6 * rng.normal(size=slope.shape)
        up, down = (
            norm(*leaves[:index], leaves[index] + each, *leaves[index + 1 :])
            for each in (step, -step)
        )
        assert np.vdot(slope, step) == pytest.approx((up - down) / 2, rel=1e-3)


def test_the_l1_term_changes_the_update(make_model):
    model, rates = make_model(GraphSAGE, neighbours=1), Rates(*np.float32([0.01, 0, 0]))
    draws = steps.shuffle(Plan(np.arange(30)), 8, np.random.default_rng(0))

    def train(beta):
        strategy = TopologyPreserving(Config(twp_beta=beta))
        fixed = model.context, strategy.init(model.params, 8), rates
        trainee, _ = begin(("loss",), model.params, jax.random.key(0))
        for draw in draws:
            trainee = steps.train_step(model.network, strategy, trainee, draw, *fixed)
        return np.asarray(trainee.params["head"]["kernel"])

    assert np.abs(train(0.01) - train(0)).max() > 1e-3


def test_one_merged_anchor_pulls_as_every_tasks_own_would():
    rng = np.random.default_rng(0)
    anchors, weights, params = rng.normal(size=(3, 6)), rng.random((3, 6)), rng.normal(size=6)
    weights[:, 0] = weights[0, 1] = 0
    strategy = TopologyPreserving(Config(twp_beta=0))
    memory = strategy.init(params, 8)
    for anchor, weight in zip(anchors, weights, strict=True):
        memory = consolidate(memory, weight, anchor)
    pull = jax.jit(jax.grad(strategy.penalty))(params, memory)
    np.testing.assert_allclose(pull, 2 * (weights * (params - anchors)).sum(0), atol=1e-5)


def test_the_reservoir_keeps_every_node_equally_often():
    rng, kept = np.random.default_rng(0), np.zeros(20)
    for _ in range(3000):
        held = np.zeros(0, int)
        for new in np.split(np.arange(20), [3, 12]):
            held = continual.reservoir(held, new[0], new, np.ones(len(new)), 5, rng)
        kept[held] += 1
    assert kept.sum() == 5 * 3000
    np.testing.assert_allclose(kept / 3000, 5 / 20, atol=0.03)


def test_rival_share_counts_labelled_neighbours_alone():
    star = np.zeros((5, 5))
    star[0, 1:] = star[1:, 0] = 1
    share = continual.rival_share(csr_array(star), np.array([0, 0, 1, 1, -1]))
    assert share[:3].tolist() == [2 / 4, 0, 1 / 2]


def test_fisher_squares_each_nodes_gradient(make_model):
    model, nodes = make_model(GraphSAGE, np.eye(30)[::-1], neighbours=1), np.arange(30)
    logits, embedding, *_ = model.read(nodes)
    error = softmax(logits[:, :3], axis=1) - np.eye(3)[model.history.label]
    found = fisher(model, np.tile(nodes, 3))
    expected = (embedding**2).T @ error**2 / 30
    np.testing.assert_allclose(np.asarray(found["head"]["kernel"])[:, :3], expected, atol=1e-5)
