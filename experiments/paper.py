"""`python -m experiments.paper`: the paper's tables, from the folder with the authors' files."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from experiments.tables import options as shared
from otgnet_jax.cli import options
from otgnet_jax.config import PRESETS
from otgnet_jax.errors import InputError, warn

if TYPE_CHECKING:
    from experiments.tables.planning import RowPlan
    from experiments.tables.runs import Run

PROBE_EPOCHS = 2


def paper(
    folder: Annotated[
        Path, Argument(help="Holds reddit.csv, yelp.csv and taobao.csv, each with NAME_node.npy.")
    ],
    out: shared.Out,
    methods: shared.Methods = None,
    estimate: Annotated[bool, Option("--estimate", help="Stop after estimating the time.")] = False,
    tuned: shared.Tuned = None,
    *,
    seeds: shared.SeedOptions,
    epochs: options.Epochs = None,
    patience: options.Patience = None,
    settings: options.Settings = None,
    device: options.Device = None,
    workers: shared.Workers,
) -> None:
    """Run the paper's methods on its graphs, each with its preset, beside the published figures."""
    from experiments.tables import comparison, launch
    from experiments.tables.paper import OTGNET, published
    from experiments.tables.planning import Planner

    files = find_graphs(folder)
    named = {preset.capitalize(): str(file) for preset, file in files.items()}
    planner = Planner(named, out, None, device, seeds)
    names, plans, probes = planner.methods(methods or list(published("yelp"))), [], {}
    for data, preset in zip(named, files, strict=True):
        base = options.Training(
            preset, epochs=epochs, patience=patience, settings=settings
        ).config()
        configs = shared.row_configs(base, names, tuned).values()
        plans += [planner.row(data, config, preset, base) for config in configs]
        short = base.with_settings(method=OTGNET, epochs=min(base.epochs, PROBE_EPOCHS))
        probes[data] = planner.runs(data, short, 1)[0]

    planner.claim()
    runs = [run for plan in plans for run in plan.runs]
    if not all(run.finished for run in runs):
        print("Timing a short run of OTGNet on each graph.", file=sys.stderr)
        launch.exit_on(launch.finish(list(probes.values()), out, workers), out)
        print(
            *(_estimate(data, plans, probe) for data, probe in probes.items()),
            sep="\n",
            file=sys.stderr,
        )
    if not estimate:
        failures = launch.finish(runs, out, workers)
        tables = comparison.write([plan.with_results() for plan in plans], "task_incremental", out)
        comparison.show(tables, failures, out, save=True)


def find_graphs(folder: Path) -> dict[str, Path]:
    """By preset: a file in the authors' format or a data folder, whose name starts with it."""
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder")
    within = sorted([*folder.glob("*"), *folder.glob("*/*")])
    graphs = [
        path
        for path in within
        if (path.suffix == ".csv" and path.with_name(f"{path.stem}_node.npy").exists())
        or any(path.glob("edges.*"))
    ]
    found = {name: [p for p in graphs if p.name.lower().startswith(name)] for name in PRESETS}
    for name, paths in found.items():
        if len(paths) > 1:
            raise InputError(f"{folder}: both {paths[0]} and {paths[1]} may be {name}; keep one")
    missing = [f"{name}.csv with {name}_node.npy" for name, paths in found.items() if not paths]
    if len(missing) == len(found):
        raise InputError(f"{folder}: has no {', and no '.join(missing)}")
    if missing:
        warn(f"{folder}: has no {', and no '.join(missing)}; the tables go without")
    return {name: paths[0] for name, paths in found.items() if paths}


def _estimate(data: str, plans: "list[RowPlan]", probe: "Run") -> str:
    """Takes every method to be as slow as OTGNet, and early stopping to be prompt or absent."""
    seconds = (probe.result() or {})["seconds"]
    epoch = sum(task["train_epoch"] + task["validate_epoch"] for task in seconds["tasks"])
    rest = max(seconds["total"] - seconds["compile"] - probe.config.epochs * epoch, 0)
    left = [r.config for p in plans for r in p.runs if r.source.name == data and not r.finished]
    least = sum(rest + epoch * min(config.patience + 1, config.epochs) for config in left)
    most = sum(rest + epoch * config.epochs for config in left)
    span = " to ".join(dict.fromkeys(map(_span, (least, most))))
    return f"{data}: {len(left):,} runs are left, about {span} of one worker's time."


def _span(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} hours" if seconds >= 3600 else f"{seconds / 60:.1f} minutes"


if __name__ == "__main__":
    shared.main(paper)
