"""The layout of the paper's tables, and the figures published in them."""

import csv
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from experiments.tables.rows import Spread

OTGNET = "otgnet"
UPPER_BOUND = "joint"
BASELINES = (
    *("continual-gnn", "er-gat", "twc-gat"),
    *(
        backbone + strategy
        for backbone in ("tgat", "tgn", "trend")
        for strategy in ("", "-ewc", "-icarl", "-bic")
    ),
)
TABLES = {
    "table2": ("Table 2: Comparison with other methods", BASELINES),
    "table3": (
        "Table 3: Messages between classes",
        ("otgnet-no-ib", "otgnet-no-prop", "otgnet-gbk"),
    ),
    "table4": (
        "Table 4: Choice of triads",
        ("otgnet-no-triad", "otgnet-random", "otgnet-no-diversity"),
    ),
    "table5": ("Table 5: The link loss", ("otgnet-no-pattern",)),
    "extra": ("Methods that the paper does not have", ("derpp", "ridge", "otgnet-plus", "joint")),
}
# Each claim says that OTGNet has a higher AP than these methods.
CLAIMS = {
    "OTGNet beats the baselines": BASELINES,
    "The bottleneck helps": ("otgnet-no-ib",),
    "Influence beats random": ("otgnet-random",),
    "Diversity helps": ("otgnet-no-diversity",),
    "The link loss helps": ("otgnet-no-pattern",),
}
_PRINTED = {
    **{"continual-gnn": "ContinualGNN", "er-gat": "ER-GAT", "twc-gat": "TWC-GAT"},
    **{
        (backbone + strategy).lower().replace("+", "-"): backbone + strategy
        for backbone in ("TGAT", "TGN", "TREND")
        for strategy in ("", "+EWC", "+iCaRL", "+BiC")
    },
    **{
        f"otgnet{part}".lower().replace("w.o.", "no"): f"OTGNet{part}"
        for part in (
            *("", "-w.o.-IB", "-w.o.-prop", "-GBK", "-w.o.-triad", "-random"),
            *("-w.o.-diversity", "-w.o.-pattern", "-plus"),
        )
    },
    **{"derpp": "DER++", "ridge": "Ridge", "joint": "Joint"},
}
Published = dict[str, dict[str, Spread]]  # method, then "ap" or "af"


def printed(method: str) -> str:
    """The name that the paper gives a method. One of your own keeps its name."""
    return _PRINTED.get(method, method)


def layout(methods: Sequence[str]) -> dict[str, list[str]]:
    """The rows of each table that has any besides OTGNet's. A user's methods join table 2."""
    listed = {OTGNET}.union(*(rows for _, rows in TABLES.values()))
    tables = {name: [m for m in rows if m in methods] for name, (_, rows) in TABLES.items()}
    tables["table2"] += [method for method in methods if method not in listed]
    ours = [OTGNET] if OTGNET in methods else []
    return {name: rows + ours for name, rows in tables.items() if rows} or {"table2": ours}


@cache
def published(preset: str | None) -> Published:
    lines = Path(__file__).with_name("published.csv").read_text().splitlines()
    return {
        row["method"]: {
            name: Spread(float(row[name]), float(row[f"{name}_std"])) for name in ("ap", "af")
        }
        for row in csv.DictReader(line for line in lines if not line.startswith("#"))
        if preset and row["preset"] == preset.lower()
    }
