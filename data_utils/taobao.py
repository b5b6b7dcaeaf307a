"""Products, linked by the people who click on them, from Taobao's theme click log."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_utils.recipe import LogRows, Recipe, paper_graph
from otgnet_jax.data.graph import TemporalGraph
from otgnet_jax.data.reading import read_table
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
    graph, _ = paper_graph([_clicks(clicks)], recipe)
    features = np.zeros((len(graph.node_ids), WIDTH), np.float32)
    table = read_table(embeddings, ["item_id", "emb"], progress=True)
    node = find(table.ids("item_id"), text_array(graph.node_ids))
    wanted = np.flatnonzero((node >= 0) & ~is_blank(table.text("emb")))
    table = table.take(wanted)
    text = table.text("emb")
    table.refuse(~matches(text, _VECTOR), "emb", f"is not {WIDTH} numbers between spaces.")
    numbers = pc.ascii_split_whitespace(text).flatten().cast(pa.float32())
    features[node[wanted]] = to_numpy(numbers).reshape(-1, WIDTH)
    return replace(graph, features=features, feature_recipe="Taobao's item embeddings")


def _clicks(path: Path) -> LogRows:
    log = read_table(path, ["user_id", "item_id", "leaf_cate_id", "reach_time"], progress=True)
    times = read_times(log, "reach_time")
    if len(log) and not times.dated:
        raise log.error(0, "from here on, not every reach_time reads as YYYYMMDDhhmmss.")
    return LogRows(log.ids("user_id"), log.ids("item_id"), log.text("leaf_cate_id"), times.values)
