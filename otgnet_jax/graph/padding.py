"""Sizes rounded up, so that compiled code serves task after task, and rows' places in them."""

import numpy as np

LONGEST_STEP = 2**15  # past this, memory matters more than one more compilation


def room(needed: int, least: int = 1, steps_per_doubling: int = 1) -> int:
    """Finer steps waste less; coarser ones compile less often."""
    needed = max(int(needed), least, 1)
    step = min(max(2 ** (needed.bit_length() - 1) // steps_per_doubling, 1), LONGEST_STEP)
    return -(-needed // step) * step


def pad_rows(array: np.ndarray, rows: int, fill: int = 0) -> np.ndarray:
    padded = np.zeros((rows, *array.shape[1:]), array.dtype)  # untouched zeros cost no memory
    padded[: len(array)] = array
    if fill:
        padded[len(array) :] = fill
    return padded


def ranks_within(group: np.ndarray) -> np.ndarray:
    """Each row's place among the rows of its group, from zero. `group` is sorted."""
    return np.arange(len(group)) - np.searchsorted(group, group)
