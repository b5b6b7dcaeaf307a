"""Businesses, linked by the people who review them, from the Yelp Open Dataset."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow.compute as pc

from data_utils.recipe import LogRows, Recipe, paper_graph, with_text_features
from otgnet_jax.data.build.text import TextEncoder
from otgnet_jax.data.graph import TemporalGraph
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import find
from otgnet_jax.tables.dates import DAY, read_dates
from otgnet_jax.tables.json_lines import read_json_lines
from otgnet_jax.tables.table import Table

RECIPE = Recipe(
    bounds=[f"{year}-01-01" for year in range(2015, 2021)], classes_per_task=3, window=30 * DAY
)


def read_yelp(
    businesses: Path, reviews: Path, encoder: TextEncoder, recipe: Recipe = RECIPE
) -> TemporalGraph:
    graph, owner = paper_graph(_reviews(businesses, reviews), recipe)
    texts = (part.text("text") for part in read_json_lines(reviews, ["text"]))
    return with_text_features(graph, owner, texts, encoder)


def _reviews(businesses: Path, reviews: Path) -> Iterator[LogRows]:
    parts = list(read_json_lines(businesses, ["business_id", "categories"]))
    if not parts:
        raise InputError(f"{businesses}: the file is empty.")
    listing = Table.join(parts)
    ids = listing.ids("business_id")
    category = pc.replace_substring_regex(listing.text("categories"), r"\s*,.*", "")
    for part in read_json_lines(reviews, ["user_id", "business_id", "date"]):
        item = part.ids("business_id")
        position = find(item, ids)
        part.refuse(position < 0, "business_id", f"is not in {businesses}.")
        yield LogRows(part.ids("user_id"), item, category.take(position), read_dates(part, "date"))
