"""Greedy coverage beside submodlib and apricot, on the same sets, with the answers compared."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from experiments.benchmarks.measure import Row, import_peer, missing_peer, side_by_side
from otgnet_jax import submodular

_SUBMODLIB = "submodlib lazy greedy, already built"


def rows() -> Iterator[Row]:
    yield from _greedy("balls", _balls(1000), 10, target=3, apricot=True)
    yield from _greedy("balls", _balls(5000), 50, target=3, apricot=True)
    yield from _greedy("random sets of 10%", _random_sets(1000, 1000, 0.1), 10, target=3)
    yield from _greedy("random sets of 2%", _random_sets(5000, 5000, 0.02), 50, target=3)
    yield from sparse_rows()


def sparse_rows() -> Iterator[Row]:
    sizes = (1000, 0.02, 10), (5000, 0.02, 50), (5000, 0.001, 50), (20_000, 0.0005, 500)
    for count, density, budget in sizes:
        sets = sparse.random_array((count, count), density=density, rng=0).tocsr().astype(bool)
        yield from _greedy(f"sparse sets of {100 * density:g}%", sets, budget, target=2)


def extra_rows() -> Iterator[Row]:
    yield from _greedy("random sets of 10%", _random_sets(200, 50_000, 0.1), 20)
    weights = np.random.default_rng(1).integers(1, 10, 5000).astype(np.float32)
    yield from _greedy("weighted sets of 2%", _random_sets(5000, 5000, 0.02), 50, weights=weights)
    for count in (1000, 100_000):
        points = jnp.asarray(np.random.default_rng(0).standard_normal((count, 64), np.float32))
        select = functools.partial(submodular.select, points, 50)
        timing = side_by_side({"ours": select}, repeats=1)["ours"]
        note = f"first call {timing.first_seconds:.2f} s"
        yield Row(f"Select 50 of {count:,} embeddings", timing.seconds, note=note)


def _balls(count: int) -> np.ndarray:
    """Sets as OTGNet makes them: the points within the 20th percentile of the pair distances."""
    points = np.random.default_rng(0).standard_normal((count, 100), np.float32)
    lengths = (points**2).sum(axis=1)
    squared = lengths[:, None] + lengths - 2 * points @ points.T
    return squared <= np.percentile(squared[:500], 20)


def _random_sets(count: int, items: int, density: float) -> np.ndarray:
    return np.random.default_rng(0).random((count, items), np.float32) < density


def _greedy(
    kind: str,
    masks: Any,
    budget: int,
    target: float | None = None,
    weights: np.ndarray | None = None,
    apricot: bool = False,
) -> Iterator[Row]:
    jax.clear_caches()  # so that the first call compiles
    on_device = masks if sparse.issparse(masks) else jnp.asarray(masks)
    masks = sparse.csr_array(masks)
    packed = submodular.pack(on_device)
    works: dict[str, Callable[[], Any]] = {
        "already packed": lambda: submodular.greedy(packed, budget, item_weights=weights).indices,
        "as given": lambda: submodular.greedy(on_device, budget, item_weights=weights).indices,
    }
    if submodlib := import_peer("submodlib"):
        works[_SUBMODLIB] = _submodlib(submodlib, masks, budget, weights)
    timings = side_by_side(works, repeats=11)
    if apricot and (module := import_peer("apricot")):
        dense, fit = masks.toarray().astype(np.float64), module.MaxCoverageSelection
        timings |= side_by_side({"apricot": lambda: fit(budget).fit(dense).ranking}, repeats=1)

    def share(name: str) -> str:
        covered = masks[np.asarray(timings[name].result)].sum(axis=0) > 0
        return f"{np.average(covered, weights=weights):.1%}"

    pairs = [("already packed", _SUBMODLIB, target), ("as given", _SUBMODLIB, target)]
    for ours, peer, aim in pairs + [("as given", "apricot", None)] * apricot:
        work, timing = f"Greedy, {budget} of {masks.shape[0]:,} {kind}, {ours}", timings[ours]
        if peer not in timings:
            yield missing_peer(work, timing.seconds, peer, aim)
            continue
        note = f"covers {share(ours)}, peer {share(peer)}"
        if ours == "already packed":
            note += f"; first call {timing.first_seconds:.2f} s"
        yield Row(work, timing.seconds, peer, timings[peer].seconds, aim, note)


def _submodlib(
    module: Any, masks: Any, budget: int, weights: np.ndarray | None
) -> Callable[[], list[int]]:
    sets = [set(row.tolist()) for row in np.split(masks.indices, masks.indptr[1:-1])]
    listed = None if weights is None else weights.tolist()
    function = module.SetCoverFunction(len(sets), sets, masks.shape[1], listed)
    return lambda: [i for i, _ in function.maximize(budget, "LazyGreedy", show_progress=False)]
