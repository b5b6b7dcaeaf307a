import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from otgnet_jax.report import render
from otgnet_jax.runs.scoring import summarise

ODD = '<b>&"'
TRIAD_COLUMNS = ["class", "kind", "s", "p", "q", "score", "coverage_gain"]


def make(classes=6, tasks=3, epochs=4):
    rng = np.random.default_rng(0)
    names = [ODD, "é<script>", *(f"class {index}" for index in range(2, classes))]
    summary = summarise([rng.uniform(0, 100, task + 1).tolist() for task in range(tasks)])
    timing = {"train_epoch": 0.5, "validate_epoch": 0.25, "select": 0.1, "epochs": epochs}
    result = {
        "method": ODD,
        "seed": 0,
        "config": {"periods": ODD},
        "versions": {"jax": "0"},
        "device": "cpu",
        "data_hash": "abc",
        "class_incremental": summary._asdict(),
        "task_incremental": summary._asdict(),
        "classes": names,
        "class_task": (np.arange(classes) * tasks // classes).tolist(),
        "confusion": (
            rng.poisson(0.1, (classes, classes)) + 9 * np.eye(classes, dtype=int)
        ).tolist(),
        "seconds": {
            "total": 20,
            "compile": 5,
            "tasks": [timing | {"total": 4, "compile": 0}] * tasks,
        },
    }
    curves = [
        {"task": task, "epoch": epoch, "loss": 1 / (epoch + 1), "club": 0.0, ODD: epoch}
        for task in range(tasks)
        for epoch in range(epochs)
    ]
    rows = [(name, "open", ODD, "007", "NA", 0.5, 1.0) for name in names for _ in range(20)]
    return result, curves, pd.DataFrame(rows, columns=TRIAD_COLUMNS)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), []
        self.feed(html)
        assert not re.search(r"\b(nan|inf|None)\b", html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text.append(data)

    def after(self, text, count):
        at = self.text.index(text) + 1
        return self.text[at : at + count]


def test_names_stay_text_and_nothing_is_fetched():
    html = render(*make())
    page = Page(html)
    assert html.isascii()
    assert ODD not in html
    assert {ODD, "é<script>", "007"} <= set(page.text)
    assert "script" not in page.tags
    assert not page.attributes & {"src", "href"}
    assert "url(" not in html


def test_shows_the_figures_of_the_result():
    result, curves, triads = make(classes=3)
    result["confusion"] = [[8, 2, 0], [0, 5, 0], [0, 3, 1]]
    result["class_incremental"] = summarise([[80.0], [90.0, 70.0], [60.0, 50.0, 100.0]])._asdict()
    page = Page(render(result, curves, triads))
    assert page.text[page.text.index("Class-incremental AP") - 1] == "70.0"
    assert page.text[page.text.index("Class-incremental AF") - 1] == "25.0"
    cells = [text for text in page.text if re.fullmatch(r"[\d.]+%", text)]
    assert cells[:6] == ["80.0%", "90.0%", "70.0%", "60.0%", "50.0%", "100.0%"]
    assert page.after("Precision", 5) == ["class 2", "3", "4", "25.0", "100.0"]
    assert page.after("Nodes", 6) == ["class 2", "é<script>", "3", ODD, "é<script>", "2"]
    assert {"training 6.0 s", "validating 3.0 s", "the rest 5.7 s"} <= set(page.text)
    assert "Bottleneck: class information (CLUB)" in page.text


@pytest.mark.parametrize("matrix", [[[50.0]], [[None]], [[None], [None, 40.0]]])
def test_one_task_null_cells_and_nothing_recorded(matrix):
    result, _, triads = make(classes=2, tasks=len(matrix), epochs=0)
    result["class_incremental"] = result["task_incremental"] = summarise(matrix)._asdict()
    result["confusion"] = [[0, 0], [0, 0]]
    page = Page(render(result, [], triads[:0]))
    assert "This method records no training curves." in page.text
    assert "This method stores no nodes for replay." in page.text
    assert page.text[page.text.index("Class-incremental AF") - 1] == "–"


def test_curves_may_have_gaps():
    result, _, triads = make()
    curves = [{"task": 0, "loss": float("nan")}, {"task": 1, "loss": 1, "late": 2, "never": None}]
    page = Page(render(result, curves, triads))
    assert {"Training loss", "late", "No values."} <= set(page.text)


@pytest.mark.parametrize(("classes", "tasks", "most"), [(90, 3, 250_000), (1000, 200, 600_000)])
def test_stays_small(classes, tasks, most):
    html = render(*make(classes, tasks, epochs=100))
    assert len(html) < most
    assert f"class {classes - 1}" in Page(html).text
