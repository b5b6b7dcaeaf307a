"""`inspect`, `export` and `score`."""

import json
import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

import otgnet_jax as otg
from otgnet_jax.cli import options

NewFolder = Annotated[Path, Option(help="A new folder.")]


def inspect(
    data: options.Data = "demo",
    *,
    protocol: options.Protocol,
    partial: Annotated[
        bool, Option("--partial", help="Read a hand-made folder as update and predict do.")
    ] = False,
) -> None:
    """Show what was understood: tasks, classes, periods, triads and the cross-class share."""
    from otgnet_jax.data.folder import read_build
    from otgnet_jax.runs.inspection import describe, describe_later

    build = read_build(Path(data).expanduser())
    if partial or (build and build.parent):
        print(
            describe_later(otg.load(data, classes_per_task=protocol.classes_per_task, partial=True))
        )
    else:
        print(describe(*_open(data, protocol)))


def export(
    data: options.Data,
    out: NewFolder,
    *,
    protocol: options.Protocol,
) -> None:
    """Write the split and the periods, without test labels, for a method of another framework."""
    from otgnet_jax.runs.catalogue import schedule_for
    from otgnet_jax.runs.export import export as write
    from otgnet_jax.tables.files import check_unused

    check_unused(out)
    graph, config = _open(data, protocol)
    schedule = schedule_for(graph, config)
    write(graph, schedule, out)
    echo(f"Wrote {schedule.periods:,} tasks to {out}.", err=True)


def score(
    data: options.Data,
    predictions: Annotated[
        Path, Argument(help="task,node,label,score: each test node's classes after each task.")
    ],
    out: NewFolder,
    method: Annotated[
        str | None, Option(help="The row's name in tables.  [default: the file's name]")
    ] = None,
    seed: Annotated[int, Option(help="The seed that the method ran with.")] = 0,
    per_task_heads: Annotated[
        bool, Option("--per-task-heads", help="The method trained one head per task.")
    ] = False,
    seconds: Annotated[float | None, Option(help="How long the method ran.")] = None,
    tasks: Annotated[int | None, Option(help="The method stopped after this many tasks.")] = None,
    *,
    protocol: options.Protocol,
) -> None:
    """Score predictions made on `export`'s files, and write a result.json for the tables."""
    from otgnet_jax.runs import outside, scoring
    from otgnet_jax.runs.folder import RESULT
    from otgnet_jax.tables.files import check_unused, staged

    check_unused(out)
    if seconds is not None and not 0 <= seconds < math.inf:
        raise otg.InputError(f"--seconds must be a finite number, zero or more, not {seconds}")
    graph, config = _open(data, protocol)
    config = config.with_settings(
        method=method or predictions.name.partition(".")[0],
        seed=seed,
        per_task_heads=per_task_heads,
        tasks=config.tasks if tasks is None else tasks,
    )
    result = outside.score(graph, config, predictions, seconds)
    with staged(out) as draft:
        draft.mkdir()
        (draft / RESULT).write_text(json.dumps(result, indent=1, allow_nan=False) + "\n")
    print(scoring.describe(*(scoring.Summary(**result[name]) for name in scoring.SCORES)))
    print(f"\nResults are in {out}")


def _open(data: str, protocol: options.Protocol) -> tuple["otg.TemporalGraph", "otg.Config"]:
    config = protocol.config()
    return otg.load(data, classes_per_task=config.classes_per_task), config
