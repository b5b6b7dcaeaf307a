"""`run`, `update`, `predict` and `methods`."""

import shlex
import sys
from contextlib import AbstractContextManager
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
CsvFile = Annotated[Path, Option(help="The CSV file to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace that file.")]
_NOT_CSV = (".parquet", ".tsv", ".json", ".jsonl", ".xlsx", ".xls", ".zip")


def run(
    data: options.Data = "demo",
    method: Annotated[str | None, Option(help="See `otgnet methods`.  [default: otgnet]")] = None,
    seed: Annotated[int | None, Option(help="Does not change the split.  [default: 0]")] = None,
    seeds: Annotated[
        int | None, Option(help="Train this many seeds at once, each into OUT/seed-N.")
    ] = None,
    *,
    training: options.Training,
    out: Annotated[Path | None, Option(help="[default: a new folder under runs/]")] = None,
    resume: Resume = False,
    device: options.Device = None,
    plugins: options.Plugins = None,
) -> None:
    """Learn a graph task by task, score it, and classify its unlabelled nodes."""
    from otgnet_jax.runs.folder import NumberedFolder

    options.prepare(device, plugins)
    config, arguments = training.config(method=method, seed=seed), sys.argv[1:]

    def announce(folder: Path) -> None:
        arguments.extend(["--out", str(folder)])
        print(f"Writing to {folder}", file=sys.stderr)

    stem = f"{Path(data).resolve().stem}-{config.method}"
    folder = out if out or resume else NumberedFolder(Path("runs"), stem, announce)
    with _resumable(arguments):
        if seeds is None:
            _show(otg.run(data, config, out=folder, resume=resume, progress=True))
        else:
            _show_seeds(
                otg.run_seeds(data, config, seeds, out=folder, resume=resume, progress=True)
            )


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
    with _resumable(sys.argv[1:]):
        _show(otg.update(run_folder, data, out=out, resume=resume, progress=True, **settings))


def predict(
    run_folder: RunFolder,
    data: LaterData,
    out: CsvFile,
    overwrite: Overwrite = False,
    device: options.Device = None,
    plugins: options.Plugins = None,
) -> None:
    """Classify every unlabelled node, after the events since a run. The run does not change."""
    from otgnet_jax.data.writing import write_table
    from otgnet_jax.runs.progress import skipped_note

    check_csv_name(out, overwrite)
    options.prepare(device, plugins)
    prediction = otg.predict(run_folder, data)
    write_table(out, dict(prediction.table.items()), overwrite=overwrite)
    if note := skipped_note(prediction.skipped_events):
        print(note, file=sys.stderr)
    print(f"{len(prediction.table):,} predictions in {out}")


def methods(plugins: options.Plugins = None) -> None:
    """List the methods."""
    options.prepare(None, plugins)
    from otgnet_jax.registry import METHODS

    for name, method in METHODS.items():
        print(f"{name:<21} {method.summary}")


def check_csv_name(out: Path, overwrite: bool) -> None:
    from otgnet_jax.tables.files import COMPRESSED, check_unused

    if out.is_dir():
        raise otg.InputError(f"{out}: is a folder; give the name of a CSV file")
    if out.suffix.lower() in (*_NOT_CSV, *COMPRESSED):
        raise otg.InputError(f"{out}: the table is written as plain CSV; end the name in .csv")
    if not overwrite:
        check_unused(out)


def _resumable(arguments: list[str]) -> AbstractContextManager:
    def command() -> str:
        words = [word for word in arguments if word != "--resume"]
        has_folder = any(word.partition("=")[0] == "--out" for word in words)
        return shlex.join(["otgnet", *words, *["--resume"] * has_folder])

    return resumable(command)


def _show(result: "Result") -> None:
    from otgnet_jax.runs import outlook, scoring

    if result.latest:
        print(outlook.describe(result.latest), end="\n\n")
    history = result.checkpoint.history
    # With one task and a drawn split, the tables would only repeat that line from fewer labels.
    if not result.latest or history.class_task.any() or history.facts.gives_split:
        print(scoring.describe(result.class_incremental, result.task_incremental), end="\n\n")
    print(f"Results are in {result.folder}")


def _show_seeds(results: list["Result"]) -> None:
    from otgnet_jax.runs.scoring import describe_seeds

    scores = {r.checkpoint.config.seed: (r.class_incremental, r.task_incremental) for r in results}
    print(describe_seeds(scores))
    print("\nResults are in", *(result.folder for result in results), sep="\n  ")
