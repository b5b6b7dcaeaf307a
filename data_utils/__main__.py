"""`python -m data_utils {reddit,yelp,taobao} ... --out DIR`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer, echo

from data_utils.reddit import read_reddit
from data_utils.taobao import read_taobao
from data_utils.words import text_encoder
from data_utils.yelp import read_yelp
from otgnet_jax.cli.exits import run_app
from otgnet_jax.data.folder import save
from otgnet_jax.data.graph import TemporalGraph
from otgnet_jax.tables.files import check_unused

app = Typer(
    help="Build the paper's graphs from their raw downloads.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
Out = Annotated[Path, Option(help="A new folder.")]
Glove = Annotated[
    Path | None, Option(help="glove.42B.300d.txt, as in the paper. Without it, text is hashed.")
]


def _file(name: str) -> object:
    return Argument(help=name, exists=True, dir_okay=False)


@app.command()
def reddit(
    dumps: Annotated[list[Path], _file("RC_2009-07 to RC_2009-12: plain, .bz2 or .zst.")],
    out: Out,
    glove: Glove = None,
) -> None:
    """Posts, from Pushshift's comment dumps."""
    check_unused(out)
    _write(read_reddit(dumps, text_encoder(glove)), out)


@app.command()
def yelp(
    businesses: Annotated[Path, _file("yelp_academic_dataset_business.json")],
    reviews: Annotated[Path, _file("yelp_academic_dataset_review.json")],
    out: Out,
    glove: Glove = None,
) -> None:
    """Businesses, from the Yelp Open Dataset."""
    check_unused(out)
    _write(read_yelp(businesses, reviews, text_encoder(glove)), out)


@app.command()
def taobao(
    clicks: Annotated[Path, _file("theme_click_log.csv")],
    embeddings: Annotated[Path, _file("item_embedding.csv")],
    out: Out,
) -> None:
    """Products, from Tianchi data set 9716."""
    check_unused(out)
    _write(read_taobao(clicks, embeddings), out)


def _write(graph: TemporalGraph, out: Path) -> None:
    save(graph, out)
    echo(f"Wrote {len(graph.node_ids):,} nodes and {len(graph.src):,} events to {out}.", err=True)


if __name__ == "__main__":
    run_app(lambda: app(prog_name="python -m data_utils"))
