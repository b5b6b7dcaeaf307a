"""Which items each candidate covers, as lists: the form for sparse sets."""

import dataclasses
import itertools
from collections.abc import Callable, Set
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from scipy.sparse import coo_array, csr_array

_MAX_ITEMS = 2**28
_MAX_WINDOW = 128


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Ragged:
    """Row r holds `entries[starts[r] : starts[r + 1]]`, and is read `window` entries at a time."""

    starts: Int[Array, " rows+1"]
    entries: Int[Array, " room"]
    window: int = dataclasses.field(metadata={"static": True})
    fits_window: bool = dataclasses.field(metadata={"static": True})

    def fold(self, rows: Array, real: Array, add: Callable, total: Any) -> Any:
        """Folds `add(total, entries, which are real)` over the windows of the `real` rows."""
        starts = self.starts[rows]
        lengths = jnp.where(real, self.starts[rows + 1] - starts, 0)

        def one(index: Any, total: Any) -> Any:
            offsets = index * self.window + jnp.arange(self.window, dtype=jnp.int32)
            entries = self.entries.at[starts[..., None] + offsets].get(mode="clip")
            return add(total, entries, offsets < lengths[..., None])

        if self.fits_window:
            return one(0, total)
        return jax.lax.fori_loop(0, -(-lengths.max() // self.window), one, total)


class ItemLists(NamedTuple):
    """Each candidate's items and each item's candidates, so that a pick touches only its own."""

    members: Ragged
    holders: Ragged

    @property
    def candidates(self) -> int:
        return len(self.members.starts) - 1

    @property
    def items(self) -> int:
        return len(self.holders.starts) - 1

    def masses(self, weights: Array) -> Array:
        """The weight in each set. The sums may wrap round, and their differences stay right."""
        running = jnp.cumsum(weights[self.members.entries], dtype=jnp.int32)
        return jnp.diff(jnp.pad(running, (1, 0))[self.members.starts])

    def cover(self, pick: Array, found: Array, left: Array, masses: Array) -> tuple[Array, Array]:
        """Zeroes the pick's items in `left`, and takes their weight off their holders' masses."""

        def of_items(state: tuple, items: Array, real: Array) -> tuple:
            left, masses = state
            weights = jnp.where(real, left[items], 0)

            def take_off(masses: Array, holders: Array, held: Array) -> Array:
                lost = jnp.where(held, weights[:, None], 0)
                return masses.at[holders].add(-lost, mode="promise_in_bounds")

            masses = self.holders.fold(items, weights > 0, take_off, masses)
            return left.at[items].add(-weights, mode="promise_in_bounds"), masses

        return self.members.fold(pick, found, of_items, (left, masses))


def is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "tocsr") or hasattr(matrix, "nse")  # SciPy's, or JAX's


def are_sets(coverage: Any) -> bool:
    return isinstance(coverage, list | tuple) and any(isinstance(row, Set) for row in coverage)


def as_csr(name: str, matrix: Any) -> Any:
    """Rows without repeated entries or stored zeros. The caller's matrix stays as it is."""
    if len(matrix.shape) != 2:
        raise ValueError(f"{name} must have one row per candidate, not shape {list(matrix.shape)}.")
    if not hasattr(matrix, "tocsr"):
        entries = matrix.to_bcoo() if hasattr(matrix, "to_bcoo") else matrix
        entries = entries.update_layout(n_batch=0, n_dense=0)
        places, values = np.asarray(entries.indices), np.asarray(entries.data)
        real = (places < matrix.shape).all(axis=1)
        matrix = coo_array((values[real], tuple(places[real].T)), matrix.shape)
    rows = matrix.tocsr()
    if not rows.has_canonical_format or np.count_nonzero(rows.data) < len(rows.data):
        rows = rows.copy()
        rows.sum_duplicates()
        rows.eliminate_zeros()
    return rows


def from_matrix(matrix: Any) -> ItemLists:
    rows = as_csr("coverage", matrix)
    if rows.dtype.kind == "f" and (np.rint(rows.data) != rows.data).any():
        raise ValueError("A sparse coverage must hold booleans or counts. Pass coverage > 0.")
    return _lists(rows)


def from_sets(sets: Any, least_items: int = 0) -> ItemLists:
    """Whole numbers are the items' positions. Other members are numbered in sorted order."""
    sets = list(map(set, sets))
    members = np.array(list(itertools.chain.from_iterable(sets)))
    if members.ndim != 1 or members.dtype == object:
        raise ValueError("The sets' members must be whole numbers or strings.")
    if members.dtype.kind not in "iu" or members.min() < 0:
        members = np.unique(members, return_inverse=True)[1]
    items = max(int(members.max(initial=0)) + bool(members.size), least_items)
    entries = np.ones(len(members), bool), members, np.cumsum([0, *map(len, sets)])
    return _lists(csr_array(entries, (len(sets), items)))


def _lists(rows: Any) -> ItemLists:
    if rows.shape[1] > _MAX_ITEMS or rows.nnz > 2**30:
        raise ValueError(
            f"coverage may have {_MAX_ITEMS:,} items and {2**30:,} entries, not {rows.shape[1]:,} "
            f"and {rows.nnz:,}. Number the items from 0 without gaps."
        )
    if not rows.shape[1]:
        rows = csr_array((rows.shape[0], 1), dtype=bool)
    return ItemLists(_ragged(rows), _ragged(rows.tocsc()))


def _ragged(matrix: Any) -> Ragged:
    """Sizes are rounded up, so that sets of about one size share their compiled code."""
    starts = matrix.indptr.astype(np.int32, copy=False)
    longest = int((starts[1:] - starts[:-1]).max(initial=0))
    window = min(_rounded_up(max(longest, 8)), _MAX_WINDOW)
    entries: Any = np.zeros(_rounded_up(max(len(matrix.indices), 256)), np.int32)
    entries[: len(matrix.indices)] = matrix.indices
    return Ragged(starts, entries, window, longest <= window)


def _rounded_up(size: int) -> int:
    """The next power of two, or three quarters of it."""
    power = 1 << (size - 1).bit_length()
    return power * 3 // 4 if size <= power * 3 // 4 else power
