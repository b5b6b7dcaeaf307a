"""The compiled steps of a temporal backbone: training on a batch, and passes without training.

The host makes call after call of one shape, so a longer period compiles nothing new.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from otgnet_jax.engine.calls import Call, through
from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.fitting import Rates, Trainee, descend, tally
from otgnet_jax.engine.objective import Step, StepLoss
from otgnet_jax.engine.workspace import Replay, Workspace
from otgnet_jax.graph.batches import Batch
from otgnet_jax.graph.queries import Queries
from otgnet_jax.graph.state import GraphState, Nodes, Update
from otgnet_jax.models.backbone import Backbone, Output, with_edges
from otgnet_jax.models.precision import in_bfloat16
from otgnet_jax.models.speed import rows, step_key

# A table, and the last batch's update to it. An update is written as the next batch starts:
# written after its own batch's reads, it would make XLA copy the whole table.
Carried = tuple[PyTree, Update]


def train_epoch(
    network: Backbone, objective: StepLoss, space: Workspace, trainee: Trainee, rates: Rates
) -> Trainee:
    """Walks the training batches from the period's first states."""
    if not space.train:
        return trainee
    centres = space.train[0].batches.queries.centre
    carried = restart(space.graph.nodes.state, centres, trainee.steps)
    fixed = space.graph, space.replay, space.constants, rates
    train = partial(train_call, network, objective, fixed)
    return through(space.train, train, (carried, trainee))[1]


@compiled(runs="briefly")
def restart(state: Array, centres: Array, _stacked: Any) -> Carried:
    """A copy for the steps to overwrite, one for each seed if the last argument is a stack."""
    return _with_no_update(jnp.copy(state), centres)


@compiled(static=2, donate=3, stored=True)
def train_call(
    network: Backbone, objective: StepLoss, fixed: tuple, carry: tuple[Carried, Trainee], call: Call
) -> tuple[Carried, Trainee]:
    return call.fold(partial(train_step, network, objective, *fixed), carry)


def train_step(
    network: Backbone,
    objective: StepLoss,
    graph: GraphState,
    replay: Replay | None,
    constants: Any,
    rates: Rates,
    carry: tuple[Carried, Trainee],
    batch: Batch,
) -> tuple[Carried, Trainee]:
    """One pass over a batch and a part of the replayed rows, and one step of Adam."""
    carried, trainee = carry
    state = carried[1].applied_to(carried[0])
    graph, key = graph.with_state(state), step_key(trainee.key, trainee.steps)
    replayed, targets = (None, None) if replay is None else replay.part(trainee.moments.count)

    def losses(params: PyTree) -> tuple[Array, tuple]:
        output = _with(network, params)(graph, batch, key, replayed)
        own, more = _split(output, len(batch.queries.centre))

        def seen(part: Batch, output: Output) -> Step:
            rerun = lambda params: _with(network, params)(graph, part)  # noqa: E731
            return Step(params, output, part.queries.scored, graph.class_task, rerun)

        loss = objective.batch_loss(seen(batch, own), constants)
        if replay is not None and replayed is not None:
            loss += replay.used * objective.replay_loss(seen(replayed, more), targets, constants)
        auxiliary = output.terms.get("loss", 0.0)
        return loss + auxiliary, (own.state, output.terms | {"loss": loss, "auxiliary": auxiliary})

    grads, (states, terms) = jax.grad(losses, has_aux=True)(trainee.params)
    trainee = descend(trainee, grads, terms, rates, network.side_networks)
    return (state, update_of(batch, states)), trainee


def update_of(batch: Batch, states: Array) -> Update:
    return Update.of(rows(batch.nodes, batch.queries.centre), batch.queries.writes, states)


def advance(network: Backbone, space: Workspace, params: PyTree) -> Array:
    """The states after all of the period's events.

    The parameters are fixed, so a node is projected once, and encoded when its state changes.
    """
    if not (network.state_width and space.stream):
        return space.graph.nodes.state
    nodes, centres = space.graph.nodes, space.stream[0].batches.centre
    projections, carried = encode_all(network, params, nodes, space.blocks, centres)
    walk = partial(walk_call, network, params, space.graph, projections)
    (state, _), update = through(space.stream, walk, carried)
    return last_states(state, update._replace(values=update.values[0]))


@compiled(static=1, runs="seldom")
def encode_all(network: Backbone, params: PyTree, nodes: Nodes, blocks: Call, ends: Array) -> tuple:
    apply, size = _with(network, params), -(-len(nodes.label) // len(blocks.batches))

    @jax.jit  # so that its shapes need no trace of their own
    def encode(block: Array, nodes: Nodes) -> tuple:
        nodes = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, block * size, size), nodes)
        projections = apply(nodes.features, method="project")
        return projections, (nodes.state, _codes(apply, projections, nodes))

    def fill(tables: tuple, block: Array) -> tuple:
        write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=block * size, axis=0)
        return jax.tree.map(write, tables, encode(block, nodes))

    blank = _zeros(len(nodes.label), encode.eval_shape(blocks.batches[0], nodes))
    projections, tables = blocks.fold(fill, blank)
    return projections, _with_no_update(tables, ends)


@compiled(static=1, donate=4, stored=True)
def walk_call(
    network: Backbone,
    params: PyTree,
    graph: GraphState,
    projections: PyTree,
    carried: Carried,
    call: Call,
) -> Carried:
    apply = _with(network, params)

    def step(carried: Carried, queries: Queries) -> Carried:
        state, codes = tables = carried[1].applied_to(carried[0])
        codes = jax.tree.map(lambda x: state if _is_state(x) else x, codes, is_leaf=_is_state)
        _, states = apply(codes, with_edges(queries, graph), None, method="propagate")
        nodes, projected = jax.tree.map(
            lambda column: rows(column, queries.centre), (graph.nodes, projections)
        )
        new = states, _codes(apply, projected, nodes._replace(state=states))
        return tables, Update.of(queries.centre, queries.writes, new)

    return call.fold(step, carried)


@compiled(donate=0, runs="briefly")
def last_states(state: Array, update: Update) -> Array:
    return update.applied_to(state)


def validate(network: Backbone, space: Workspace, params: PyTree, state: Array) -> Array:
    """The sum of `tally` over the validation nodes, read out from the states of `advance`."""
    totals = no_totals(state, params)
    for batch, labels in space.validation:
        totals = add_tally(network, totals, params, space.graph.with_state(state), batch, labels)
    return totals


@compiled()
def no_totals(state: Array, _stacked: Any) -> Array:
    """Zeros, or NaN if a state is not finite."""
    return jnp.full(3, jnp.where(jnp.isfinite(state).all(), 0, jnp.nan), jnp.float32)


@compiled(static=1, runs="seldom", stored=True)
def add_tally(
    network: Backbone, totals: Array, params: PyTree, graph: GraphState, batch: Batch, labels: Array
) -> Array:
    logits, per_task = _with(network, params)(graph, batch).logits, network.config.per_task_heads
    return totals + tally(logits, labels, batch.queries.scored, graph.class_task, per_task)


def _with(network: Backbone, params: PyTree) -> Callable:
    apply = partial(network.apply, {"params": params})
    return in_bfloat16(apply) if network.config.bfloat16 else apply


def _split(output: Output, first: int) -> tuple[Output, ...]:
    parts = (jnp.split(column, [first]) for column in output[:-1])
    return tuple(Output._make([*part, output.terms]) for part in zip(*parts, strict=True))


def _with_no_update(table: PyTree, centres: Array) -> Carried:
    centres = centres[0]  # of a call's first batch
    return table, Update.of(centres, jnp.zeros(len(centres), bool), _zeros(len(centres), table))


def _zeros(count: int, like: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jnp.zeros((count, *x.shape[1:]), x.dtype), like)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _TheState:
    """Stands for a code that is the node's state itself, which needs no second table."""


def _codes(apply: Callable, projected: PyTree, nodes: Nodes) -> PyTree:
    codes = apply(projected, nodes, method="encode")
    return jax.tree.map(lambda code: _TheState() if code is nodes.state else code, codes)


def _is_state(code: Any) -> bool:
    return isinstance(code, _TheState)
