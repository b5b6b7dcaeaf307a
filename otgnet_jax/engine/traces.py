"""Traced functions kept between commands, as StableHLO. JAX's cache saves only their compiling."""

import hashlib
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import chex
import flax
import jax
import jaxlib
import numpy as np
import optax


class Store(NamedTuple):
    folder: Path
    code: str  # the fingerprint of the code that this process runs


_store: Store | None = None


def keep_traces(folder: Path) -> None:
    """Only for a process that runs nothing but this package: other code could change a trace."""
    global _store
    if find_spec("flatbuffers"):  # which `jax.export` needs, and a cluster's own JAX may lack
        _store = Store(folder, _fingerprint())


def through_store(function: Callable, settings: tuple, arrays: tuple, like: Any = None) -> Any:
    """`function(*settings, *arrays)` inside a trace, which is read from the store if it is there.

    The result must have the structure of `like`, or else consist of built-in containers.
    """
    if _store is None or jax.config.values["jax_disable_jit"]:
        return function(*settings, *arrays)
    leaves, structure = jax.tree.flatten(arrays)
    types = list(map(jax.typeof, leaves))

    def flat(*leaves: Any) -> Any:
        result = function(*settings, *jax.tree.unflatten(structure, leaves))
        return result if like is None else jax.tree.leaves(result)

    flags = sorted(item for item in os.environ.items() if item[0].startswith("FLAX_"))
    context = jax.default_backend(), jax.config.values, flags, _store.code
    key = repr((function.__module__, settings, structure, types, context))
    entry = _store.folder / f"jit_{function.__name__}-{_digest(key.encode())}-trace-cache"
    try:
        trace = bytearray(zlib.decompress(entry.read_bytes()))  # which checks that it is whole
    except (OSError, zlib.error):
        shapes = (jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types)
        trace = jax.export.export(jax.jit(flat))(*shapes).serialize()
        with suppress(OSError):  # the next command is only slower
            if _fingerprint() == _store.code:  # no file was edited while the command ran
                entry.write_bytes(zlib.compress(trace, 1))
    result = jax.export.deserialize(trace).call(*leaves)
    return result if like is None else jax.tree.unflatten(jax.tree.structure(like), result)


def _fingerprint() -> str:
    versions = [library.__version__ for library in (chex, flax, jax, jaxlib, np, optax)]
    files = sorted(Path(__file__).parents[1].rglob("[!.]*.py"))  # a dot marks an editor's own
    return _digest(b"".join([repr(versions).encode(), *map(Path.read_bytes, files)]))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
