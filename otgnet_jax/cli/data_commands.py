"""`otgnet synth` and `otgnet build`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

_COLUMNS = "Column names"


def synth(
    out: Annotated[Path, Argument(help="A new folder.")],
    nodes: Annotated[int, Option(help="Nodes in all.")] = 900,
    events: Annotated[int, Option(help="Events in all.")] = 6000,
    tasks: Annotated[int, Option(help="Tasks, each in its own period.")] = 3,
    classes_per_task: Annotated[int, Option(help="New classes in each task.")] = 3,
    features: Annotated[int, Option(help="Features per node; 0 for none.")] = 32,
    homophily: Annotated[float, Option(help="Share of events within one class.")] = 0.7,
    late_share: Annotated[
        float, Option(help="Share of each class's nodes that arrive after its own period.")
    ] = 0.0,
    labelled: Annotated[float, Option(help="Share of each class's nodes with a label.")] = 1.0,
    timing_class: Annotated[
        bool, Option("--timing-class", help="One class per task shows only in its timing.")
    ] = False,
    hub_events: Annotated[int, Option(help="Events that all touch one node.")] = 0,
    seed: Annotated[int, Option(help="The same seed gives the same files.")] = 0,
) -> None:
    """Write a synthetic graph as a data folder."""
    from otgnet_jax.data.folder import save
    from otgnet_jax.data.synth import synthesize
    from otgnet_jax.tables.files import check_unused

    check_unused(out)
    graph = synthesize(
        nodes=nodes,
        events=events,
        tasks=tasks,
        classes_per_task=classes_per_task,
        features=features,
        homophily=homophily,
        late_share=late_share,
        labelled=labelled,
        timing_class=timing_class,
        hub_events=hub_events,
        seed=seed,
    )
    save(graph, out)
    echo(f"Wrote {nodes:,} nodes and {events:,} events to {out}.", err=True)


def build(
    events: Annotated[Path, Argument(help="The log: user, item, time.")],
    items: Annotated[Path, Argument(help="The item table: item, label and optionally text.")],
    out: Annotated[Path, Option(help="A new folder.")],
    previous: Annotated[
        Path | None,
        Option(help="The last build's folder. OUT then holds what is new, for update and predict."),
    ] = None,
    links: Annotated[
        int | None, Option(help="The most links for one log row.", show_default="3")
    ] = None,
    window: Annotated[
        str | None,
        Option(
            help="How far back a link reaches: 30d for dates, else a number in the times' unit.",
            show_default="no limit",
        ),
    ] = None,
    glove: Annotated[
        Path | None, Option(help="Word vectors in GloVe's text format, in place of hashing.")
    ] = None,
    text_width: Annotated[
        int | None, Option(help="Width of the hashed text features.", show_default="512")
    ] = None,
    encoder: Annotated[
        str | None,
        Option(metavar="MODEL", help="A Hugging Face model or a folder, to embed the texts with."),
    ] = None,
    features: Annotated[
        Path | None, Option(help="Embeddings by item id: a table, or an .npz of ids and rows.")
    ] = None,
    feature_column: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A column of numbers or categories in ITEMS; may be repeated."),
    ] = None,
    user_column: Annotated[str, Option(rich_help_panel=_COLUMNS)] = "user",
    item_column: Annotated[str, Option(rich_help_panel=_COLUMNS)] = "item",
    time_column: Annotated[str, Option(rich_help_panel=_COLUMNS)] = "time",
    label_column: Annotated[str, Option(rich_help_panel=_COLUMNS)] = "label",
    text_column: Annotated[
        list[str] | None,
        Option(help="Repeat it to join columns.", show_default="text", rich_help_panel=_COLUMNS),
    ] = None,
    guest: Annotated[
        list[str] | None,
        Option(metavar="ID", help="A user id that stands for many people, and so links nothing."),
    ] = None,
    remove_user: Annotated[
        list[str] | None,
        Option(metavar="ID", help="Forget this user's rows, now and in later builds."),
    ] = None,
    remove_item: Annotated[
        list[str] | None, Option(metavar="ID", help="Forget this item, now and in later builds.")
    ] = None,
    remove_label: Annotated[
        list[str] | None, Option(metavar="ID", help="Take this item's label away.")
    ] = None,
) -> None:
    """Make a data folder from a (user, item, time) log and an item table."""
    from otgnet_jax.data.build import build as build_folder

    summary = build_folder(
        events,
        items,
        out,
        previous=previous,
        links=links,
        window=window,
        glove=glove,
        text_width=text_width,
        encoder=encoder,
        features=features,
        feature_columns=feature_column or (),
        user_column=user_column,
        item_column=item_column,
        time_column=time_column,
        label_column=label_column,
        text_columns=text_column or (),
        guests=guest or (),
        remove_users=remove_user or (),
        remove_items=remove_item or (),
        remove_labels=remove_label or (),
        progress=True,
    )
    echo(
        f"Wrote {summary.new_items:,} new items and {summary.events:,} events, from "
        f"{summary.log_rows:,} log rows, to {out}.",
        err=True,
    )
    for count, what in (
        (summary.changed_labels, "Known items with another label"),
        (summary.edited_items, "Known items with another text or other features"),
        (summary.skipped_rows, "Log rows skipped, as repeats or because they were removed"),
        (summary.guest_rows, "Log rows of guests, which link nothing"),
        (summary.withdrawn_events, "Earlier events undone by late or removed rows"),
        (summary.unlisted_items, f"Items with no row in {items}, kept without label or text"),
    ):
        if count:
            echo(f"{what}: {count:,}.", err=True)
    echo(f"Features: {summary.feature_recipe or 'none'}.", err=True)
