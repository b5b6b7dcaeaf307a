"""The user's examples, as arrays or as a stream of batches, checked and handed out in chunks."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, PyTree

from otgnet_jax.influence import checks, products, trees
from otgnet_jax.influence.arrays import as_array, as_arrays
from otgnet_jax.influence.chunks import Chunk, activation_bytes, batch_limit
from otgnet_jax.influence.compiling import compiled, is_staging
from otgnet_jax.influence.limits import progress
from otgnet_jax.influence.objective import Objective


@dataclasses.dataclass(frozen=True)
class Batches:
    """Data that comes a batch at a time and can be read again.

    Attributes:
        source: an iterable of batches, such as a list or a data loader, or a function that
            returns a new iterator over them.
        ids: a function from a batch to its examples' ids. With ids, the order may change from
            pass to pass, and results are sorted by id. Without, an example's id is its position.
        data: a function from a batch to what the loss receives, if that is not all of it.
    """

    source: Iterable[PyTree] | Callable[[], Iterable[PyTree]]
    ids: Callable[[PyTree], Any] | None = None
    data: Callable[[PyTree], PyTree] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.source, Iterator):
            raise ValueError(
                "An iterator or generator can be read only once, and the data is read many "
                "times. Pass Batches(function that makes it), or Batches(list of batches)."
            )

    def __iter__(self) -> Iterator[PyTree]:
        return iter(self.source if isinstance(self.source, Iterable) else self.source())


class Examples:
    """One view of arrays and of `Batches`. `whole` is the only chunk of arrays, else None."""

    def __init__(
        self,
        name: str,
        data: PyTree | Batches,
        weights: ArrayLike | None = None,
        batch_size: int | None = None,
        shows_progress: bool = True,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
        if _is_stream(data) and not isinstance(data, Batches):
            data = Batches(data)
        self.name, self.batch_size, self.shows_progress = name, batch_size, shows_progress
        self.stream = data if isinstance(data, Batches) else None
        if self.stream and weights is not None:
            raise ValueError(f"Weights need {name} as arrays, not as a stream of batches.")
        self.whole = None if self.stream else _chunk(name, data, weights, batch_size)
        self._ids: np.ndarray | None = None
        self._first_batch: list[bytes] | None = None
        self._reordered = False

    def check_loss(self, model: Objective) -> None:
        # A whole pass, so that a source which this uses up is noticed in the next.
        largest = max((chunk for chunk, _ in self), key=lambda chunk: chunk.rows)
        chunk = checks.checked(largest, model)
        if self.whole:
            self.whole = chunk

    def __iter__(self) -> Iterator[tuple[Chunk, np.ndarray]]:
        """One pass: each chunk with its examples' ids."""
        if self.whole:
            yield self.whole, np.arange(self.whole.rows)
            return
        assert self.stream
        seen, count = [], 0
        for batch in self.stream:
            data = as_arrays(self.name, self.stream.data(batch) if self.stream.data else batch)
            if not count_rows(self.name, data):
                continue
            chunk = _chunk(self.name, data, None, self.batch_size)
            ids = np.arange(count, count + chunk.rows)
            if self.stream.ids:
                ids = np.asarray(self.stream.ids(batch))
                if ids.shape != (chunk.rows,):
                    raise ValueError(f"A batch of {chunk.rows} has ids of shape {ids.shape}.")
            elif count == 0:
                first = [np.asarray(x).tobytes() for x in jax.tree.leaves(chunk.data)]
                self._reordered |= self._first_batch not in (None, first)
                self._first_batch = first
            seen.append(ids)
            count += chunk.rows
            yield chunk, ids
        self._end_pass(seen)

    def batches(
        self, stage: str, model: Objective, row_bytes: Callable[[PyTree], int]
    ) -> Iterator[tuple[Chunk, np.ndarray]]:
        """One pass that shows its progress, in chunks of one batch where the host can make them.

        On a CPU, that also spares convolutions a compiled loop, which slows them many times. The
        last batch is padded with rows that weigh 0 and have no ids.
        """
        known = self.whole or self._ids is not None
        with progress(stage, self.count if known else None, self.shows_progress) as bar:
            for chunk, ids in self:
                limit = self.batch_size or batch_limit(model, row_bytes(chunk.data))
                count, length = trees.balanced(chunk.rows, limit)
                if count == 1 or chunk.sharding or is_staging():
                    yield dataclasses.replace(chunk, batch_size=length), ids
                    bar.update(len(ids))
                    continue
                for start in range(0, chunk.rows, length):
                    data, weights = products.block(chunk, start, length=length)
                    yield Chunk(data, weights, length, None, True), ids[start : start + length]
                    bar.update(min(length, chunk.rows - start))

    @property
    def first(self) -> Chunk:
        return next(iter(self))[0]

    def ranks(self, ids: np.ndarray, rows: int) -> np.ndarray:
        """Numbers for a chunk's rows that do not depend on a stream's order. Needs a whole pass."""
        ranks = ids if self._ids is None else np.searchsorted(self._ids, ids)
        return np.pad(ranks, (0, rows - len(ids))).astype(np.int32)

    def _end_pass(self, seen: list[np.ndarray]) -> None:
        if not seen and self._ids is None:
            raise ValueError(f"{self.name} has no examples.")
        ids = np.sort(np.concatenate(seen)) if seen else np.arange(0)
        if self._ids is not None and not np.array_equal(ids, self._ids):
            raise ValueError(
                f"{self.name} must give the same examples in every pass, but one pass of "
                f"{len(self._ids)} differs from another of {len(ids)}."
            )
        repeated = ids[1:][ids[1:] == ids[:-1]]
        if len(repeated):
            raise ValueError(f"In {self.name}, the id {repeated[0]} names more than one example.")
        self._ids = ids

    def sort_ids(self, seen: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """One pass's ids in rising order, and where in that pass each came."""
        if self._reordered:
            raise ValueError(
                f"{self.name} changes from pass to pass, so positions do not name examples. Turn "
                "shuffling and augmentation off, or, for shuffling, pass Batches(..., ids=)."
            )
        return np.unique(np.concatenate(seen), return_index=True)

    @functools.cached_property
    def count(self) -> int:
        return sum(chunk.rows for chunk, _ in self) if self._ids is None else len(self._ids)

    @property
    def real_count(self) -> Any:
        """The examples that are not padding."""
        if not self.whole or self.whole.weights is None:
            return self.count
        return jnp.count_nonzero(self.whole.weights)

    def mean(
        self, function: Callable[[Chunk], PyTree], model: Objective, copies: int = 1
    ) -> PyTree:
        """The mean over all examples, from a function that gives one chunk's mean."""

        def row_bytes(data: PyTree) -> int:
            return copies * activation_bytes(model, data)

        total, weight = None, 0.0
        for chunk, ids in self.batches("a pass over the examples", model, row_bytes):
            if self.whole and len(ids) == self.whole.rows:
                return function(chunk)
            added = (
                chunk.rows
                if chunk.weights is None
                else float(np.sum(jax.device_get(chunk.weights)))
            )
            if added == 0:
                continue
            weight += added
            part = function(chunk)
            total = part if total is None else _blend(part, total, added / weight)
            jax.block_until_ready(total)  # or batches pile up faster than they are used
        return total

    def subsample(self, size: int, seed: int) -> "Examples":
        """`size` examples drawn without replacement, as arrays. Padding is never drawn."""
        if size < 1:
            raise ValueError(f"curvature_examples must be at least 1, not {size}.")
        weights: Any = np.ones(self.count, np.float32)
        if self.whole:
            if self.whole.sharding:
                raise ValueError("With sharded data, shard the subsample as curvature_data.")
            weights = self.whole.row_weights()
        luck = np.random.default_rng(seed).random(self.count)
        rows = jnp.sort(jnp.argsort(luck + (weights == 0))[:size])
        if self.whole:
            data = trees.take(self.whole.data, rows)
        else:
            parts, start, wanted = [], 0, np.asarray(rows)
            for chunk, _ in self:
                inside = wanted[(wanted >= start) & (wanted < start + chunk.rows)] - start
                parts.append(trees.take(jax.device_get(chunk.data), inside))
                start += chunk.rows
            alike = collections.defaultdict(list)  # batches may be padded to different lengths
            for part in parts:
                alike[tuple(x.shape[1:] for x in jax.tree.leaves(part))].append(part)
            data, *others = map(trees.concatenate, alike.values())
            if others:
                stream = Batches([data, *others])
                return Examples(self.name, stream, None, self.batch_size, self.shows_progress)
        return Examples(self.name, data, weights[rows], self.batch_size, self.shows_progress)


def _is_stream(data: Any) -> bool:
    is_leaf = isinstance(data, Iterator) or jax.tree_util.all_leaves([data])
    return (
        is_leaf
        and isinstance(data, Iterable)
        and not (hasattr(data, "shape") or isinstance(data, Mapping))
    )


def count_rows(name: str, data: PyTree) -> int:
    shapes = [np.shape(x) for x in jax.tree.leaves(data)]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise ValueError(
            f"Every array of {name} needs one row per example, but the shapes are {shapes[:8]}. "
            "Pass shared arrays as context=, and a list of batches as Batches(list)."
        )
    return shapes[0][0]


def _chunk(name: str, data: PyTree, weights: Any, batch_size: int | None) -> Chunk:
    data = as_arrays(name, data)
    rows = count_rows(name, data)
    if rows == 0:
        raise ValueError(f"{name} has no examples.")
    if weights is not None:
        weights = as_array("weights", weights).astype(float)
        if weights.shape != (rows,):
            raise ValueError(f"{name} has {rows} examples, but weights of shape {weights.shape}.")
        usable = _usable(weights)
        if not trees.is_traced(usable) and not usable:
            raise ValueError(f"The weights of {name} must be finite, at least 0 and not all 0.")
    return Chunk(data, weights, batch_size, _row_sharding(jax.tree.leaves(data)[0]))


_blend = compiled()(optax.incremental_update)


@compiled(runs="briefly")
def _usable(weights: Array) -> Array:
    return (jnp.isfinite(weights) & (weights >= 0)).all() & weights.any()


def _row_sharding(array: Array) -> NamedSharding | None:
    sharding = None if trees.is_traced(array) else array.sharding
    if isinstance(sharding, NamedSharding) and sharding.spec and sharding.spec[0]:
        return NamedSharding(sharding.mesh, PartitionSpec(sharding.spec[0]))
    return None
