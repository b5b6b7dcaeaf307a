"""The tables of docs/plus.md: python -m experiments.plus --log FOLDER FIRST LAST [--only TABLE].

A folder holds events.csv (user, item, Unix time) and items.csv (item, label, text), which may be
compressed. Every item has a label, and the experiments hide most of them.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import normalize

import otgnet_jax as otg
from otgnet_jax.data.graph import NO_LABEL, UNASSIGNED, UNLABELLED
from otgnet_jax.learners import plus

PLUS, SHARES, PICKS, BINS = "otgnet-plus", (0.05, 0.3), 300, 15
ABLATIONS = {
    f"without {kinds}": plus.Parts(without=frozenset(kinds.split(" and ")))
    for kinds in ("time", "time and text", "time and users and links", "time and rhythm")
} | {"without time and beliefs": plus.Parts(without=frozenset({"time"}), rounds=0)}
for title, parts in ABLATIONS.items():
    otg.register(title, replace(plus.METHOD, strategy=parts))


class Study:
    """One log. Years up to `first` count as one, and each later one is predicted as it ends."""

    def __init__(self, folder: Path, first: int, last: int, options: argparse.Namespace) -> None:
        log, items = (
            pd.read_csv(next(folder.glob(f"{name}.csv*")), keep_default_na=False)
            for name in ("events", "items")
        )
        self.name, self.years, self.draws = folder.name, range(first + 1, last + 1), options.draws
        self.log = log.assign(year=pd.to_datetime(log.time, unit="s").dt.year.clip(lower=first))
        self.log = self.log[self.log.year <= last]
        self.vectors = None
        if options.encoder:
            vectors = embedded(items.text, options.encoder, options.cache / f"{self.name}.npy")
            self.vectors = pd.DataFrame(vectors, items.item.astype(str))
        items = items.set_index("item").join(self.log.groupby("item").year.min(), how="inner")
        self.items = items.set_axis(items.index.astype(str))
        self.graph = cache(self._graph)

    def _graph(self, year: int, encoded: bool) -> otg.TemporalGraph:
        items = self.items[self.items.year <= year][["label", "text"]].reset_index()
        more: dict[str, Any] = {}
        if encoded and self.vectors is not None:
            more["features"] = self.vectors.loc[items.item].add_prefix("x").reset_index()
        with tempfile.TemporaryDirectory() as folder:
            log = self.log[self.log.year <= year].drop(columns="year")
            otg.build(log, items, Path(folder, "data"), **more)
            return otg.load(Path(folder, "data"))

    def given(self, share: float, draw: int) -> pd.Series:
        return self.items.label[np.random.default_rng(draw).random(len(self.items)) < share]

    def run(
        self, given: pd.Series, year: int = 0, method: str = PLUS, encoded: bool = False
    ) -> Any:
        """One run on all years so far, which predicts just as a chain of updates would."""
        return run_with(self.graph(year or self.years[-1], encoded), given, method)

    def checked(self, result: otg.Result) -> pd.DataFrame:
        table = result.predictions.query("split == 'unlabelled'").set_index("node")
        table = table.join(self.items)
        return table.assign(right=table.predicted == table.label)

    def year_by_year(self, share: float, **how: Any) -> pd.DataFrame:
        return pd.concat(
            self.checked(self.run(self.given(share, draw), year, **how)).query("year == @year")
            for draw in self.draws
            for year in self.years
        )

    @cache  # noqa: B019
    def inputs(self, year: int, users: bool) -> tuple[pd.DataFrame, sparse.csr_matrix]:
        """What a user of scikit-learn would give a classifier."""
        items, log = self.items[self.items.year <= year], self.log[self.log.year <= year]
        blocks = [TfidfVectorizer(sublinear_tf=True).fit_transform(items.text)]
        if users:
            cells = items.index.get_indexer(log.item.astype(str)), pd.factorize(log.user)[0]
            blocks.append(normalize(sparse.csr_matrix((np.ones(len(log)), cells))))
        return items, sparse.hstack(blocks, "csr")

    def logistic(self, share: float, users: bool) -> Iterator[np.ndarray]:
        for draw in self.draws:
            for year in self.years:
                items, x = self.inputs(year, users)
                known = items.index.isin(self.given(share, draw).index)
                x, asked = x[:, np.unique(x[known].indices)], ~known & (items.year == year).values
                model = classifier().fit(x[known], items.label[known])
                yield model.predict(x[asked]) == items.label[asked].to_numpy()


def classifier() -> LogisticRegression:
    return LogisticRegression(C=10, max_iter=200)


def embedded(texts: pd.Series, model: str, file: Path) -> np.ndarray:
    if not file.exists():
        from sentence_transformers import SentenceTransformer

        file.parent.mkdir(parents=True, exist_ok=True)
        np.save(file, SentenceTransformer(model).encode(list(texts), normalize_embeddings=True))
    return np.load(file)


def run_with(graph: otg.TemporalGraph, given: pd.Series, method: str = PLUS) -> otg.Result:
    labels, names = pd.factorize(given.reindex(graph.node_ids), sort=True)
    split = np.where(labels == NO_LABEL, UNLABELLED, UNASSIGNED).astype(np.int8)
    graph = replace(graph, labels=labels.astype(np.int32), class_names=tuple(names), split=split)
    return otg.run(replace(graph, class_task=None), otg.Config(method=method))


def with_error(table: pd.DataFrame) -> str:
    """Accuracy, and the expected calibration error in brackets."""
    gaps = (table.confidence - table.right).groupby(np.ceil(table.confidence * BINS)).sum()
    return f"{100 * table.right.mean():.1f} ({100 * gaps.abs().sum() / len(table):.1f})"


def accuracy(study: Study) -> Iterator[tuple[str, str]]:
    for share in SHARES:
        yield f"{share:.0%} labelled", with_error(study.year_by_year(share))
        if study.vectors is not None:
            yield f"{share:.0%}, encoder", with_error(study.year_by_year(share, encoded=True))


def scikit_learn(study: Study) -> Iterator[tuple[str, str]]:
    for share in SHARES:
        right = [np.concatenate(list(study.logistic(share, users))) for users in (False, True)]
        yield f"{share:.0%} labelled", f"{100 * max(map(np.mean, right)):.1f}"


def ablation(study: Study) -> Iterator[tuple[str, str]]:
    yield "30%, without time", with_error(study.year_by_year(0.3, method="without time"))
    for title in ABLATIONS:
        yield f"5%, {title}", with_error(study.year_by_year(0.05, method=title))


def few_labels(study: Study) -> Iterator[tuple[str, str]]:
    items = study.items[study.items.year <= study.years[0]]
    for count in (2, 5):
        draws = (items.sample(frac=1, random_state=draw).groupby("label") for draw in study.draws)
        runs = (study.run(each.head(count).label, study.years[0]) for each in draws)
        table = 100 * pd.concat(map(study.checked, runs))[["right", "confidence"]].mean()
        yield f"{count} labels a class", f"{table.right:.0f} right, {table.confidence:.0f} sure"


def missed_flips(graph: otg.TemporalGraph, given: pd.Series, x: Any, draw: int) -> list[float]:
    """With 5% of the labels changed, the share that each ranking's top 5% leaves out."""
    rng, (code, names) = np.random.default_rng(draw), pd.factorize(given, sort=True)
    flipped = rng.random(len(given)) < 0.05
    code = (code + flipped * rng.integers(1, len(names), len(given))) % len(names)
    ours = otg.audit(run_with(graph, pd.Series(names[code], given.index))).node
    folds = KFold(5, shuffle=True, random_state=draw)
    fitted = cross_val_predict(classifier(), x, code, cv=folds, method="predict_proba")
    theirs = given.index[np.argsort(fitted[np.arange(len(code)), code])]
    wrong = given.index[flipped]
    return [100 * (1 - wrong.isin(ranking[: len(wrong)]).mean()) for ranking in (ours, theirs)]


def audit(study: Study) -> Iterator[tuple[str, str]]:
    (items, x), missed = study.inputs(study.years[-1], users=True), []
    for draw in study.draws:
        given = study.given(0.3, draw)
        rows = x[items.index.get_indexer(given.index)]
        graph = study.graph(study.years[-1], False)
        missed.append(missed_flips(graph, given, rows[:, np.unique(rows.indices)], draw))
    yield "missed", "{:.0f}, logistic regression {:.0f}".format(*np.mean(missed, axis=0))


def gains(graph: otg.TemporalGraph, labels: pd.Series, draws: Sequence[int]) -> str:
    """What suggested and random labels add to 5%, on the nodes that neither picked."""

    def right(result: otg.Result) -> pd.Series:
        table = result.predictions.query("split == 'unlabelled'").set_index("node")
        return table.predicted == labels[table.index]

    points = []
    for draw in draws:
        given = labels[np.random.default_rng(draw).random(len(labels)) < 0.05]
        before = right(result := run_with(graph, given))
        picks = otg.suggest(result, PICKS).node, before.sample(PICKS, random_state=draw).index
        after = (right(run_with(graph, pd.concat([given, labels[own]]))) for own in picks)
        means = pd.concat([before, *after], axis=1).dropna().mean().to_numpy()
        points.append(100 * (means[1:] - means[0]))
    return "{:.1f}, at random {:.1f}".format(*np.mean(points, axis=0))


def suggest(study: Study) -> Iterator[tuple[str, str]]:
    yield (
        "points gained",
        gains(study.graph(study.years[-1], False), study.items.label, study.draws),
    )


def new_classes(study: Study) -> Iterator[tuple[str, str]]:
    figures = []
    for draw in study.draws:
        names = np.random.default_rng(draw).choice(np.unique(study.items.label), 3, replace=False)
        given = study.given(0.3, draw)
        result = study.run(given[~given.isin(names)], encoded=study.vectors is not None)
        table, picks = study.checked(result), otg.suggest(result, PICKS).query("group != ''")
        areas = [
            roc_auc_score(table.label.isin(names), s) for s in (table.unknown, -table.confidence)
        ]
        index = adjusted_rand_score(table.label[picks.node], picks.group) if len(picks) else 0
        figures.append([*areas, index])
    yield "AUROC", "unknown {:.2f}, 1 − confidence {:.2f}".format(*np.mean(figures, axis=0))
    yield "ARI of the groups", ", ".join(f"{each[2]:.2f}" for each in figures)


TABLES = {
    table.__name__: table
    for table in (accuracy, scikit_learn, ablation, few_labels, audit, suggest, new_classes)
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", nargs=3, action="append", default=[], metavar="FOLDER|YEAR")
    parser.add_argument(
        "--graph", action="append", default=[], help="a folder for audit and suggest"
    )
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--draws", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--encoder", help="a sentence-transformers model")
    parser.add_argument("--cache", type=Path, default=Path("runs/embeddings"), help="of one model")
    options = parser.parse_args(arguments)
    studies = [Study(Path(folder), int(a), int(b), options) for folder, a, b in options.log]
    for name in options.only:
        for study in studies:
            for cells in TABLES[name](study):
                print("", name, study.name, *cells, "", sep=" | ", flush=True)
    for folder in options.graph:
        graph = otg.load(folder)
        given = pd.Series(np.array(graph.class_names)[graph.labels], graph.node_ids)
        missed = [missed_flips(graph, given, graph.features, draw) for draw in options.draws]
        print(folder, "missed {:.0f}, logistic regression {:.0f}".format(*np.mean(missed, axis=0)))
        print(folder, "points gained", gains(graph, given, options.draws))


if __name__ == "__main__":
    main()
