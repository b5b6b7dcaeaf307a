"""Getting data in: building from 10 million log rows, and loading a large and a small graph.

Each piece of work is timed once, in a fresh process with its imports, beside its peak memory.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from experiments.benchmarks.measure import Row, in_fresh_process

_BLOCK = 500_000
_IMPORTS = """
from otgnet_jax.data.folder import save
from otgnet_jax.data.load import load
from otgnet_jax.data.synth import synthesize
"""


def rows(log_rows: int = 10_000_000, events: int = 4_600_000) -> list[Row]:
    return [build_row(log_rows), yelp_row(log_rows), *graph_rows(events)]


def build_row(log_rows: int) -> Row:
    items = max(log_rows // 50, 10)
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        with pa.output_stream(Path(folder, "events.csv.zst")) as file:
            for start in range(0, log_rows, _BLOCK):
                block = _log_block(rng, min(_BLOCK, log_rows - start), log_rows // 10, items)
                pyarrow.csv.write_csv(
                    block, file, pyarrow.csv.WriteOptions(include_header=start == 0)
                )
        table = {
            "item": _named("item-", np.arange(items)),
            "label": _named("class-", rng.integers(30, size=items)),
            "text": _texts(rng, items),
        }
        pyarrow.csv.write_csv(pa.table(table), Path(folder, "items.csv"))
        code = (
            "from otgnet_jax.data.build import build\nbuild('events.csv.zst', 'items.csv', 'out')"
        )
        return _measure(f"build, {log_rows:,} log rows on {items:,} items", code, folder)


def yelp_row(log_rows: int) -> Row:
    items = max(log_rows // 50, 1000)
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "business.json").open("w") as listing:
            for item, category in enumerate(rng.integers(40, size=items)):
                record = {"business_id": f"item-{item}", "categories": f"class-{category}, Other"}
                print(json.dumps(record), file=listing)
        with pa.output_stream(Path(folder, "review.json.zst")) as file:
            for start in range(0, log_rows, _BLOCK):
                block = _log_block(rng, min(_BLOCK, log_rows - start), log_rows // 10, items)
                file.write(_json_lines(block, _texts(rng, len(block))))
        code = (
            "from pathlib import Path\n"
            "from data_utils.yelp import read_yelp\n"
            "from otgnet_jax.data.build.text import HashedText\n"
            "save(read_yelp(Path('business.json'), Path('review.json.zst'), HashedText()), 'out')"
        )
        return _measure(f"Yelp reader, {log_rows:,} made-up reviews", code, folder)


def graph_rows(events: int) -> list[Row]:
    nodes = events * 11 // 46
    size = f"{nodes:,} nodes, {events:,} events, 128 features"
    large = f"save(synthesize(nodes={nodes}, events={events}, features=128), 'large')"
    with tempfile.TemporaryDirectory() as folder:
        return [
            _measure(f"synth and save, {size}", large, folder),
            _measure(f"load, {size}", "load('large')", folder),
            _measure("synth and save, the demo graph", "save(synthesize(), 'small')", folder),
            _measure("load, the demo graph's folder", "load('small')", folder),
        ]


def _measure(work: str, code: str, folder: str) -> Row:
    seconds, memory = in_fresh_process(_IMPORTS + code, folder)
    return Row(work, seconds, note=memory)


def _log_block(rng: np.random.Generator, count: int, users: int, items: int) -> pa.Table:
    """Unsorted rows over five years, with a few busy users and popular items."""
    seconds = 1_420_070_400 + rng.integers(5 * 365 * 86_400, size=count)
    return pa.table(
        {
            "user": _named("user-", (rng.random(count) ** 2 * users).astype(int)),
            "item": _named("item-", (rng.random(count) ** 2 * items).astype(int)),
            "time": pa.array(seconds, pa.timestamp("s")).cast(pa.string()),
        }
    )


def _named(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def _texts(rng: np.random.Generator, count: int, words: int = 12) -> pa.Array:
    vocabulary = _named("word", np.arange(50_000))
    drawn = vocabulary.take((rng.random(count * words) ** 3 * len(vocabulary)).astype(int))
    return pc.binary_join(pa.ListArray.from_arrays(np.arange(count + 1) * words, drawn), " ")


def _json_lines(log: pa.Table, texts: pa.Array) -> bytes:
    lines = pc.binary_join_element_wise(
        *('{"user_id":"', log["user"], '","business_id":"', log["item"]),
        *('","date":"', log["time"], '","text":"', texts, '"}\n', ""),
    )
    return "".join(lines.to_pylist()).encode()
