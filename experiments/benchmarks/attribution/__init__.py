"""EK-FAC beside kronfluence: time, and how well the scores predict retraining.

Both sides' times hold fitting the factors and scoring. "Cold" also holds all our compiling.
"""

import functools
import gc
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from scipy import stats

from experiments import gpt2, language
from experiments.benchmarks.attribution import images
from experiments.benchmarks.attribution.images import TARGETS, TRAIN, Classifier
from experiments.benchmarks.measure import Row, import_peer, time_once
from otgnet_jax import influence

PEER = "kronfluence"
_DAMPINGS = {"its heuristic": None, "its default": 1e-8}  # the two that its docs give
_TEXTS = 100


def rows() -> Iterator[Row]:
    if not (import_peer(PEER) and import_peer("mlxtend")):
        yield Row("EK-FAC", 0.0, note="needs the bench extra")
        return
    warnings.filterwarnings("ignore", module=PEER)
    yield from _pairs(images.MNIST, targets=(4, 10), refined=True)
    yield from _flipped_labels(images.MNIST)
    if images.FASHION.exists():
        yield from _pairs(images.FASHION_CNN, targets=(3, 3))
    else:
        yield Row("EK-FAC, Fashion-MNIST", 0.0, note=f"needs the images in {images.FASHION}")


def _pairs(task: Classifier, targets: tuple[int, int], refined: bool = False) -> Iterator[Row]:
    from experiments.benchmarks.attribution import peer

    params, train, target = task.params(), task.part(0, TRAIN), task.part(TRAIN, TRAIN + TARGETS)
    halves, margins = task.retrained()
    lds = functools.partial(influence.lds, subsets=halves, outcomes=margins[:, :TARGETS])
    fit_seconds, fitted = time_once(lambda: peer.classifier(params, train))
    seconds, theirs, verdict = _at_best_damping(lambda x: fitted.scores(target, x), lds)
    ours = functools.partial(
        influence.scores, task.loss, params, train, target, per_target=True, solver="ekfac"
    )
    work = f"{TARGETS} × {TRAIN:,} scores, {task.name}"
    for label, own, aim, found in _cold_and_warm(ours, targets):
        note = f"LDS {lds(found):.3f}, peer {verdict}; correlation {_agreement(found, theirs):.2f}"
        yield Row(f"{work}, {label}", own, PEER, fit_seconds + seconds, aim, note)
    if refined:
        _forget()
        own, found = time_once(lambda: ours(refine=True))
        note = f"LDS {lds(found):.3f}, peer {verdict}"
        yield Row(f"{work}, refined, cold", own, PEER, fit_seconds + seconds, 1, note)


def _flipped_labels(task: Classifier) -> Iterator[Row]:
    from sklearn.metrics import roc_auc_score

    from experiments.benchmarks.attribution import peer

    params, (train, wrong) = task.params(flipped=True), task.flipped()
    auroc = functools.partial(roc_auc_score, wrong)
    fit_seconds, fitted = time_once(lambda: peer.classifier(params, train))
    seconds, _, verdict = _at_best_damping(fitted.self_influence, auroc)
    ours = functools.partial(influence.self_influence, task.loss, params, train, solver="ekfac")
    for label, own, aim, found in _cold_and_warm(ours, (8, 30)):
        note = f"AUROC {auroc(found):.3f}, peer {verdict}"
        work = f"Self-influence of {TRAIN:,}, {task.name}, {label}"
        yield Row(work, own, PEER, fit_seconds + seconds, aim, note)


def language_rows() -> Iterator[Row]:
    network, params, tokenizer = gpt2.load(language.MODEL)
    texts = language.reference_sentences()
    train, target = (language.tokenise(tokenizer, x) for x in (texts[:_TEXTS], texts[-10:]))
    options: Any = {"per_target": True, "solver": "ekfac", "select": language.is_in_block}
    own, found = time_once(lambda: influence.scores(network.loss, params, train, target, **options))
    work = f"10 × {_TEXTS} scores, distilgpt2, cold"
    if not import_peer(PEER):
        yield Row(work, own, PEER, None, 2)
        return
    from experiments.benchmarks.attribution import peer

    fit = peer.language_model(language.MODEL)
    seconds, theirs = time_once(lambda: fit(train).scores(target, None))
    yield Row(work, own, PEER, seconds, 2, f"correlation {_agreement(found.values, theirs):.2f}")


def _at_best_damping(score: Callable, quality: Callable) -> tuple[float, np.ndarray, str]:
    runs = {name: time_once(functools.partial(score, x)) for name, x in _DAMPINGS.items()}
    best = max(runs, key=lambda name: quality(runs[name][1]))
    seconds = min(seconds for seconds, _ in runs.values())
    return seconds, runs[best][1], f"{quality(runs[best][1]):.3f} with {best}"


def _cold_and_warm(work: Callable, targets: tuple[int, int]) -> Iterator[tuple]:
    _forget()
    (cold, found), *again = (time_once(work) for _ in range(4))
    yield "cold", cold, targets[0], found.values
    yield "warm", np.median([seconds for seconds, _ in again]), targets[1], found.values


def _forget() -> None:
    """Drops compiled code, and keeps the collector from walking the peer's objects in our time."""
    jax.clear_caches()
    gc.collect()
    gc.freeze()


def _agreement(ours: Any, theirs: np.ndarray) -> float:
    return float(stats.pearsonr(np.asarray(ours), theirs, axis=1).statistic.mean())
