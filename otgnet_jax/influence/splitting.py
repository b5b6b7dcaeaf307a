"""Part a loss into the network and the criterion on its outputs, as Gauss-Newton needs it."""

import collections
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from otgnet_jax.influence import program
from otgnet_jax.influence.objective import ModelLoss, Objective
from otgnet_jax.influence.parameters import Vector
from otgnet_jax.influence.program import Operation, Value

_PRODUCTS = {"mul", "dot_general", "conv_general_dilated"}
_SUMS = {
    *("add", "sub", "neg", "reduce_sum", "select_n", "concatenate", "slice", "gather"),
    *("reshape", "squeeze", "transpose", "broadcast_in_dim", "convert_element_type"),
}


class LossParts(NamedTuple):
    """The criterion also takes the parameters, for a weight penalty.

    Where no outputs can be found, the loss itself stands in for them and the criterion is half its
    square. The Gauss-Newton matrix of that pair is the empirical Fisher.
    """

    outputs: Callable[[Vector], PyTree]
    criterion: Callable[[PyTree, Vector], Array]
    empirical: bool = False
    penalised: bool = False


def split_loss(model: Objective, batch: PyTree) -> LossParts:
    loss = model.loss
    if isinstance(loss, ModelLoss):

        def criterion(outputs: PyTree, _: Vector) -> Array:
            with jax.default_matmul_precision("highest"):
                return loss.criterion(outputs, batch)

        return LossParts(lambda free: model.call(loss.outputs, free, batch), criterion)

    inputs, losses = program.record(model.losses, model.free, batch)
    cut = _outputs(losses, inputs[0], jax.tree.leaves(inputs[1]))
    if not cut:
        return LossParts(lambda free: model.losses(free, batch), lambda x, _: x**2 / 2, True)
    return LossParts(
        lambda free: program.evaluate(cut, inputs, (free, batch)),
        lambda outputs, free: program.evaluate(losses, (cut, inputs), (outputs, free, batch)),
        penalised=losses in program.depending_on(inputs[0], program.needed([losses], set(cut))),
    )


def _outputs(losses: Value, free: list[Value], data: list[Value]) -> list[Value]:
    """The values that leave the last layers, or none if the loss has no curvature in them."""
    operations = program.needed([losses])
    on_data, moving = program.depending_on(data, operations), set(free)
    users = collections.defaultdict(list)
    for step in operations:
        if step.name != "stop_gradient" and not moving.isdisjoint(step.inputs):
            moving.update(x for x in step.outputs if jnp.issubdtype(x.dtype, jnp.floating))
            for value in step.inputs:
                users[value].append(step)
    activations, given = moving & on_data, on_data - program.depending_on(free, operations)
    active = [step for step in operations if not activations.isdisjoint(step.outputs)]

    def degree(step: Operation) -> float:
        """Of the step as a polynomial in its moving inputs."""
        if step.name in _SUMS or (step.name == "div" and step.inputs[1] not in moving):
            return 1
        return sum(x in moving for x in step.inputs) if step.name in _PRODUCTS else math.inf

    # The closing sums, where a penalty is added, are no layers.
    closing: set[Operation] = set()
    for step in reversed(active):
        if degree(step) == 1 and all(closing.issuperset(users[x]) for x in step.outputs):
            closing.add(step)

    def is_layer(step: Operation) -> bool:
        if step.name == "sub" and not given.isdisjoint(step.inputs):
            return True  # a regression's error: a sigmoid before it would make the rest concave
        weights = [x for x in step.inputs if x not in on_data]
        return any(x in moving or step.name in _PRODUCTS - {"mul"} for x in weights)

    last = [step.outputs[0] for step in active if step not in closing and is_layer(step)]
    network = set(program.needed(last))
    # A frozen bias, a temperature, a cap on logits or the product of two towers is network too.
    for step in active:
        taken = [x for x in step.inputs if x in activations]
        is_next = all(x.maker in network and users[x] == [step] for x in taken)
        if is_next and (degree(step) < math.inf or step.name == "tanh") and step not in closing:
            network.add(step)
    made = (x for step in active if step in network for x in step.outputs if x in activations)
    cut = [x for x in made if not network.issuperset(users[x])]
    criterion = (step for step in active if step not in network and degree(step) > 1)
    return [] if all(map(_is_kink, criterion)) else cut


def _is_kink(step: Operation) -> bool:
    """Whether the step is linear in pieces, as in an absolute error or a hinge."""
    if step.name == "custom_jvp_call":
        return all(map(_is_kink, program.needed(program.opened(step.params["call_jaxpr"])[1])))
    return step.name in ("abs", "max", "min", "constant")
