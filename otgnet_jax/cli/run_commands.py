"""`run`, `update`, `predict` and `methods`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import otgnet_jax as otg
from otgnet_jax.cli import options
from otgnet_jax.cli.exits import resumable

if TYPE_CHECKING:
    from otgnet_jax.runs.result import Result

RunFolder = Annotated[Path, Argument(help="The folder of an earlier run or update.")]
LaterData = Annotated[str, Argument(help="A data folder with the events since that run.")]
Resume = Annotated[bool, Option("--resume", help="Go on from the checkpoint in --out.")]
_NOT_CSV = (".parquet", ".tsv", ".json", ".jsonl", ".xlsx", ".xls", ".zip")


def run(
    data: options.Data = "demo",
    method: Annotated[str | None, Option(help="See `otgnet methods`.  [default: otgnet]")] = None,
    seed: Annotated[int | None, Option(help="Does not change the split.  [default: 0]")] = None,
    epochs: options.Epochs = None,
    patience: options.Patience = None,
    tasks: Annotated[int | None, Option(help="Stop after this many tasks.")] = None,
    preset: options.Preset = None,
    config_file: options.ConfigFile = None,
    settings: options.Settings = None,
    split_seed: options.SplitSeed = None,
    classes_per_task: options.ClassesPerTask = None,
    periods: options.Periods = None,
    out: Annotated[Path | None, Option(help="[default: a new folder under runs/]")] = None,
    resume: Resume = False,
    device: options.Device = None,
    plugins: options.Plugins = None,
) -> None:
    """Learn a graph task by task, score it, and classify its unlabelled nodes."""
    config = options.make_config(
        preset,
        config_file,
        settings,
        method=method,
        seed=seed,
        epochs=epochs,
        patience=patience,
        tasks=tasks,
        split_seed=split_seed,
        classes_per_task=classes_per_task,
        periods=periods,
    )
    graph = otg.load(data, classes_per_task=config.classes_per_task)
    options.prepare(device, plugins)
    arguments = sys.argv[1:]
    if out is None and not resume:
        from otgnet_jax.runs.folder import new_folder
        from otgnet_jax.runs.loop import check

        check(graph, config)  # so that a refused run leaves no empty folder
        out = new_folder(Path("runs"), f"{Path(data).resolve().stem}-{config.method}")
        arguments += ["--out", str(out)]
        print(f"Writing to {out}", file=sys.stderr)
    with resumable(_resume_command(arguments)):
        _show(otg.run(graph, config, out=out, resume=resume, progress=True))


def update(
    run_folder: RunFolder,
    data: LaterData,
    out: Annotated[Path, Option(help="A new folder; the earlier run stays as it is.")],
    epochs: options.Epochs = None,
    patience: options.Patience = None,
    resume: Resume = False,
    device: options.Device = None,
    plugins: options.Plugins = None,
) -> None:
    """Learn one more period from its own files."""
    options.prepare(device, plugins)
    settings = options.given({"epochs": epochs, "patience": patience})
    with resumable(_resume_command(sys.argv[1:])):
        _show(otg.update(run_folder, data, out=out, resume=resume, progress=True, **settings))


def predict(
    run_folder: RunFolder,
    data: LaterData,
    out: Annotated[Path, Option(help="The CSV file to write.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace that file.")] = False,
    device: options.Device = None,
    plugins: options.Plugins = None,
) -> None:
    """Classify every unlabelled node, after the events since a run. The run does not change."""
    from otgnet_jax.data.files import COMPRESSED, check_unused
    from otgnet_jax.data.writing import write_table
    from otgnet_jax.runs.progress import skipped_note

    if out.is_dir():
        raise otg.InputError(f"{out}: is a folder; give the name of a CSV file")
    if out.suffix.lower() in (*_NOT_CSV, *COMPRESSED):
        raise otg.InputError(f"{out}: predictions are written as plain CSV; end the name in .csv")
    if not overwrite:
        check_unused(out)
    options.prepare(device, plugins)
    prediction = otg.predict(run_folder, data)
    write_table(out, dict(prediction.table.items()), overwrite=overwrite)
    if note := skipped_note(prediction.skipped_events):
        print(note, file=sys.stderr)
    print(f"{len(prediction.table):,} predictions in {out}")


def methods(plugins: options.Plugins = None) -> None:
    """List the methods."""
    options.prepare(None, plugins)
    from otgnet_jax.methods.registry import METHODS

    for name, method in METHODS.items():
        print(f"{name:<21} {method.summary}")


def _resume_command(arguments: list[str]) -> str:
    return shlex.join(["otgnet", *(word for word in arguments if word != "--resume"), "--resume"])


def _show(result: "Result") -> None:
    from otgnet_jax.runs.scoring import describe

    print(describe(result.class_incremental, result.task_incremental))
    print(f"\nResults are in {result.folder}")
