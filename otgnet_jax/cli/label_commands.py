"""`explain`, `audit` and `suggest`."""

from typing import Annotated

from typer import Argument, Option

import otgnet_jax as otg
from otgnet_jax.cli import options
from otgnet_jax.cli.run_commands import CsvFile, Overwrite, RunFolder, check_csv_name


def explain(
    run_folder: RunFolder,
    node: Annotated[str, Argument(help="The node's id.")],
    count: Annotated[int, Option(help="How many labelled nodes to show.")] = 5,
    plugins: options.Plugins = None,
) -> None:
    """Say why a node got its class: the evidence, and the labelled nodes that weigh most."""
    options.prepare(None, plugins)
    print(otg.explain(run_folder, node, count))


def audit(
    run_folder: RunFolder,
    out: CsvFile,
    overwrite: Overwrite = False,
    plugins: options.Plugins = None,
) -> None:
    """Rank all labels by how likely they are to be wrong."""
    from otgnet_jax.data.writing import write_table

    check_csv_name(out, overwrite)
    options.prepare(None, plugins)
    table = otg.audit(run_folder)
    write_table(out, dict(table.items()), overwrite=overwrite)
    disputed = (table.label != table.suggested).sum()
    print(f"{len(table):,} labels in {out}, the most doubtful first; {disputed:,} are disputed")


def suggest(
    run_folder: RunFolder,
    out: CsvFile,
    count: Annotated[int, Option(help="How many nodes to pick.")] = 100,
    overwrite: Overwrite = False,
    plugins: options.Plugins = None,
) -> None:
    """Pick the nodes to label next, and group those that look like a new class."""
    from otgnet_jax.data.writing import write_table

    check_csv_name(out, overwrite)
    options.prepare(None, plugins)
    table = otg.suggest(run_folder, count)
    write_table(out, dict(table.items()), overwrite=overwrite)
    print(f"{len(table):,} nodes to label in {out}")
    for group, size in table.group[table.group != ""].value_counts(sort=False).items():
        print(f"  group {group!r} has {size:,} of them, and may be a new class")
