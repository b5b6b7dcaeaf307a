"""Which items each candidate covers, as bits."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, UInt32

from otgnet_jax.submodular import lists

WORD_BITS = 32
_ROWS_AT_ONCE = 100


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Coverage:
    """Packed masks. Bit b of `words[w, c]` says that candidate c covers item b · len(words) + w.

    Striding the items makes packing elementwise. One row per word makes an update read only the
    rows of the items just covered.
    """

    words: UInt32[Array, "words candidates"]
    items: int = dataclasses.field(metadata={"static": True})

    @property
    def candidates(self) -> int:
        return self.words.shape[1]


def by_bit(per_item: Array) -> Array:
    """Split the first axis from items into [bit, word], padding with zeros."""
    words = max(-(-len(per_item) // WORD_BITS), 1)
    padding = [(0, words * WORD_BITS - len(per_item))] + [(0, 0)] * (per_item.ndim - 1)
    return jnp.pad(per_item, padding).reshape(WORD_BITS, words, *per_item.shape[1:])


def join_bits(bits: Bool[Array, "bit words"]) -> UInt32[Array, " words"]:
    positions = jnp.arange(WORD_BITS, dtype=jnp.uint32)[:, None]
    return (bits.astype(jnp.uint32) << positions).sum(axis=0, dtype=jnp.uint32)


def pack(masks: Any) -> Coverage | lists.ItemLists:
    """Put masks, a sparse matrix or a list of sets on the device, to select from many times."""
    return jax.device_put(as_coverage(masks))


def as_coverage(masks: Any, least_items: int = 0) -> Coverage | lists.ItemLists:
    if isinstance(masks, Coverage | lists.ItemLists):
        return masks
    if lists.is_sparse(masks):
        return lists.from_matrix(masks)
    if lists.are_sets(masks):
        return lists.from_sets(masks, least_items)
    wanted = "coverage must be boolean, [candidates, items]"
    masks = masks if isinstance(masks, jax.Array) else jnp.asarray(masks)
    if masks.ndim != 2 or masks.dtype != bool:
        raise ValueError(f"{wanted}, not {masks.dtype} {list(masks.shape)}.")
    return _pack(masks)


@jax.jit
def _pack(masks: Array) -> Coverage:
    # The loop keeps XLA from moving the transpose onto the booleans, which is 5 times slower.
    words = jax.lax.map(lambda row: join_bits(by_bit(row)), masks, batch_size=_ROWS_AT_ONCE)
    return Coverage(words.T, masks.shape[1])
