"""Posts, linked by the people who comment on them, from Pushshift's comment dumps."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow.compute as pc

from data_utils.recipe import LogRows, Recipe, paper_graph, with_text_features
from otgnet_jax.data.build.text import TextEncoder
from otgnet_jax.data.graph import TemporalGraph
from otgnet_jax.tables.dates import SECOND
from otgnet_jax.tables.json_lines import read_json_lines
from otgnet_jax.tables.numbers import read_numbers

RECIPE = Recipe(
    bounds=[*(f"2009-{month:02}-01" for month in range(7, 13)), "2010-01-01"],
    classes_per_task=3,
    window=2_592_000 * 7 * SECOND // 31,
    skip_largest=20,
    banned=("Marijuana", "nsfw"),
    most_ends=10_000,
)


def read_reddit(
    dumps: Sequence[Path], encoder: TextEncoder, recipe: Recipe = RECIPE
) -> TemporalGraph:
    graph, owner = paper_graph(_comments(dumps), recipe)
    texts = (part.text("body") for path in dumps for part in read_json_lines(path, ["body"]))
    return with_text_features(graph, owner, texts, encoder)


def _comments(dumps: Sequence[Path]) -> Iterator[LogRows]:
    fields = ["author", "link_id", "subreddit", "created_utc"]
    for path in dumps:
        for part in read_json_lines(path, fields, numeric=["created_utc"]):
            author, seconds = part.ids("author"), read_numbers(part, "created_utc")
            part.refuse(abs(seconds) > 2**32, "created_utc", "is not in seconds since 1970.")
            label = pc.if_else(pc.equal(author, "[deleted]"), "", part.ids("subreddit"))
            yield LogRows(author, part.ids("link_id"), label, seconds.astype("int64") * SECOND)
