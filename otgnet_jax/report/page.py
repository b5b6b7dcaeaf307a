"""Puts the report's sections on one page."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd

from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.report import accuracy, markup, outlook, training


def render(
    result: dict[str, Any],
    curves: list[dict[str, Any]],
    triads: pd.DataFrame,
    own_data: tuple[pd.DataFrame, dict[str, str]] | None = None,
) -> str:
    """The page for the content of result.json, curves.jsonl and triads.csv.

    `own_data` holds `runs.outlook`'s node table and its words on the data, where no tasks are
    named. The page is plain ASCII, so that it can be written in any encoding.
    """
    if own_data is None:
        title, headline = f"{result['method']}, seed {result['seed']}", accuracy.headline(result)
        sections = {
            "Accuracy": accuracy.over_tasks(result),
            "Classes": accuracy.per_class(result["classes"], result["confusion"], "test nodes"),
        }
    else:
        (nodes, about), classes = own_data, result["classes"]
        title = f"{about['name']}, by {result['method']}"
        headline = outlook.headline(result["latest"], about)
        scored = nodes[(nodes.label != NO_LABEL) & (nodes.label < len(classes))]
        counts = np.zeros((len(classes),) * 2, int)
        np.add.at(counts, (scored.label, scored.predicted), 1)
        sections = {
            "Confidence": outlook.confidence(nodes),
            "Examples": outlook.examples(nodes, classes),
            "Classes": accuracy.per_class(classes, counts, "held-out labels of all dates"),
        }
    sections |= {
        "Training": training.curves(curves),
        "Stored triads": training.stored(triads),
        "Time": training.time_spent(result["seconds"]),
        "Settings": _settings(result),
    }
    title = escape(title)
    page = [
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width,initial-scale=1">',
        f"<title>{title}</title><style>{markup.STYLE}</style></head><body><h1>{title}</h1>",
        headline,
        *(f"<section><h2>{name}</h2>{html}</section>" for name, html in sections.items() if html),
        "</body></html>\n",
    ]
    return "\n".join(page).encode("ascii", "xmlcharrefreplace").decode()


def _settings(result: dict[str, Any]) -> str:
    origin = {"data hash": result["data_hash"], "device": result["device"], **result["versions"]}
    settings = {name: "–" if value is None else value for name, value in result["config"].items()}
    tables = [
        markup.table(("Setting", "Value"), settings.items()),
        markup.table(("Made with", ""), origin.items()),
    ]
    return f"<details><summary>All settings and versions</summary>{markup.row(tables)}</details>"
