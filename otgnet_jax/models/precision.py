"""Dense layers that multiply in bfloat16. Parameters, states and all else stay in float32."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp


def in_bfloat16(function: Callable) -> Callable:
    """The function, with every dense layer that it calls in bfloat16, backwards too."""
    return nn.intercept_methods(_narrow_dense)(function)


def _narrow_dense(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
    if type(context.module) is not nn.Dense or context.method_name != "__call__":
        return call(*args, **kwargs)
    (inputs,), params = (*args, *kwargs.values()), context.module.variables["params"]
    product = jnp.bfloat16(inputs) @ jnp.bfloat16(params["kernel"])
    return jnp.float32(product) + params.get("bias", 0)
