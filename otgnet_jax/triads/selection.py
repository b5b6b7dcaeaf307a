"""Greedy choice of triads that score well and cover the others."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from otgnet_jax import submodular
from otgnet_jax.config import Config
from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.graph.padding import pad_rows


class Picks(NamedTuple):
    rows: np.ndarray  # in the order chosen, so a smaller count gives a prefix
    coverage_gains: np.ndarray


def embed(model: Snapshot, nodes: np.ndarray) -> np.ndarray:
    """Per triad, the mean of its nodes' states, or of their readouts if the network has none."""
    if model.network.state_width:
        return model.states(nodes)[..., : model.network.config.width].mean(axis=1)
    distinct, place = np.unique(nodes, return_inverse=True)
    return model.read(distinct).embedding[place.reshape(nodes.shape)].mean(axis=1)


def select(
    embeddings: np.ndarray,
    scores: np.ndarray,
    count: int = Config.triads,
    *,
    gamma: float = Config.gamma,
    radius_percentile: float = Config.radius_percentile,
    candidates: int = Config.candidates,
) -> Picks:
    """Maximises Σ score + γ · the share of the best-scoring `candidates` that the picks cover."""
    if np.ndim(embeddings) != 2 or np.shape(scores) != np.shape(embeddings)[:1]:
        raise ValueError("select needs embeddings of shape [triads, width] and one score for each.")
    best = np.argsort(-np.asarray(scores), kind="stable")[:candidates]
    if not (len(best) and count):
        return Picks(best[:0], np.zeros(0, np.float32))
    padded = (pad_rows(np.asarray(x, np.float32)[best], candidates) for x in (embeddings, scores))
    chosen = _greedy(min(count, candidates), gamma, radius_percentile, *padded, np.int32(len(best)))
    picks, gains = (x[: len(best)] for x in jax.device_get(chosen))
    return Picks(best[picks], gains)


@compiled(static=3, runs="seldom", stored=True)
def _greedy(
    count: int, gamma: float, percentile: float, points: Array, scores: Array, real: Array
) -> tuple[Array, Array]:
    valid = jnp.arange(len(points)) < real
    chosen = submodular.select(
        points, count, scores, gamma, percentile=percentile, rescale=False, valid=valid
    )
    return chosen.indices, chosen.coverage_gains
