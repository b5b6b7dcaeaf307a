import pandas as pd
import pytest
from scipy import stats

from experiments.tables import claims, paper
from experiments.tables.accuracy import score_table
from experiments.tables.rows import MethodRow


def row(method, aps, data="graph", af=5.0):
    def result(ap):
        summary = {"ap": ap, "af": af}
        seconds = {"total": 10.0, "compile": 4.0}
        return {"class_incremental": summary, "task_incremental": summary, "seconds": seconds}

    return MethodRow(
        data, method, {seed: result(ap) for seed, ap in enumerate(aps) if ap is not None}
    )


def test_the_best_is_bold_per_graph_but_never_the_upper_bound():
    rows = [
        row("ridge", [50.0, 52.0], af=1.0),
        row("joint", [90.0], af=0.0),
        row("otgnet", [60.0, 64.0]),
        row("ridge", [10.0], "second", af=None),
        MethodRow("second", "otgnet", {}, failed=2),
    ]
    table = score_table("extra", "Extra", rows, "one head per task")
    lines = table.markdown().splitlines()[-5:]
    assert lines[0].startswith("| graph | ridge | 51.00 ± 1.41 | **1.00 ± 0.00** |")
    assert "**" not in lines[1]
    assert lines[2].startswith("| graph | otgnet | **62.00 ± 2.83** | 5.00 ± 0.00 |")
    assert lines[3] == "| second | ridge | **10.00** | – | **10.00** | – | 6.0 | 1 |"
    assert lines[4].endswith("| – | – | 0 (2 failed) |")
    assert r"\textbf{62.00 $\pm$ 2.83}" in table.latex()


def test_published_figures_stand_beside_ours():
    rows = [row("tgn-bic", [1.0]), row("mine", [2.0])]
    table = score_table("table2", "", rows, "one head per task", "Yelp")
    assert [cells["Published AP"] for cells in table.rows] == [(73.98, 2.07), None]
    assert "Published AP" not in score_table("table2", "", rows, "").columns


@pytest.mark.parametrize("preset", ["reddit", "yelp", "taobao"])
def test_every_row_of_the_paper_has_a_published_figure(preset):
    tables = paper.layout(list(paper.published(preset)))
    sizes = {name: len(rows) for name, rows in tables.items()}
    assert sizes == {"table2": 16, "table3": 4, "table4": 4, "table5": 2}


def test_names_stay_text(tmp_path):
    name = "=a|b_c&%<i>"
    table = score_table("table", "", [row(name, [1.0])], "")
    table.write(tmp_path)
    assert r"| =a\|b_c\&%\<i\> |" in (tmp_path / "table.md").read_text("utf-8")
    assert r"=a\textbar{}b\_c\&\%\textless{}i\textgreater{}" in table.latex()
    assert pd.read_csv(tmp_path / "table.csv").method[0] == f"'{name}"


def test_the_interval_is_that_of_a_paired_t_test():
    expected = stats.ttest_rel([51, 63, 77], [50, 60, 70]).confidence_interval()
    assert claims.interval([1, 3, 7]) == pytest.approx(tuple(expected))


def test_claims_are_paired_by_seed():
    rows = [
        row("otgnet", [50.0, 60.0, 70.0]),
        row("otgnet-no-ib", [49.0, 58.9, 69.1]),
        row("otgnet-random", [55.0, 65.1, 74.9]),
        row("otgnet-no-diversity", [45.0, 62.0, 69.0]),
        row("otgnet-no-pattern", [None, None, 68.0]),
        row("tgn", [10.0, 20.0, 31.0]),
        row("tgat", [60.0, 70.0, 81.0]),
        row("trend", [99.0, 99.0, 99.0], "second"),
    ]
    found = claims.claim_table(rows, "").rows[::2]
    assert [(cells["Against"], cells["Verdict"]) for cells in found] == [
        ("tgat (the best of 2)", "fails (beats 1, loses to 1)"),
        ("otgnet-no-ib", "holds"),
        ("otgnet-random", "fails"),
        ("otgnet-no-diversity", "not settled"),
        ("otgnet-no-pattern", "needs more seeds"),
    ]
    assert found[-1]["Per seed"] == "+2.00"
