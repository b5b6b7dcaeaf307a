"""`python -m experiments.bench`: our time, a peer's in the same run, and the ratio."""

import os
import platform
import re
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Annotated

import jax
import typer

from experiments.benchmarks import (
    attribution,
    builders,
    commands,
    growth,
    influence,
    kernels,
    selection,
    training,
)
from experiments.benchmarks.measure import Row, peer_device
from otgnet_jax.cli.exits import run_app
from otgnet_jax.errors import InputError

DEFAULT = ("training", "influence", "attribution", "selection")
SECTIONS = (
    f"Any of {', '.join(DEFAULT)} (the default), language, shapes, commands, methods, builders, "
    "growth. Or kernels, alone."
)


def bench(
    sections: Annotated[list[str] | None, typer.Argument(help=SECTIONS)] = None,
    yelp: Annotated[
        Path | None, typer.Option(help="yelp.csv in the authors' format, for `training`.")
    ] = None,
    data: Annotated[
        list[Path] | None,
        typer.Option(help="A data folder for `commands` and `methods`; may be repeated."),
    ] = None,
    method: Annotated[
        list[str] | None, typer.Option(help="A method for `kernels`; may be repeated.")
    ] = None,
) -> None:
    """Time otgnet-jax beside its peers, which the `bench` extra installs."""
    if sections == ["kernels"]:
        raise typer.Exit(0 if kernels.report(method or ["otgnet"]) else 1)
    known: dict[str, Callable[[], Iterable[Row]]] = {
        "training": lambda: training.rows(yelp),
        "influence": influence.rows,
        "attribution": attribution.rows,
        "language": attribution.language_rows,
        "selection": selection.rows,
        "shapes": lambda: chain(influence.extra_rows(), selection.extra_rows()),
        "commands": lambda: commands.rows(data or []),
        "methods": lambda: commands.method_rows(data or []),
        "builders": builders.rows,
        "growth": growth.rows,
    }
    for name in set(sections or ()) - known.keys():
        raise InputError(f"unknown section {name!r}. {SECTIONS}")
    print(f"{machine()}\n\n| Work | Ours | Peer | Its time | Ratio | Target | Notes |")
    print("|---|---:|---|---:|---:|---|---|")
    for name in sections or DEFAULT:
        for row in known[name]():
            print(line(row), flush=True)


def machine() -> str:
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text() if cpu_info.exists() else "")
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores; JAX "
        f"{jax.__version__} on {jax.devices()[0].device_kind}; PyTorch on {peer_device()}; "
        f"Python {platform.python_version()}"
    )


def line(row: Row) -> str:
    def duration(seconds: float | None) -> str:
        if seconds is None:
            return "not installed" if row.peer else ""
        return f"{seconds:,.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"

    ratio = "" if row.ratio is None else f"{row.ratio:,.1f}×"
    target = "" if row.met is None else f"{row.target:g}×: {'met' if row.met else 'missed'}"
    cells = row.work, duration(row.seconds), row.peer or "", duration(row.peer_seconds)
    return f"| {' | '.join([*cells, ratio, target, row.note])} |"


if __name__ == "__main__":
    run_app(lambda: typer.run(bench))
