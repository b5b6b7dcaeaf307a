"""Dense layers that multiply in bfloat16. Parameters, sums and all else stay in float32."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax


def in_bfloat16(function: Callable) -> Callable:
    """The function, with every dense layer that it calls rounding its factors, gradients too."""
    return nn.intercept_methods(_round_factors)(function)


def _round_factors(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
    layer = context.module
    is_dense = isinstance(layer, nn.Dense) and context.method_name == "__call__"
    # A product with a vector gains nothing, and XLA's CPU backend refuses it.
    if not is_dense or 1 in (layer.features, *args[0].shape[-2:]):
        return call(*args, **kwargs)
    with jax.default_matmul_precision("BF16_BF16_F32"):
        return call(*args, **kwargs)
