"""How many batches one compiled call takes, and the loop over them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Int, PyTree

from otgnet_jax.engine import seeds
from otgnet_jax.graph.batches import in_chunks
from otgnet_jax.graph.queries import Values

MOST_COUNTED = 32  # batches of a call whose count is not compiled in
MOST_BYTES = 2**22  # of those batches, as a call is padded to its full length
BLOCK = 1024  # rows of a table that stay in a CPU's cache
Carry = TypeVar("Carry")


class Call(NamedTuple):
    batches: PyTree  # along a leading axis, padded with zeros
    used: Int[Values, ""] | None  # how many to take; None for all

    def fold(self, step: Callable[[Carry, PyTree], Carry], carry: Carry) -> Carry:
        def take(index: Values, carry: Carry) -> Carry:
            return step(carry, jax.tree.map(lambda column: column[index], self.batches))

        count = len(jax.tree.leaves(self.batches)[0]) if self.used is None else self.used
        return jax.lax.fori_loop(0, count, take, carry)


def counts_freely() -> bool:
    """A CPU idles between calls. An accelerator would wait for the host at each turn of a count."""
    return seeds.default_device().platform == "cpu"


def in_calls(batches: PyTree, uncounted: int) -> list[Call]:
    """Where a count would be costly, each call takes `uncounted` batches, padding included."""
    if not counts_freely():
        return [Call(chunk, None) for chunk in in_chunks(batches, uncounted)]
    columns = jax.tree.leaves(batches)
    each = sum(column.itemsize * math.prod(column.shape[1:]) for column in columns)
    length = min(max(MOST_BYTES // max(each, 1), 1), MOST_COUNTED)
    left = np.arange(len(columns[0]), 0, -length, dtype=np.int32)
    return list(map(Call, in_chunks(batches, length), left.clip(max=length)))


def in_blocks(rows: int, used: int) -> Call:
    """The numbers of a table's equal blocks, of which a CPU takes only those with `used` rows."""
    if not counts_freely():
        return Call(np.zeros(1, np.int32), None)
    blocks = -(-rows // BLOCK)
    return Call(np.arange(blocks, dtype=np.int32), np.array(-(-used * blocks // rows), np.int32))


def through(calls: Sequence[Call], function: Callable[[Carry, Call], Carry], carry: Carry) -> Carry:
    for call in calls:
        carry = function(carry, call)
        if call.used is not None:  # Ctrl-C would have to wait for a queue of these long calls
            jax.block_until_ready(carry)
    return carry
