"""The `otgnet` command. Commands import what they need when called, so that help is instant."""

import typer

from otgnet_jax.cli import data_commands, label_commands, protocol_commands, run_commands
from otgnet_jax.cli.exits import run_app
from otgnet_jax.cli.options import with_groups

app = typer.Typer(
    help="Classify the nodes of a temporal graph while new classes keep appearing.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    run_commands.run,
    run_commands.update,
    run_commands.predict,
    label_commands.explain,
    label_commands.audit,
    label_commands.suggest,
    run_commands.methods,
    protocol_commands.inspect,
    data_commands.synth,
    data_commands.build,
    protocol_commands.export,
    protocol_commands.score,
):
    app.command()(with_groups(command))


def main() -> None:
    run_app(app)
