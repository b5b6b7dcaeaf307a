"""Selection among points, where a candidate covers the candidates within a radius of it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from otgnet_jax.submodular.coverage import WORD_BITS, Coverage, by_bit, join_bits
from otgnet_jax.submodular.lists import as_csr, is_sparse
from otgnet_jax.submodular.offsets import without_offset
from otgnet_jax.submodular.selection import (
    InputStatus,
    Selection,
    candidate_arrays,
    checked_budget,
    checked_vector,
    maximise,
    raise_on_bad_input,
    with_offset,
)

MAX_CANDIDATES = 200_000  # their masks take n²/8 bytes: 5 GB
_RADIUS_SAMPLE = 2048
_DISTANCES_PER_BLOCK = 2**22


def select(
    embeddings: Any,
    budget: int,
    scores: Float[ArrayLike, " candidates"] | None = None,
    gamma: ArrayLike = 1.0,
    *,
    radius: ArrayLike | None = None,
    percentile: float = 20.0,
    rescale: bool = True,
    item_weights: Float[ArrayLike, " candidates"] | None = None,
    valid: Bool[ArrayLike, " candidates"] | None = None,
    classes: Int[ArrayLike, " candidates"] | None = None,
    quotas: ArrayLike | None = None,
) -> Selection:
    """Pick `budget` candidates that score well and lie near many others, as `greedy` does.

    Args:
        embeddings: one point per candidate, as the rows of an array or of a sparse matrix.
        radius: the Euclidean distance within which a candidate covers another. None takes the
            `percentile` of the valid candidates' pair distances.
        rescale: map the valid candidates' scores onto [0, 1] first.
        valid: False marks padding, which is neither picked nor counted as an item.

    The other arguments are those of `greedy`.
    """
    points = _as_points(embeddings, valid)
    count = points.shape[0]
    scores, offset = without_offset(scores, valid)
    if not 0 <= percentile <= 100:
        raise ValueError(f"percentile must be from 0 to 100, not {percentile}.")
    budget = checked_budget(budget, count, padded=valid is not None)
    scores, valid, classes, quotas = candidate_arrays(count, scores, valid, classes, quotas)
    item_weights = checked_vector("item_weights", item_weights, count, float)
    if is_sparse(points):
        points = _sparse_balls(points, valid, radius, percentile)
    chosen = _select(
        *(points, scores, gamma, radius, item_weights, valid, classes, quotas),
        budget=budget,
        percentile=percentile,
        rescale=rescale,
    )
    chosen = chosen if rescale else with_offset(chosen, offset)
    culprit = points.faults if isinstance(points, _Balls) else points
    return raise_on_bad_input(chosen, scores=scores, embeddings=culprit, valid=valid)


class _Balls(NamedTuple):
    """Who lies within `radius` of whom, and NaN for each point that is not finite, else 0."""

    coverage: Coverage
    radius: Any
    faults: Any


def _as_points(embeddings: Any, valid: Any) -> Any:
    if is_sparse(embeddings):
        points = as_csr("embeddings", embeddings).astype(np.float64)
    else:
        points = jnp.asarray(without_offset(embeddings, valid)[0], float)
    if points.ndim != 2:
        raise ValueError(f"embeddings must be [candidates, width], not {list(points.shape)}.")
    if (count := points.shape[0]) > MAX_CANDIDATES:
        raise ValueError(
            f"select takes at most {MAX_CANDIDATES:,} candidates, not {count:,}: their masks "
            f"would take {count**2 / 8e9:.0f} GB. Keep the best-scoring, or split by class."
        )
    return points


@functools.partial(jax.jit, static_argnames=("budget", "percentile", "rescale"))
def _select(
    points: Array | _Balls,
    scores: Array | None,
    gamma: Array,
    radius: Array | None,
    item_weights: Array | None,
    valid: Array | None,
    classes: Array | None,
    quotas: Array | None,
    *,
    budget: int,
    percentile: float,
    rescale: bool,
) -> Selection:
    finite = jnp.isfinite(points.faults[:, None] if isinstance(points, _Balls) else points).all(1)
    valid = jnp.ones_like(finite) if valid is None else valid
    status = jnp.where((valid & ~finite).any(), InputStatus.BAD_EMBEDDING, InputStatus.OK)
    valid &= finite
    if radius is not None:
        status = jnp.where(radius >= 0, status, InputStatus.BAD_RADIUS)
    if isinstance(points, _Balls):
        coverage, radius, _ = points
    else:
        points = _centred(points, valid)
        if radius is None:
            rows, drawn = _radius_sample(valid)
            radius = _percentile_radius(
                _squared_distances(points[rows], points[rows]), drawn, percentile
            )
        coverage = _balls(points, valid, radius)
    if scores is not None and rescale:
        scores = _unit_range(scores, valid & jnp.isfinite(scores))
    if item_weights is not None:
        item_weights = jnp.where(valid, item_weights, 0)
    chosen = maximise(
        *(coverage, scores, gamma, item_weights, valid, classes, quotas),
        real_items=valid.sum(),
        budget=budget,
    )
    status = jnp.where(status == InputStatus.OK, chosen.status, status).astype(jnp.int32)
    return chosen._replace(status=status, radius=jnp.asarray(radius, float))


def _unit_range(scores: Array, usable: Array) -> Array:
    low = scores.min(where=usable, initial=jnp.inf)
    span = scores.max(where=usable, initial=-jnp.inf) - low
    return jnp.where(usable, (scores - low) / jnp.where(span > 0, span, 1), scores)


def _centred(points: Array, valid: Array) -> Array:
    """Distances come from ‖a‖² + ‖b‖² − 2 a·b, which cancels badly far from the origin."""
    points = jnp.where(valid[:, None], points, 0)
    return jnp.where(valid[:, None], points - points.sum(axis=0) / jnp.maximum(valid.sum(), 1), 0)


def _squared_distances(a: Array, b: Array, rounding: float = 0.0) -> Array:
    """All pairs, lowered by `rounding` units in the last place of the squared lengths."""
    lengths = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1)
    products = jnp.matmul(a, b.T, precision="highest")
    return lengths * (1 - rounding * jnp.finfo(a.dtype).eps) - 2 * products


def _radius_sample(valid: Array) -> tuple[Any, Array]:
    """The rows whose distances give the radius, and which of them count."""
    if len(valid) <= _RADIUS_SAMPLE:
        return slice(None), valid
    # One point from each stretch of the valid ones, so neither order nor padding matters.
    count, slots = valid.sum(), jnp.arange(_RADIUS_SAMPLE)
    edges = (jnp.arange(_RADIUS_SAMPLE + 1) * jnp.maximum(count, _RADIUS_SAMPLE)) // len(slots)
    ranks = jax.random.randint(jax.random.key(0), slots.shape, edges[:-1], edges[1:])
    rows = jnp.searchsorted(jnp.cumsum(valid), ranks + 1)
    return jnp.minimum(rows, len(valid) - 1), slots < count


@functools.partial(jax.jit, static_argnames="percentile")
def _percentile_radius(squared: Array, valid: Array, percentile: float) -> Array:
    """The pair distance at `percentile`, rounded down to an actual pair's. 0 without pairs."""
    count, size = valid.sum(), len(valid)
    if size < 2:
        return jnp.zeros((), squared.dtype)
    is_pair = valid[:, None] & valid & (jnp.arange(size)[:, None] < jnp.arange(size))
    squared = jnp.where(is_pair, jnp.maximum(squared, 0), jnp.inf)
    pairs = count * (count - 1) // 2
    # Nudged up, so that rounding cannot drop a whole rank to the one below.
    rank = jnp.minimum(jnp.floor((pairs - 1) * (percentile / 100 * (1 + 2e-7))), pairs - 1)
    return jnp.where(pairs > 0, jnp.sqrt(_order_statistic(squared, rank)), 0)


def _order_statistic(values: Array, rank: Array) -> Array:
    """sort(values)[rank] for non-negative floats, found bit by bit: far quicker than sorting."""
    width = 8 * values.dtype.itemsize
    integer = jnp.dtype(f"int{width}")

    def settle_bit(index: Array, known: Array) -> Array:
        trial = known | (jnp.ones((), integer) << (width - 2 - index).astype(integer))
        below = values < jax.lax.bitcast_convert_type(trial, values.dtype)
        too_high = below.sum(dtype=values.dtype) > rank
        return jnp.where(too_high, known, trial)

    bits = jax.lax.fori_loop(0, width - 1, settle_bit, jnp.zeros((), integer))
    return jax.lax.bitcast_convert_type(bits, values.dtype)


def _balls(points: Array, valid: Array, radius: Array) -> Coverage:
    """Pack who lies within `radius` of whom, without ever holding all distances."""

    if len(points) == 0:
        return Coverage(jnp.zeros((1, 0), jnp.uint32), 0)

    def word(items: tuple[Array, Array]) -> Array:
        centres, is_item = items
        # Rounding must not part a point from its copy, nor the pair that gave the radius.
        inside = _squared_distances(centres, points, rounding=8) <= radius**2
        return join_bits(inside & is_item[:, None])

    items = by_bit(points).swapaxes(0, 1), by_bit(valid).T
    block = max(_DISTANCES_PER_BLOCK // (WORD_BITS * len(points)), 1)
    # A remainder would be joined on with a second copy of all the words.
    words = len(items[1])
    block = max(size for size in range(1, min(block, words) + 1) if words % size == 0)
    return Coverage(jax.lax.map(word, items, batch_size=block), len(points))


def _sparse_balls(points: Any, valid: Any, radius: Any, percentile: float) -> _Balls:
    """SciPy multiplies the points, in float64, so the work follows their stored entries."""
    count, lengths = points.shape[0], np.asarray(points.multiply(points).sum(axis=1)).ravel()
    usable = np.isfinite(lengths) & (True if valid is None else np.asarray(valid))
    known, transposed = np.where(usable, lengths, 0), points.T.tocsr()

    def squared_distances(rows: Any) -> np.ndarray:
        return (known[rows, None] + known) * (1 - 1e-14) - 2 * (points[rows] @ transposed).toarray()

    if radius is None:
        rows, drawn = jax.device_get(_radius_sample(jnp.asarray(usable)))
        products = (points[rows] @ points[rows].T).toarray()
        squared = known[rows, None] + known[rows] - 2 * products
        radius = _percentile_radius(jnp.asarray(squared), drawn, percentile)
    limit = float(radius) ** 2 * (1 + 4 * float(jnp.finfo(jnp.result_type(float)).eps))
    words = np.zeros((max(-(-count // WORD_BITS), 1), count), np.uint32)
    block = max(_DISTANCES_PER_BLOCK // max(count, 1), 1)
    for bit, first in enumerate(range(0, count, len(words))):
        end = min(first + len(words), count)
        for start in range(first, end, block):
            rows = slice(start, min(start + block, end))
            inside = (squared_distances(rows) <= limit) & usable[rows, None]
            words[start - first : rows.stop - first] |= inside.astype(np.uint32) << np.uint32(bit)
    return _Balls(
        Coverage(jnp.asarray(words), count), radius, np.where(np.isfinite(lengths), 0, np.nan)
    )
