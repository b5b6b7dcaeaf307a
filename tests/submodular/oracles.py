"""Slow, obvious selection on Python sets."""

import itertools
from collections import Counter

import numpy as np


def value(masks, picks, scores, gamma, weights=None):
    weights = np.ones(masks.shape[1]) if weights is None else weights
    covered = set().union(*(np.flatnonzero(masks[i]) for i in picks))
    share = sum(float(weights[j]) for j in covered) / weights.sum()
    return sum(float(scores[i]) for i in picks) + gamma * share


def keeps_quotas(picks, classes, quotas):
    if classes is None:
        return True
    return all(count <= quotas[c] for c, count in Counter(classes[list(picks)]).items())


def greedy(masks, budget, scores, gamma, weights=None, classes=None, quotas=None):
    picks, values = [], [0.0]
    for _ in range(budget):
        options = {
            i: value(masks, [*picks, i], scores, gamma, weights)
            for i in range(len(masks))
            if i not in picks and keeps_quotas([*picks, i], classes, quotas)
        }
        if options:
            picks.append(max(options, key=options.get))
            values.append(options[picks[-1]])
    return picks, np.diff(values)


def optimum(masks, size, scores, gamma, weights=None, classes=None, quotas=None):
    return max(
        value(masks, picks, scores, gamma, weights)
        for picks in itertools.combinations(range(len(masks)), size)
        if keeps_quotas(picks, classes, quotas)
    )


def distances(points):
    points = points.astype(np.float64)
    return np.linalg.norm(points[:, None] - points, axis=-1)
