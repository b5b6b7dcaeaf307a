"""What all benchmarks share: the row they report, and timing side by side."""

import importlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import jax

# getrusage would count the memory of the process that started this one.
_PEAK = """
from pathlib import Path
status = Path("/proc/self/status")
print(status.read_text().split("VmHWM:")[1].split()[0] if status.exists() else "nan")
"""


@dataclass(frozen=True)
class Row:
    """One piece of work: our time, a peer's time in the same run, and the ratio aimed for."""

    work: str
    seconds: float
    peer: str | None = None
    peer_seconds: float | None = None  # None if there is no peer, or it is not installed
    target: float | None = None
    note: str = ""

    @property
    def ratio(self) -> float | None:
        """How many times faster than the peer we are."""
        return None if self.peer_seconds is None else self.peer_seconds / self.seconds

    @property
    def met(self) -> bool | None:
        return None if self.ratio is None or self.target is None else self.ratio >= self.target


def time_once(work: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that one call takes until its arrays are ready, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(work())
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median of the warm calls
    first_seconds: float  # the first call, with any compilation
    result: Any


def side_by_side(works: Mapping[str, Callable[[], Any]], repeats: int = 5) -> dict[str, Timing]:
    """Call each work once, then `repeats` more times in turn, so that noise hits all alike."""
    first = {name: time_once(work) for name, work in works.items()}
    warm: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(repeats):
        for name, work in works.items():
            warm[name].append(time_once(work)[0])
    return {name: Timing(statistics.median(warm[name]), *first[name]) for name in works}


def in_fresh_process(code: str, folder: str | Path, **environment: str) -> tuple[float, str]:
    """The seconds that Python code takes with its imports, and a note of its peak memory."""
    checkout = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})\n"
    command = [sys.executable, "-c", checkout + code + _PEAK]
    start = time.perf_counter()
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(done.stderr)
    return seconds, f"peak memory {float(done.stdout.split()[-1]) * 1024 / 1e9:.2f} GB"


def command_code(*words: object) -> str:
    """Python code that runs an `otgnet` command."""
    return f"""
import runpy, sys
sys.argv[1:] = {[str(word) for word in words]!r}
try:
    runpy.run_module("otgnet_jax", run_name="__main__", alter_sys=True)
except SystemExit as end:
    if end.code:
        raise
"""


def import_peer(module: str) -> ModuleType | None:
    """The peer's module, or None if it is not installed."""
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


def peer_device() -> str:
    """PyTorch's device: the GPU if JAX is on one and PyTorch can use it too."""
    torch = import_peer("torch") if jax.default_backend() == "gpu" else None
    return "cuda" if torch and torch.cuda.is_available() else "cpu"


def missing_peer(work: str, seconds: float, peer: str, target: float | None = None) -> Row:
    return Row(work, seconds, peer, None, target, f"{peer} is not installed")
