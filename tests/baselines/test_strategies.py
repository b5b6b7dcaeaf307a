"""Each strategy's parts against their definitions."""

from itertools import product

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from otgnet_jax.graph.neighbours import Events
from otgnet_jax.methods import bic, ewc
from otgnet_jax.methods.bic import BiC
from otgnet_jax.methods.derpp import DERPP
from otgnet_jax.methods.distillation import distillation_loss
from otgnet_jax.methods.herding import herd
from otgnet_jax.methods.icarl import ICaRL
from otgnet_jax.methods.learner import grow_like
from otgnet_jax.methods.strategy import Step
from otgnet_jax.models.trend import TREND

REPLAYING = [ICaRL, BiC, DERPP]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def periods(world, *stages):
    """A task per (labels, class_task). Labels cover the first nodes; the rest have none."""
    tasks = []
    for index, (label, class_task) in enumerate(stages):
        label = np.pad(label, (0, len(world.label) - len(label)), constant_values=-1)
        events = Events(*world.events[:2], world.events.time + 1000 * index)
        tasks.append(world.task(events, label, class_task, tasks[-1] if tasks else None))
    return tasks


def two_tasks(world):
    first = [0, 1] * 10
    return periods(world, (first, [0, 0]), (first + [2, 3] * 10, [0, 0, 1, 1]))


def end(world, strategy, task, memory=None):
    """Ends a task with parameters that differ from task to task."""
    model = world.model(TREND, task, seed=task.index)
    memory = memory or strategy.init(model.params, model.network.classes)
    return model, strategy.end_task(memory, model, task, jax.random.key(0)).memory


def step_of(model, nodes, teacher=None):
    scored = np.ones(len(nodes), bool)
    taught = model._replace(params=teacher).read(nodes) if teacher else None
    return Step(model.params, model.read(nodes), scored, model.class_task, lambda _: taught)


def cross_entropy(logits, label):
    return -log_softmax(logits, axis=1)[np.arange(len(label)), label].mean()


@pytest.mark.parametrize("per_task_heads", [False, True])
def test_fisher_of_the_head_squares_each_example(world, per_task_heads):
    task = two_tasks(world)[1]
    model = world.model(TREND, task, per_task_heads=per_task_heads)
    output, label = model.read(task.fresh), task.history.label[task.fresh]
    active = slice(2 if per_task_heads else 0, 4)
    error = -np.eye(8)[label]
    error[:, active] += softmax(output.logits[:, active], axis=1)
    found = ewc.fisher(model, task.fresh)["head"]
    expected = (output.embedding**2).T @ error**2 / len(label)
    np.testing.assert_allclose(found["kernel"], expected, rtol=1e-3, atol=1e-6)
    np.testing.assert_allclose(found["bias"], (error**2).mean(0), rtol=1e-3, atol=1e-6)


def test_one_stored_parabola_pulls_like_one_per_task(world):
    rng, strategy = np.random.default_rng(0), ewc.EWC(world.config.with_settings(ewc_weight=7))
    weights = rng.random((3, 20)) * (rng.random((3, 20)) < 0.5)
    anchors, now = rng.normal(size=(3, 20)), rng.normal(size=20)
    memory = strategy.init(now, 8)
    for weight, anchor in zip(weights, anchors, strict=True):
        memory = ewc.consolidate(memory, weight, anchor)
    found = jax.jit(jax.grad(strategy.penalty))(now, memory)
    np.testing.assert_allclose(found, 7 * (weights * (now - anchors)).sum(0), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_each_herding_step_is_the_brute_force_choice(seed):
    points = np.random.default_rng(seed).normal(1, 2, size=(30, 5))
    units, chosen = unit(points), []
    for _ in range(12):
        gaps = {
            row: np.linalg.norm(units.mean(0) - units[[*chosen, row]].mean(0))
            for row in range(30)
            if row not in chosen
        }
        chosen.append(min(gaps, key=gaps.get))
    assert herd(points, 12).tolist() == chosen
    assert herd(points, 5).tolist() == chosen[:5]
    assert sorted(herd(points, 99)) == list(range(30))


def test_herding_survives_identical_and_zero_embeddings():
    assert herd(np.zeros((4, 3)), 3).tolist() == herd(np.ones((4, 3)), 3).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("kind", "fit", "imitate"), [(ICaRL, 1, 1), (BiC, 1 / 3, 2 / 3)])
def test_distilling_losses_follow_their_formula(world, kind, fit, imitate):
    first, second = periods(world, ([0, 1] * 10, [0, 0]), ([0, 1] * 10 + [2] * 9, [0, 0, 1]))
    strategy = kind(world.config)
    teacher, memory = end(world, strategy, first)
    scale, shift = np.ones(3), np.zeros(3)
    if kind is BiC:
        scale[1], shift[1] = 0.5, 2
        memory |= {"stretch": np.pad(scale - 1, (0, 5)), "shift": np.pad(shift, (0, 5))}
    model, plan = world.model(TREND, second, seed=1), strategy.plan(memory, second)

    def expected(step, taught):
        logits, taught = (scale * each.logits[:, :3] + shift for each in (step.output, taught))
        lesson = softmax(taught[:, :2] / 2, axis=1) * log_softmax(logits[:, :2] / 2, axis=1)
        return (fit * cross_entropy(logits, step.label) - imitate * lesson.sum(1).mean()) / 2

    step = step_of(model, plan.trained, plan.constants["teacher"])
    taught = model._replace(params=teacher.params).read(plan.trained)
    found = jax.jit(lambda: strategy.batch_loss(step, plan.constants))()
    assert found == pytest.approx(expected(step, taught), rel=1e-4)
    step = step_of(model, plan.replayed)
    found = jax.jit(lambda: strategy.replay_loss(step, plan.targets, plan.constants))()
    assert found == pytest.approx(expected(step, teacher.read(plan.replayed)), rel=1e-4)


def test_nothing_is_distilled_in_the_first_task():
    logits = np.arange(6.0).reshape(2, 3)
    assert not jax.jit(distillation_loss)(logits, -logits, np.zeros(3, bool)).any()


def test_icarl_predicts_the_nearest_mean_under_the_latest_parameters(world):
    strategy, (first, second) = ICaRL(world.config.with_settings(buffer_nodes=4)), two_tasks(world)
    model, memory = end(world, strategy, second, end(world, strategy, first)[1])
    output, stored = model.read(np.arange(40)), memory["buffer"]
    units = unit(output.embedding)
    means = unit(
        np.array([units[stored["nodes"][stored["label"] == c, 0]].mean(0) for c in range(4)])
    )
    nearest = np.linalg.norm(units[:, None] - means, axis=-1).argmin(1)
    np.testing.assert_array_equal(strategy.logits(memory, output).argmax(1), nearest)


def test_bias_correction_finds_the_optimum_of_a_grid_search():
    rng, new = np.random.default_rng(0), np.arange(4) >= 2
    label = np.arange(24) % 4
    logits = rng.normal(size=(24, 4)) + 2 * np.eye(4)[label]
    logits = np.where(new, 2 * logits + 1, logits)

    def loss(point):
        alpha, beta = point
        penalty = bic.SHRINKAGE * ((alpha - 1) ** 2 + beta**2)
        return cross_entropy(np.where(new, alpha * logits + beta, logits), label) + penalty

    best = np.array([1.0, 0.0])
    for reach in 2 / 3.0 ** np.arange(8):
        best = min(best + np.array([*product(np.linspace(-reach, reach, 9), repeat=2)]), key=loss)
    np.testing.assert_allclose(bic.fit_correction(logits, label, new), best, atol=5e-3)


def test_bic_corrects_only_new_classes_and_never_trains_on_held_out_nodes(world):
    strategy, (first, second) = BiC(world.config.with_settings(buffer_nodes=10)), two_tasks(world)
    _, before = end(world, strategy, first)
    plan = strategy.plan(before, second)
    model, memory = end(world, strategy, second, before)
    stored = memory["buffer"]
    held = stored["nodes"][stored["held_out"], 0]
    assert sorted(second.history.label[held]) == [0, 1, 2, 3]
    assert sorted([*plan.trained, *plan.replayed, *held]) == list(range(40))

    output = model.read(np.arange(40))
    corrected = strategy.logits(memory, output)
    np.testing.assert_array_equal(corrected[:, :2], output.logits[:, :2])
    label = second.history.label[held]
    assert cross_entropy(corrected[held], label) < cross_entropy(output.logits[held], label)
    jax.tree.map(np.testing.assert_array_equal, model.params, world.model(TREND, second, 1).params)


def test_bic_holds_out_six_of_sixty():
    assert [bic._tenth(count) for count in (0, 1, 2, 60)] == [0, 0, 1, 6]


def test_derpp_matches_the_logits_recorded_at_insertion(world):
    first, second = two_tasks(world)
    inserted, memory = end(world, DERPP(world.config), first)
    plan = DERPP(world.config).plan(memory, second)

    def loss(model, alpha, beta):
        strategy = DERPP(world.config.with_settings(derpp_alpha=alpha, derpp_beta=beta))
        step = step_of(model, plan.replayed)
        return jax.jit(lambda: strategy.replay_loss(step, plan.targets, None))()

    later = world.model(TREND, second, seed=1)
    old, new = (each.read(plan.replayed).logits for each in (inserted, later))
    assert loss(inserted, 1, 0) == 0
    assert loss(later, 1, 0) == pytest.approx(((old - new)[:, :2] ** 2).mean(), rel=1e-4)
    label = second.history.label[plan.replayed]
    assert loss(later, 0, 1) == pytest.approx(cross_entropy(new, label), rel=1e-4)
    kept = end(world, DERPP(world.config), second, memory)[1]["buffer"]["logits"]
    np.testing.assert_array_equal(kept[: len(old)], old)


@pytest.mark.parametrize("kind", REPLAYING)
def test_buffers_evict_corrected_labels_and_top_up_small_classes(world, kind):
    strategy, label = kind(world.config.with_settings(buffer_nodes=5)), np.array([0] * 12 + [1])
    (first,) = periods(world, (label, [0, 0]))
    _, memory = end(world, strategy, first)
    assert np.bincount(memory["buffer"]["label"]).tolist() == [5, 1]
    assert 12 in strategy.plan(strategy.init({}, 8), first).trained

    # No new class: one stored node changes class, and both classes get more nodes.
    wrong, later = strategy.plan(memory, first).replayed[0], np.append(label, [0, 1] * 8)
    later[wrong] = 1
    _, second = periods(world, (label, [0, 0]), (later, [0, 0]))
    plan = strategy.plan(memory, second)
    assert wrong not in plan.replayed
    assert kind is DERPP or plan.constants["mix"].all()
    stored = end(world, strategy, second, memory)[1]["buffer"]
    nodes = stored["nodes"][:, 0]
    assert np.bincount(stored["label"]).tolist() == [5, 5] and len(set(nodes)) == 10
    np.testing.assert_array_equal(stored["label"], later[nodes])


@pytest.mark.parametrize("kind", REPLAYING)
def test_no_budget_and_no_fresh_node_leave_usable_logits(world, kind):
    strategy = kind(world.config.with_settings(buffer_nodes=0))
    first, idle = periods(world, ([0, 1] * 5, [0, 0]), ([0, 1] * 5, [0, 0]))
    model, memory = end(world, strategy, idle, end(world, strategy, first)[1])
    output = model.read(np.arange(5))
    np.testing.assert_array_equal(strategy.logits(memory, output), output.logits)


@pytest.mark.parametrize("kind", [*REPLAYING, ewc.EWC])
def test_plans_keep_their_shapes_from_task_to_task(world, kind):
    strategy, (first, second) = kind(world.config), two_tasks(world)
    model, memory = end(world, strategy, first)
    blank = strategy.init(model.params, 8)

    def shapes(plan):
        targets = jax.tree.map(lambda column: (column.shape[1:], column.dtype), plan.targets)
        return targets, jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), plan.constants)

    later = strategy.plan(grow_like(blank, memory), second)
    assert shapes(strategy.plan(blank, first)) == shapes(later)


@pytest.mark.parametrize("kind", [*REPLAYING, ewc.EWC])
def test_more_room_for_classes_changes_no_loss(world, kind):
    strategy, (first, second) = kind(world.config), two_tasks(world)
    _, memory = end(world, strategy, first)
    model = world.model(TREND, second, seed=1)
    head = jax.tree.map(lambda x: np.concatenate([x, 0 * x], axis=-1), model.params["head"])
    roomy = model._replace(
        network=model.network.clone(classes=16), params=model.params | {"head": head}
    )

    def losses(model):
        grown = grow_like(strategy.init(model.params, model.network.classes), memory)
        plan = strategy.plan(grown, second)
        batch = step_of(model, plan.trained, grown.get("teacher"))
        replay = step_of(model, plan.replayed), plan.targets, plan.constants
        both = jax.jit(
            lambda: (strategy.batch_loss(batch, plan.constants), strategy.replay_loss(*replay))
        )
        strategy.end_task(grown, model, second, jax.random.key(0))
        return both()

    np.testing.assert_allclose(losses(roomy), losses(model), rtol=1e-5)
