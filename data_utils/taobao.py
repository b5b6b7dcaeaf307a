"""Products, linked by the people who click on them, from Taobao's theme click log."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_utils.recipe import Recipe, Rows, paper_graph
from otgnet_jax.data.graph import TemporalGraph
from otgnet_jax.data.reading import read_batches
from otgnet_jax.tables.columns import find, is_blank, matches, text_array, to_numpy
from otgnet_jax.tables.dates import DAY
from otgnet_jax.tables.times import read_times

RECIPE = Recipe(
    bounds=[f"2018-12-{day:02}" for day in (7, 9, 11, 13)],
    classes_per_task=30,
    window=100 * DAY,
    choosing_order=(2, 0, 1),
)
WIDTH = 128
_VECTOR = rf"^([+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d\d?)?( +|$)){{{WIDTH}}}$"


def read_taobao(clicks: Path, embeddings: Path, recipe: Recipe = RECIPE) -> TemporalGraph:
    graph, _ = paper_graph(_clicks(clicks), recipe)
    ids = text_array(graph.node_ids)
    features = np.zeros((len(ids), WIDTH), np.float32)
    for part in read_batches(embeddings, ["item_id", "emb"], progress=True):
        node = find(part.ids("item_id"), ids)
        wanted = np.flatnonzero((node >= 0) & ~is_blank(part.text("emb")))
        part = part.take(wanted)
        text = part.text("emb")
        part.refuse(~matches(text, _VECTOR), "emb", f"is not {WIDTH} numbers between spaces.")
        numbers = pc.ascii_split_whitespace(text).flatten().cast(pa.float32())
        features[node[wanted]] = to_numpy(numbers).reshape(-1, WIDTH)
    return replace(graph, features=features, feature_recipe="Taobao's item embeddings")


def _clicks(path: Path) -> Iterator[Rows]:
    columns = ["user_id", "item_id", "leaf_cate_id", "reach_time"]
    for part in read_batches(path, columns, progress=True):
        times = read_times(part, "reach_time")
        if len(part) and not times.dated:
            raise part.error(0, "from here on, not every reach_time reads as YYYYMMDDhhmmss.")
        yield Rows(
            part.ids("user_id"), part.ids("item_id"), part.text("leaf_cate_id"), times.values
        )
