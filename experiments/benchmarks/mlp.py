"""The influence benchmarks' ReLU classifier and its data, the same in JAX and in PyTorch."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from experiments.benchmarks.measure import peer_device


def loss(params: PyTree, batch: tuple[Array, Array]) -> Array:
    x, y = batch
    for kernel, bias in params[:-1]:
        x = jax.nn.relu(x @ kernel + bias)
    kernel, bias = params[-1]
    return optax.softmax_cross_entropy_with_integer_labels(x @ kernel + bias, y)


class Problem:
    """Seeded parameters, examples and a parameter-shaped vector."""

    def __init__(self, widths: tuple[int, ...], examples: int) -> None:
        rng = np.random.default_rng(0)

        def normal(shape: tuple[int, ...], scale: float) -> Array:
            return jnp.asarray(scale * rng.standard_normal(shape, np.float32))

        layers = list(itertools.pairwise(widths))
        self.name = "MLP " + "-".join(map(str, widths))
        self.params = [(normal((a, b), a**-0.5), normal((b,), 0.1)) for a, b in layers]
        self.vector = jax.tree.map(lambda x: normal(x.shape, 1.0), self.params)
        labels = jnp.asarray(rng.integers(widths[-1], size=examples))
        self.data = normal((examples, widths[0]), 1.0), labels


def flat(tree: PyTree) -> np.ndarray:
    """JAX's or PyTorch's arrays as one vector."""
    leaves = (x.cpu() if hasattr(x, "cpu") else x for x in jax.tree.leaves(tree))
    return np.concatenate([np.asarray(x).ravel() for x in leaves])


class TorchProblem:
    """The same problem in PyTorch, with the usual ways of working on it there."""

    def __init__(self, problem: Problem) -> None:
        import torch

        def tensors(tree: PyTree) -> list:
            return [self.tensor(np.asarray(x)) for x in jax.tree.leaves(tree)]

        self.torch, self.tensor = torch, functools.partial(torch.tensor, device=peer_device())
        self.params, self.vector = tensors(problem.params), tensors(problem.vector)
        self.x, y = tensors(problem.data)
        self.y = y.long()

    def loss(self, params: list, x: Any, y: Any) -> Any:
        for kernel, bias in zip(params[:-2:2], params[1:-2:2], strict=True):
            x = self.torch.relu(self.torch.addmm(bias, x, kernel))
        return self.torch.nn.functional.cross_entropy(x @ params[-2] + params[-1], y)

    def flat_loss(self, params: Any, x: Any, y: Any) -> Any:
        parts = params.split([p.numel() for p in self.params])
        return self.loss([a.view(p.shape) for a, p in zip(parts, self.params, strict=True)], x, y)

    def lissa(self, steps: int, damping: float, scale: float, keep_graph: bool = False) -> list:
        """The plain loop. With `keep_graph`, the gradient's graph is built once, not each step."""
        params = [p.clone().requires_grad_() for p in self.params]
        grad, estimate, gradient = self.torch.autograd.grad, self.vector, None
        for _ in range(steps):
            if gradient is None or not keep_graph:
                gradient = grad(self.loss(params, self.x, self.y), params, create_graph=True)
            product = grad(gradient, params, estimate, retain_graph=keep_graph)
            estimate = [
                v + (1 - damping / scale) * e - h / scale
                for v, e, h in zip(self.vector, estimate, product, strict=True)
            ]
        return [e / scale for e in estimate]

    def scores(self, batch_size: int) -> Any:
        """Per-example gradients from `torch.func`, each multiplied by the vector."""
        func = self.torch.func
        gradient = func.grad(lambda params, x, y: self.loss(params, x[None], y[None]))
        gradients = functools.partial(func.vmap(gradient, (None, 0, 0)), self.params)

        def dots(x: Any, y: Any) -> Any:
            pairs = zip(gradients(x, y), self.vector, strict=True)
            return sum(gradient.flatten(1) @ v.ravel() for gradient, v in pairs)

        return self.torch.cat(list(map(dots, self.x.split(batch_size), self.y.split(batch_size))))

    def dattri(self, solver: str, steps: int, damping: float, scale: float) -> Callable[[], Any]:
        """dattri's full-batch solve of the same system. It takes a depth, not a tolerance."""
        from dattri.func import hessian

        params, vector = (self.tensor(flat(x)) for x in (self.params, self.vector))
        # dattri differentiates in every argument it is given, so the data is kept out of them.
        if solver == "cg":
            whole = functools.partial(self.flat_loss, x=self.x, y=self.y)
            cg = hessian.ihvp_cg(whole, max_iter=steps, regularization=damping)
            return lambda: cg((params,), vector)[0]
        lissa = hessian.ihvp_lissa(
            lambda params, _: self.flat_loss(params, self.x, self.y),
            recursion_depth=steps,
            damping=damping / scale,
            scaling=scale,
        )
        return lambda: lissa((params, self.tensor([0.0])), vector, in_dims=(None, 0))[0]
