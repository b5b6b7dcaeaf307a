"""How well scores predict what retraining does."""

import numpy as np
from jaxtyping import ArrayLike

from otgnet_jax.influence.scoring import Scores


def lds(
    scores: Scores | ArrayLike, subsets: ArrayLike, outcomes: ArrayLike, per_target: bool = False
) -> float | np.ndarray:
    """The linear datamodeling score: 1 is a perfect prediction of retraining, and 0 is chance.

    For each target, this is Spearman's correlation, over the subsets, between the summed scores of
    a subset's examples and the outcome of training on it. Where either never changes, it is 0.

    Args:
        scores: [targets, examples], or [examples] for one target. Positive helps.
        subsets: a mask of [subsets, examples], or for each subset its examples' positions.
        outcomes: [subsets, targets], or [subsets]. Higher is better, so negate a loss.
        per_target: give each target's correlation and not their mean.
    """
    from scipy.stats import rankdata  # slow to import

    if isinstance(scores, Scores):
        if np.ndim(scores.ids) != 1:
            raise ValueError("lds needs all examples' scores, not those from top_k.")
        scores = scores.values
    values = np.atleast_2d(np.asarray(scores, np.float64))
    masks = np.array([_mask(subset, values.shape[-1]) for subset in subsets])  # type: ignore[union-attr]
    results = np.asarray(outcomes, np.float64)
    results = results[:, None] if results.ndim == 1 else results
    if values.ndim != 2 or results.shape != (len(masks), len(values)) or len(masks) < 2:
        raise ValueError(
            "lds needs scores of [targets, examples], two or more subsets and outcomes of "
            f"[subsets, targets], not {list(values.shape)}, {len(masks)} and {list(results.shape)}."
        )
    if not (np.isfinite(values).all() and np.isfinite(results).all()):
        raise ValueError("The scores or the outcomes hold NaN or infinity.")
    predicted, found = (rankdata(x, axis=0) - (len(x) + 1) / 2 for x in (masks @ values.T, results))
    spread = np.sqrt((predicted**2).sum(axis=0) * (found**2).sum(axis=0))
    each = (predicted * found).sum(axis=0) / np.where(spread == 0, 1, spread)
    return each if per_target else float(each.mean())


def _mask(subset: ArrayLike, examples: int) -> np.ndarray:
    given = np.asarray(sorted(subset) if isinstance(subset, set | frozenset) else subset)
    if given.shape == (examples,) and np.isin(given, (0, 1)).all():
        return given.astype(np.float64)
    is_positions = given.ndim == 1 and (given.dtype.kind in "iu" or not given.size)
    if not is_positions or not ((given >= 0) & (given < examples)).all():
        raise ValueError(
            f"Each subset must be a mask over the {examples:,} examples, or a list of positions "
            "among them."
        )
    return np.bincount(given.astype(int), minlength=examples).astype(np.float64)
