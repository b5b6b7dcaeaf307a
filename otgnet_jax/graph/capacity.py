"""Array sizes that only grow, so that compiled code is reused from task to task."""

import numpy as np


class Capacity(dict[str, int]):
    """Named sizes. Code recompiles only when one of them is outgrown."""

    def fit(
        self, name: str, needed: int, steps_per_doubling: int = 1, longest_step: int = 0
    ) -> int:
        """Makes room for `needed`. Finer steps waste less; coarser ones recompile less."""
        needed = max(int(needed), 1)
        step = max(2 ** (needed.bit_length() - 1) // steps_per_doubling, 1)
        step = min(step, longest_step or step)
        self[name] = max(self.get(name, 0), -(-needed // step) * step)
        return self[name]


def pad_rows(array: np.ndarray, rows: int, fill: int = 0) -> np.ndarray:
    padded = np.zeros((rows, *array.shape[1:]), array.dtype)  # untouched zeros cost no memory
    padded[: len(array)] = array
    if fill:
        padded[len(array) :] = fill
    return padded
