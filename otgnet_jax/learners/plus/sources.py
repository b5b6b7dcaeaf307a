"""The facts as matrices with one row per node. Nothing here reads a label.

Rows stand in the order of the nodes' keys, so that no sum depends on how the data arrived.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from otgnet_jax.data.build.text import count_pieces, count_words
from otgnet_jax.graph.facts import Facts
from otgnet_jax.graph.neighbours import Events
from otgnet_jax.learners import closed_form
from otgnet_jax.tables.columns import invert, text_array

SCALE_SAMPLE = 4096  # nodes that set each feature's scale
MOST_FEATURES = 2048  # beyond these, columns are added together
LABELS_PER_STEP = 8  # the time axis is cut so that a step holds about this many labels


class Tokens(NamedTuple):
    """What nodes may have in common, such as words or users. Rows have unit length."""

    weights: sparse.csr_array  # [nodes, tokens]
    pieces: sparse.csr_array | None = None  # [tokens, pieces]: tokens that share some are alike

    def to_pieces(self, values: np.ndarray) -> np.ndarray:
        """Xᵀ values, for one row of values per node. X is weights · pieces."""
        sums = self.weights.T @ values
        return sums if self.pieces is None else self.pieces.T @ sums

    def to_tokens(self, values: np.ndarray) -> np.ndarray:
        """One row per piece becomes one per token; `weights` then takes it to the nodes."""
        return values if self.pieces is None else self.pieces @ values

    def kernel(self, values: np.ndarray) -> np.ndarray:
        """X Xᵀ values."""
        return self.weights @ self.to_tokens(self.to_pieces(values))

    def matrix(self) -> sparse.csr_array:
        """X itself, for a few rows."""
        return self.weights if self.pieces is None else self.weights @ self.pieces

    def take(self, nodes: np.ndarray) -> "Tokens":
        return self._replace(weights=self.weights[nodes])

    def trimmed(self) -> "Tokens":
        """Without the columns that no row uses."""
        used = np.unique(self.weights.indices)
        pieces = None if self.pieces is None else _trimmed(self.pieces[used])
        return Tokens(self.weights[:, used], pieces)


class Sources(NamedTuple):
    """A kind of evidence that the data lacks is absent."""

    order: np.ndarray  # the history's row of each node
    tokens: dict[str, Tokens]  # "text", "users", "links" and "time"
    features: np.ndarray | None  # [nodes, width], rows of unit length
    links: sparse.csr_array | None  # [nodes, nodes]
    gaps: sparse.csr_array | None  # [nodes, lengths]
    activity: np.ndarray | None  # [nodes, width]: the shares of those lengths, and some totals
    recency: np.ndarray  # [nodes]: the share of the nodes that appeared earlier


def prepare(facts: Facts, labels: int, ends: np.ndarray, without: frozenset[str]) -> Sources:
    """`ends` holds the time at which each task's period ended, where the data names tasks."""
    order = np.argsort(facts.keys, kind="stable")
    row, nodes, touches = invert(order), len(order), facts.touches
    events = Events(row[facts.events.src], row[facts.events.dst], facts.events.time)
    tokens, features, links = {}, None, None
    if facts.texts is not None and "text" not in without:
        tokens["text"] = _text(facts.texts[order])
    if touches is not None and "users" not in without:
        users = np.unique(touches.user, return_inverse=True)[1]
        tokens["users"] = Tokens(_tf_idf(_counts(row[touches.item], users, nodes)))
    if "links" not in without and (apart := events.src != events.dst).any():
        links = _counts(events.src[apart], events.dst[apart], nodes, nodes)
        links = links + links.T
        # A log's links only restate its users, unless an old checkpoint lost some of those.
        if "users" not in tokens or _empty(tokens["users"].weights)[links.indices].any():
            tokens["links"] = Tokens(_tf_idf(links + sparse.eye_array(nodes, dtype=np.float32)))
        links = links.sqrt()
    # Where classes come task by task, a node's time would give its task away.
    first = np.full(nodes, np.nan) if facts.names_tasks else first_times(facts)[order]
    recency = pd.Series(first).rank(pct=True).to_numpy()
    if "time" not in without:
        tokens["time"] = _time(recency, labels)
    if facts.own_features.any() and "features" not in without:
        features = directions(facts.own_features, order)
    tokens = {kind: each for kind, each in tokens.items() if each.weights.nnz}
    gaps = None if "rhythm" in without else _gaps(events, ends, nodes)
    activity = None if gaps is None else _activity(gaps.toarray(), tokens)
    return Sources(order, tokens, features, links, gaps, activity, np.nan_to_num(recency, nan=1))


def first_times(facts: Facts) -> np.ndarray:
    """Each node's first touch or event; NaN for a node with neither."""
    first, (src, dst, time) = np.full(len(facts.keys), np.inf), facts.events
    touched = [] if facts.touches is None else [(facts.touches.item, facts.touches.time)]
    for nodes, times in [(src, time), (dst, time), *touched]:
        np.minimum.at(first, nodes, times.astype(float))
    return np.where(np.isfinite(first), first, np.nan)


def directions(raw: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each node's numbers as a row of unit length, whatever their units and outliers."""
    sample = raw[order[:SCALE_SAMPLE]].astype(float)
    middle = np.median(sample, axis=0)
    distance = np.sort(np.abs(sample - middle), axis=0)
    ties = (distance == 0).sum(axis=0)
    typical = distance[(ties + len(sample) - 1) // 2, np.arange(raw.shape[1])]
    unit = 3 * np.where(typical > 0, typical, 1)

    def tamed(values: np.ndarray) -> np.ndarray:
        return np.arcsinh(((values - middle) / unit).clip(-1e9, 1e9), dtype=np.float32)

    mean, spread = (sample := tamed(sample)).mean(axis=0), sample.std(axis=0)
    rows = np.ones((len(order), 1 + min(raw.shape[1], MOST_FEATURES)), np.float32)
    for part in closed_form.blocks(len(order)):  # the first column stays, so that length counts too
        scaled = (tamed(raw[order[part]]) - mean) / np.where(spread > 0, spread, 1)
        rows[part, 1:] = closed_form.narrowed(scaled, MOST_FEATURES) * raw.shape[1] ** 0.5
        rows[part] /= np.linalg.norm(rows[part], axis=1, keepdims=True)
    return rows


def _text(texts: np.ndarray) -> Tokens:
    """A word stands for itself and, as much again, for its four-letter pieces."""
    words, counts = count_words(text_array(texts))
    counts.eliminate_zeros()
    pieces = abs(_trimmed(count_pieces(words.to_pylist(), 2**31 - 1)))
    texts_with = pieces.T @ np.bincount(counts.indices, minlength=len(words))
    pieces.data *= _rarity(np.minimum(texts_with, len(texts)), len(texts))[pieces.indices]
    itself = sparse.eye_array(len(words), dtype=np.float32, format="csr")
    return Tokens(_tf_idf(counts), _unit(sparse.hstack([itself, _unit(pieces)], format="csr")))


def _time(recency: np.ndarray, labels: int) -> Tokens:
    """Nodes in order of first appearance, each shared between the two nearest steps of an axis."""
    timed = np.flatnonzero(~np.isnan(recency))
    place = recency[timed] * labels / LABELS_PER_STEP
    step, beyond = place.astype(int), (place % 1).astype(np.float32)
    cells = np.tile(timed, 2), np.append(step, step + 1)
    shape = len(recency), labels // LABELS_PER_STEP + 2
    return Tokens(sparse.csr_array((np.append(1 - beyond, beyond), cells), shape))


def _gaps(events: Events, ends: np.ndarray, nodes: int) -> sparse.csr_array | None:
    """Each node's counts of the waits between its events, in bins that double in length.

    A wait from one task's period into the next is left out: it would tell that the node is old.
    """
    events = events.take(np.argsort(events.time, kind="stable"))
    node, _, time = events.ends()
    order = np.sort(node * np.int64(len(node)) + np.arange(len(node))) % max(len(node), 1)
    node, time = node[order], time[order]
    within = (node[1:] == node[:-1]) & (np.diff(np.searchsorted(ends, time)) == 0)
    if not within.any():
        return None
    waits = np.diff(time)[within]
    bins = np.where(waits > 0, np.frexp(waits)[1].clip(-63, 64) + 64, 0)
    return _trimmed(_counts(node[1:][within], bins, nodes))


def _activity(gaps: np.ndarray, tokens: dict[str, Tokens]) -> np.ndarray:
    waits = gaps.sum(axis=1, keepdims=True)
    sizes = [np.diff(each.weights.indptr) for kind, each in tokens.items() if kind != "time"]
    columns = [np.sqrt(gaps / (waits + 1)), np.log1p(waits) / 4, *np.log1p(sizes) / 2]
    rows = np.column_stack(columns).astype(np.float32)
    return rows - rows.mean(axis=0)


def _counts(row: np.ndarray, column: np.ndarray, rows: int, columns: int = 0) -> sparse.csr_array:
    shape = rows, columns or int(column.max(initial=0)) + 1
    cells = row.astype(np.int32, copy=False), column.astype(np.int32, copy=False)
    return sparse.csr_array((np.ones(len(row), np.float32), cells), shape)


def _tf_idf(counts: sparse.csr_array) -> sparse.csr_array:
    counts.sum_duplicates()
    rarity = _rarity(np.bincount(counts.indices), counts.shape[0])
    counts.data = (1 + np.log(counts.data)) * rarity[counts.indices]
    return _unit(counts)


def _rarity(holders: np.ndarray, nodes: int) -> np.ndarray:
    return 1 + np.log((1 + nodes) / (1 + holders), dtype=np.float32)


def _unit(matrix: sparse.csr_array) -> sparse.csr_array:
    matrix.data /= np.repeat(np.sqrt(matrix.power(2).sum(axis=1)), np.diff(matrix.indptr))
    return matrix


def _empty(matrix: sparse.csr_array) -> np.ndarray:
    return np.diff(matrix.indptr) == 0


def _trimmed(matrix: sparse.csr_array) -> sparse.csr_array:
    used, column = np.unique(matrix.indices, return_inverse=True)
    parts = matrix.data, column.astype(matrix.indices.dtype), matrix.indptr
    return sparse.csr_array(parts, (matrix.shape[0], len(used)))
