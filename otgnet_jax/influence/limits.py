"""Time and memory: a long call shows its progress, and one that cannot fit is refused at once."""

import jax
import psutil
from tqdm import tqdm

_QUIET_SECONDS = 5


def progress(stage: str, total: float | None, shown: bool) -> tqdm:
    """A line on standard error, which appears only once the stage has taken a while."""
    return tqdm(
        desc=f"influence, {stage}",
        total=total,
        bar_format="{l_bar}{bar}| {elapsed} so far, about {remaining} left" if total else None,
        delay=_QUIET_SECONDS,
        mininterval=1,
        smoothing=0.1,
        leave=False,
        disable=not shown,
    )


def free_memory() -> int:
    device = jax.local_devices()[0].memory_stats() or {}
    if "bytes_limit" in device:
        return device["bytes_limit"] - device["bytes_in_use"]
    return psutil.virtual_memory().available


def require_memory(
    what: str, size: float, remedy: str = "Choose fewer parameters with select=."
) -> None:
    if size > 2**26 and size > (free := free_memory()):
        raise ValueError(
            f"{what} would take about {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB of memory is "
            f"free. {remedy}"
        )
