"""Which items each candidate covers, as bits."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, UInt32

WORD_BITS = 32


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Coverage:
    """Packed masks. Bit b of `words[w, c]` says that candidate c covers item b · len(words) + w.

    Striding the items makes packing elementwise. One row per word makes an update read only the
    rows of the items just covered.
    """

    words: UInt32[Array, "words candidates"]
    items: int = dataclasses.field(metadata={"static": True})


def word_count(items: int) -> int:
    return max(-(-items // WORD_BITS), 1)


def by_bit(per_item: Array) -> Array:
    """Reshape the first axis from items to [bit, word], padding with zeros."""
    words = word_count(len(per_item))
    padding = [(0, words * WORD_BITS - len(per_item))] + [(0, 0)] * (per_item.ndim - 1)
    return jnp.pad(per_item, padding).reshape(WORD_BITS, words, *per_item.shape[1:])


def join_bits(bit: Callable[[int], Array]) -> UInt32[Array, "..."]:
    """Words whose bit b is `bit(b)`."""
    words = bit(0).astype(jnp.uint32)
    for position in range(1, WORD_BITS):
        words |= bit(position).astype(jnp.uint32) << position
    return words


def pack(masks: Bool[ArrayLike, "candidates items"]) -> Coverage:
    """Pack boolean masks once, to select from them many times."""
    return _pack(as_masks(masks))


def as_masks(masks: ArrayLike) -> Bool[Array, "candidates items"]:
    masks = masks if isinstance(masks, jax.Array) else jnp.asarray(masks)
    if masks.ndim != 2 or masks.dtype != bool:
        raise ValueError(
            f"coverage must be boolean, [candidates, items], not {masks.dtype} {list(masks.shape)}."
        )
    return masks


@jax.jit
def _pack(masks: Array) -> Coverage:
    items = masks.shape[1]
    words = word_count(items)

    def bit(position: int) -> Array:
        part = masks[:, position * words : (position + 1) * words]
        return jnp.pad(part, [(0, 0), (0, words - part.shape[1])])

    return Coverage(jax.lax.optimization_barrier(join_bits(bit)).T, items)


def mass(words: UInt32[Array, "..."], units: Int[Array, "bit ..."] | None) -> Int[Array, "..."]:
    """The summed weight of each word's set bits. Without `units`, every bit weighs 1."""
    if units is None:
        return jax.lax.population_count(words).astype(jnp.int32)
    return jnp.asarray(
        sum(jnp.where(words >> bit & 1, units[bit], 0) for bit in range(WORD_BITS)), jnp.int32
    )
