"""The machine under a run: its device, and the other hosts."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
from jax.experimental import multihost_utils

from otgnet_jax.errors import InputError

_PLATFORMS = {"cpu": "cpu", "gpu": "cuda", "cuda": "cuda", "tpu": "tpu"}


def select_device(name: str | None) -> None:
    """For commands, before any array is made. Without a name, JAX takes the best device installed.

    No other accelerator is started, since a TPU admits one process and a GPU's memory is reserved.
    """
    if name is None:
        return
    if (platform := _PLATFORMS.get(name.lower())) is None:
        raise InputError(f"unknown device {name!r}; choose cpu, gpu or tpu")
    before = jax.config.values["jax_platforms"]
    jax.config.update("jax_platforms", ",".join(dict.fromkeys((platform, "cpu"))))
    try:
        jax.config.update("jax_default_device", jax.local_devices(backend=platform)[0])
    except RuntimeError as error:
        jax.config.update("jax_platforms", before)
        raise InputError(
            f"no {name} device is available; it needs the hardware and the `{platform}` extra "
            f'(pip install ".[{platform}]" in a checkout). JAX says: {error}'
        ) from error


@contextmanager
def ending_together() -> Iterator[None]:
    """Waits, with no time limit, for the other processes of `jax.distributed`.

    JAX aborts them all once one has waited five minutes at its exit.
    """
    try:
        yield
    except Exception:  # but not Ctrl-C
        _wait_for_others()
        raise
    _wait_for_others()


def _wait_for_others() -> None:
    if jax.distributed.is_initialized():
        with multihost_utils.live_devices(jax.devices()):  # a barrier, on entry and on exit
            pass
