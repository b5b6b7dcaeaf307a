"""A traced function as linked steps, to be searched and then run in part."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax.extend import core
from jaxtyping import Array, PyTree

_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "closed_call": "call_jaxpr"}
_clock = itertools.count()


@dataclasses.dataclass(eq=False)
class Operation:
    """One JAX primitive, a constant, or a function that was added to the program."""

    name: str
    inputs: list["Value"]
    run: Callable[..., Sequence[Array]]
    params: dict[str, Any] = dataclasses.field(default_factory=dict)
    outputs: list["Value"] = dataclasses.field(default_factory=list)
    order: int = dataclasses.field(default_factory=lambda: next(_clock))

    def output(self, shape: Sequence[int], dtype: Any) -> "Value":
        self.outputs.append(Value(tuple(shape), dtype, self))
        return self.outputs[-1]


@dataclasses.dataclass(eq=False)
class Value:
    """An array that the program computes, or, without a `maker`, one that it is given."""

    shape: tuple[int, ...]
    dtype: Any
    maker: Operation | None = None

    @property
    def made_by(self) -> str:
        return self.maker.name if self.maker else "input"

    def then(self, function: Callable[..., Array], shape: Sequence[int], *more: "Value") -> "Value":
        added = Operation("added", [self, *more], lambda *arrays: [function(*arrays)])
        return added.output(shape, self.dtype)


def record(function: Callable, *arguments: PyTree) -> tuple[PyTree, PyTree]:
    """The arguments and the result of `function` as `Value`s. Inner `jit`s are opened."""
    jaxpr, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
    inputs, outputs = opened(jaxpr)
    return (
        jax.tree.unflatten(jax.tree.structure(arguments), inputs),
        jax.tree.unflatten(jax.tree.structure(result), outputs),
    )


def opened(jaxpr: core.ClosedJaxpr) -> tuple[list[Value], list[Value]]:
    inputs = [Value(aval.shape, aval.dtype) for aval in jaxpr.in_avals]
    return inputs, _link(jaxpr, inputs)


def _link(closed: Any, inputs: list[Value]) -> list[Value]:
    def constant(array: Any, aval: Any) -> Value:
        return Operation("constant", [], lambda: [array]).output(aval.shape, aval.dtype)

    def read(atom: Any) -> Value:
        return constant(atom.val, atom.aval) if isinstance(atom, core.Literal) else known[atom]

    jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(zip(jaxpr.invars, inputs, strict=True))
    for var, array in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
        known[var] = constant(array, var.aval)
    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, list(map(read, equation.invars))
        if name in _CALLS:
            results = _link(equation.params[_CALLS[name]], operands)
        else:
            step = Operation(name, operands, _runner(equation), equation.params)
            results = [step.output(var.aval.shape, var.aval.dtype) for var in equation.outvars]
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _runner(equation: Any) -> Callable[..., Sequence[Array]]:
    primitive = equation.primitive

    def run(*arrays: Array) -> Sequence[Array]:
        results = primitive.bind(*arrays, **primitive.get_bind_params(equation.params))
        return results if primitive.multiple_results else [results]

    return run


def needed(values: Iterable[Value], given: Any = ()) -> list[Operation]:
    """The operations that `values` come from, in running order, not looking behind `given`."""
    found, pending = set(), list(values)
    while pending:
        value = pending.pop()
        if value.maker and value.maker not in found and value not in given:
            found.add(value.maker)
            pending += value.maker.inputs
    return sorted(found, key=lambda operation: operation.order)


def depending_on(sources: Iterable[Value], operations: list[Operation]) -> set[Value]:
    reached = set(sources)
    for operation in operations:
        if not reached.isdisjoint(operation.inputs):
            reached.update(operation.outputs)
    return reached


def evaluate(wanted: PyTree, places: PyTree, arrays: PyTree) -> PyTree:
    """The arrays of the `Value`s in `wanted`, once the `Value`s in `places` hold `arrays`."""
    known = dict(zip(jax.tree.leaves(places), jax.tree.leaves(arrays), strict=True))
    for operation in needed(jax.tree.leaves(wanted), known):
        results = operation.run(*(known[value] for value in operation.inputs))
        for value, result in zip(operation.outputs, results, strict=True):
            known.setdefault(value, result)
    return jax.tree.map(known.__getitem__, wanted)


class OpenScan:
    """A scan's body, whose inner values can be made outputs of the scan."""

    def __init__(self, scan: Operation) -> None:
        self.scan, self.length = scan, scan.params["length"]
        if "ft_in" in scan.params:  # newer releases of JAX
            self.constants, self.carried, _ = map(len, scan.params["ft_in"].unpack())
        else:
            self.constants, self.carried = scan.params["num_consts"], scan.params["num_carry"]
        self.inputs, self.outputs = opened(scan.params["jaxpr"])
        scan.run = self._run

    def stacked(self, inner: Value) -> Value:
        self.outputs.append(inner)
        return self.scan.output((self.length, *inner.shape), inner.dtype)

    def _run(self, *arrays: Array) -> list[Array]:
        def body(carry: list, xs: tuple) -> tuple[list, list]:
            results = evaluate(self.outputs, self.inputs, (arrays[: self.constants], carry, xs))
            return results[: self.carried], results[self.carried :]

        end = self.constants + self.carried
        start, reverse = list(arrays[self.constants : end]), self.scan.params["reverse"]
        carry, stacks = jax.lax.scan(body, start, arrays[end:], self.length, reverse)
        return [*carry, *stacks]
