"""The compilation cache, which commands turn on and Python programs may."""

import os
import re
import warnings
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import jax

CACHE_VARIABLE = "OTGNET_CACHE_DIR"
MOST_BYTES = 500_000_000
_ENTRIES = "jit_*-cache"
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def use_compilation_cache() -> Path | None:
    """Keeps compiled code between processes, unless JAX's cache is set up. Gives the folder.

    Whoever can write the cache can run code as its user, so only a private folder is used.
    """
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    place = os.environ.get(CACHE_VARIABLE, f"{home}/otgnet-jax")
    if not place or jax.config.values["jax_compilation_cache_dir"]:
        return None
    with suppress(OSError, RuntimeError):  # a run without a cache is only slower
        folder = Path(place).expanduser()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        shared = os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022)
        if os.access(folder, os.W_OK) and not shared:
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
            _drop_unreadable(folder)
            _drop_least_used(folder)
            return folder
    return None


def _drop_least_used(folder: Path) -> None:
    """JAX's own cap would lock the folder for each read, and list it for each write."""
    status = {entry: entry.stat() for entry in folder.glob(_ENTRIES)}
    latest = sorted(status, key=lambda entry: -max(status[entry].st_atime, status[entry].st_mtime))
    for entry, total in zip(latest, accumulate(status[e].st_size for e in latest), strict=True):
        if total > MOST_BYTES:
            entry.unlink(missing_ok=True)


def _drop_unreadable(folder: Path) -> None:
    """JAX only warns of such an entry, and would never replace it."""
    show = warnings.showwarning

    def drop_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        if found := _UNREADABLE.match(str(message)):
            for entry in folder.glob(f"{found[1]}-*-cache"):
                entry.unlink(missing_ok=True)
        else:
            show(message, *details, **more)

    warnings.showwarning = drop_or_show
