"""Find the layers of any model, by reading how its gradient is computed.

The gradient of a layer's weights ends in a sum, over positions such as tokens or pixels, of outer
products: the layer's input times the gradient at its output. Going back from each parameter's
gradient to that last product gives both factors, whichever library wrote the model.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from otgnet_jax.influence.layers import convolution, dense, embedding
from otgnet_jax.influence.program import OpenScan, Operation, Value
from otgnet_jax.influence.terms import Outer, Term, Whole, keeps_order, origin_of, outer
from otgnet_jax.influence.views import View, same_order, unviewed


class _Columns(NamedTuple):
    """Some columns of what `origin` names, where layers' weights are joined side by side."""

    origin: Any
    start: int
    stop: int


def decompose(gradients: Sequence[Value]) -> list[list[Term]]:
    """The terms that add up to each gradient."""
    scans: dict[Operation, tuple[OpenScan, list[list[Term]]]] = {}

    def terms(value: Value, view: View, sums: set) -> Iterator[Term]:
        step, whole = value.maker, Whole(value, view, origin_of(value))
        if step is None or whole.origin in sums or not math.prod(value.shape):
            yield whole
        elif keeps_order(value):
            yield from terms(step.inputs[0], view, sums)
        elif step.name == "transpose":
            back = tuple(np.argsort(step.params["permutation"]).tolist())
            yield from terms(step.inputs[0], (*view, (value.shape, back)), sums)
        elif step.name == "add_any":
            for part in step.inputs:
                yield from terms(part, view, sums)
        elif step.name == "mul" and (scalars := [x for x in step.inputs if not x.shape]):
            rest = step.inputs[step.inputs[0] is scalars[0]]
            yield from (_scaled(term, scalars[0]) for term in terms(rest, view, set()))
        elif step.name == "scan":
            yield from through_scan(step, value, view, sums) or [whole]
        elif step.name == "split" and step.params["axis"] == len(value.shape) - 1:
            start = int(sum(step.params["sizes"][: step.outputs.index(value)]))
            joined = terms(step.inputs[0], (), sums)
            parts: Any = [_columns(x, step.inputs[0], start, value, view) for x in joined]
            yield from parts if all(parts) else [whole]
        elif step.name == "scatter-add" and (lookup := embedding(step, view)):
            yield from (*terms(step.inputs[0], view, sums), lookup)
        elif not _is_zero(value):
            read = {"dot_general": dense, "conv_general_dilated": convolution}.get(step.name)
            yield (read and read(step, view)) or whole

    def through_scan(step: Operation, value: Value, view: View, sums: set) -> list[Term]:
        if step not in scans:
            scan = OpenScan(step)
            scans[step] = scan, decompose(scan.outputs)
        (scan, inside), index = scans[step], step.outputs.index(value)
        if index >= scan.carried:  # layers with weights of their own
            return [_stacked(term, scan, view) for term in inside[index]]
        carry = scan.inputs[scan.constants + index]
        added = [x for x in inside[index] if not (isinstance(x, Whole) and x.value is carry)]
        if len(added) != len(inside[index]) - 1:
            return []
        start = terms(step.inputs[scan.constants + index], view, sums)
        return [*start, *(_repeated(term, scan, view) for term in added)]

    # A bias's gradient is the sum of a product's side, so the products are found first.
    found = (term for gradient in gradients for term in terms(gradient, (), set()))
    sums = {x for term in found if isinstance(term, Outer) for x in term.sums} - {None}
    sums |= {x.origin for x in sums if isinstance(x, _Columns)}
    return [list(terms(gradient, (), sums)) for gradient in gradients]


def _is_zero(value: Value) -> bool:
    while value.maker and value.made_by == "broadcast_in_dim":
        value = value.maker.inputs[0]
    if value.maker is None or value.made_by != "constant" or value.shape:
        return False
    (number,) = value.maker.run()
    return not isinstance(number, jax.core.Tracer) and bool(number == 0)


def _scaled(term: Term, factor: Value) -> Term:
    if isinstance(term, Whole):
        return Whole(term.value.then(jnp.multiply, term.value.shape, factor), term.view)
    right = term.right.then(jnp.multiply, term.right.shape, factor)
    return dataclasses.replace(term, right=right, sums=(term.sums[0], None))


def _columns(term: Term, joined: Value, start: int, part: Value, view: View) -> Term | None:
    """A term of `joined`, cut down to the columns of `part`, if they lie along its right side."""
    size, stop = math.prod(joined.shape), start + part.shape[-1]

    def cut(value: Value) -> Value:
        return value.then(lambda x: x[..., start:stop], (*value.shape[:-1], stop - start))

    if isinstance(term, Whole):
        flat = term.value.then(lambda x: unviewed(x, term.view, joined.shape), joined.shape)
        origin = term.origin and not term.view and _Columns(term.origin, start, stop)
        return Whole(cut(flat), view, origin or None)
    for form in (term, term.swapped()):
        if form.shape[2] == joined.shape[-1] and same_order(form.view, (), size):
            sums = None, _Columns(form.sums[1], start, stop) if form.sums[1] else None
            shape = *form.shape[:2], stop - start
            return Outer(form.left, cut(form.right), shape, view, sums, form.lookup)
    return None


def _stacked(term: Term, scan: OpenScan, view: View) -> Term:
    """A term of a scan's body, for weights that have one slice for each turn."""
    if isinstance(term, Outer) and term.lookup:
        term = term.swapped()
    for sizes, axes in term.view:
        view = (*view, ((scan.length, *sizes), (0, *(axis + 1 for axis in axes))))
    if isinstance(term, Whole):
        return Whole(scan.stacked(term.value), view, term.origin)

    def side(inner: Value) -> Value:
        shape = scan.length * inner.shape[0], *inner.shape[1:]
        return scan.stacked(inner).then(lambda x: x.reshape(shape), shape)

    return outer(side(term.left), side(term.right), view, term.sums)


def _repeated(term: Term, scan: OpenScan, view: View) -> Term:
    """A term of a scan's body, for weights that all turns share: the turns are more positions."""
    view = (*view, *term.view)
    if isinstance(term, Whole):
        total = scan.stacked(term.value).then(lambda x: x.sum(axis=0), term.value.shape)
        return Whole(total, view, term.origin)

    def side(inner: Value) -> Value:
        shape = inner.shape[0], scan.length * inner.shape[1], *inner.shape[2:]
        return scan.stacked(inner).then(lambda x: x.swapaxes(0, 1).reshape(shape), shape)

    return dataclasses.replace(term, left=side(term.left), right=side(term.right), view=view)
