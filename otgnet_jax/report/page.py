"""Puts the report's sections on one page."""

from html import escape
from typing import Any

import pandas as pd

from otgnet_jax.report import accuracy, markup, training


def render(result: dict[str, Any], curves: list[dict[str, Any]], triads: pd.DataFrame) -> str:
    """The page for the content of result.json, curves.jsonl and triads.csv.

    It is plain ASCII, so that it can be written in any encoding.
    """
    title = escape(f"{result['method']}, seed {result['seed']}")
    sections = {
        "Accuracy": accuracy.over_tasks(result),
        "Classes": accuracy.per_class(result),
        "Training": training.curves(curves),
        "Stored triads": training.stored(triads),
        "Time": training.time_spent(result["seconds"]),
        "Settings": _settings(result),
    }
    page = [
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width,initial-scale=1">',
        f"<title>{title}</title><style>{markup.STYLE}</style></head><body><h1>{title}</h1>",
        accuracy.headline(result),
        *(f"<section><h2>{name}</h2>{html}</section>" for name, html in sections.items()),
        "</body></html>\n",
    ]
    return "\n".join(page).encode("ascii", "xmlcharrefreplace").decode()


def _settings(result: dict[str, Any]) -> str:
    origin = {"data hash": result["data_hash"], "device": result["device"], **result["versions"]}
    settings = {name: "–" if value is None else value for name, value in result["config"].items()}
    return markup.row(
        [
            markup.table(("Setting", "Value"), settings.items()),
            markup.table(("Made with", ""), origin.items()),
        ]
    )
