"""How firm an accuracy is, given the number of nodes behind it."""

from collections.abc import Sequence

import numpy as np

_Z = 1.959964  # standard deviations that hold 95%


def interval(
    cells: Sequence[float | None], counts: Sequence[int | None]
) -> tuple[float | None, float | None]:
    """The 95% interval of the cells' mean: their Wilson intervals, combined in quadrature."""
    scored = [
        (cell / 100, count)
        for cell, count in zip(cells, counts, strict=True)
        if cell is not None and count
    ]
    if not scored:
        return None, None
    share, count = np.array(scored).T
    pull = _Z**2 / count
    centre = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    below, above = (np.linalg.norm(centre + side * half - share) / len(share) for side in (-1, 1))
    return max(float(100 * (share.mean() - below)), 0.0), float(100 * (share.mean() + above))
