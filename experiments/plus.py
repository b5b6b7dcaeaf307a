"""Every table of docs/plus.md: python -m experiments.plus DATA... [--seeds 5] [--only TABLE]."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax
from scipy.stats import mannwhitneyu

import otgnet_jax as otg
from experiments.benchmarks.measure import side_by_side
from otgnet_jax.data.graph import NO_LABEL, TEST, TRAIN, UNLABELLED, VAL
from otgnet_jax.graph.history import open_task
from otgnet_jax.graph.padding import pad_rows
from otgnet_jax.graph.protocol import draw_split
from otgnet_jax.learners import plus
from otgnet_jax.learners.plus.stacking import fit_weights
from otgnet_jax.registry import make_learner
from otgnet_jax.runs import scoring
from otgnet_jax.runs.catalogue import arrivals, schedule_for

PLUS = "otgnet-plus"
CALIBRATION_BINS = 15
Graphs = dict[str, Callable[[int], otg.TemporalGraph]]  # each gives the graph for a seed


def synthetic(seed: int, nodes: int = 3000, events: int = 9000, **kind: Any) -> otg.TemporalGraph:
    """Sparser than `demo`, on which several families leave no error to compare."""
    return otg.synthesize(nodes=nodes, events=events, seed=seed, **kind)


def bipartite(seed: int, **size: int) -> otg.TemporalGraph:
    """Every event passes through an unlabelled node of its own, as items meet through users."""
    graph = synthetic(seed, **size)
    events, width = len(graph.time), graph.features.shape[1]
    return otg.TemporalGraph.from_arrays(
        np.append(graph.src, graph.dst),
        np.tile(len(graph.labels) + np.arange(events), 2),
        np.tile(graph.time, 2),
        np.append(graph.labels, np.full(events, NO_LABEL)),
        np.vstack([graph.features, np.zeros((events, width))]),
    )


FAMILIES: dict[str, Callable[..., otg.TemporalGraph]] = {
    "5% cross-class": partial(synthetic, homophily=0.95),
    "90% cross-class": partial(synthetic, homophily=0.1),
    "30% labelled": partial(synthetic, labelled=0.3),
    "30% late": partial(synthetic, late_share=0.3),
    "timing class": partial(synthetic, timing_class=True),
    "bipartite": bipartite,
}


def held_out(result: otg.Result, part: int) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities and true classes of the validation or test nodes."""
    catalogue = result.checkpoint.catalogue
    rows = catalogue.split[catalogue.split != TRAIN] == part
    return result.hidden.probabilities[rows], catalogue.truth[catalogue.split == part]


def overconfidence(result: otg.Result) -> np.ndarray:
    """Each confidence bin's signed part of the expected calibration error, in percent."""
    probabilities, truth = held_out(result, TEST)
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
    bins = np.ceil(confidence * CALIBRATION_BINS).astype(int)
    return 100 * np.bincount(bins, confidence - right, CALIBRATION_BINS + 1) / len(truth)


def novelty_auroc(graph: otg.TemporalGraph, config: otg.Config, new_only: bool) -> float:
    """Before each task is learned, its events arrive without labels. Mean over those moments.

    Test nodes of unlearned classes are ranked against the other test nodes: all of them, or
    only those that arrive in the same period.
    """
    learner, history, memory, areas = make_learner(config), None, None, []
    for index, (catalogue, period) in enumerate(arrivals(graph, schedule_for(graph, config))):
        if history and memory:
            size = len(period.label)
            unlabelled = period._replace(
                label=pad_rows(history.label, size, NO_LABEL),
                val_label=pad_rows(history.val_label, size, NO_LABEL),
                class_task=history.class_task,
            )
            task = open_task(index, history, unlabelled, config.neighbours)
            nodes = np.flatnonzero(catalogue.split == TEST)
            nodes = nodes[nodes >= len(history.label) * new_only]
            scores = learner.score(learner.advance(memory, task), task.history, nodes)
            doubt = -softmax(scores.logits, axis=1).max(axis=1)
            unknown = doubt if scores.unknown is None else scores.unknown
            new = catalogue.truth[nodes] >= len(history.class_task)
            if new.any() and not new.all():
                wins = mannwhitneyu(unknown[new], unknown[~new]).statistic
                areas.append(100 * wins / (new.sum() * (~new).sum()))
        task = open_task(index, history, period, config.neighbours)
        history, memory = task.history, learner.learn(memory, task, print).memory
    return float(np.mean(areas))


@cache
def measure(graph: Callable, method: str, seed: int, split: int, **settings: Any) -> np.ndarray:
    """Class-incremental AP and AF, task-incremental AP, calibration error, and then its parts."""
    config = otg.Config(method=method, seed=seed, split_seed=split, **settings)
    result = otg.run(graph(seed), config)
    headline, parts = result.class_incremental, overconfidence(result)
    figures = headline.ap, headline.af, result.task_incremental.ap, np.abs(parts).sum()
    return np.array([*figures, *parts], float)


def pooled_error(runs: np.ndarray) -> str:
    """Over all runs' test nodes together. In a few hundred nodes, chance alone adds points."""
    return f"{np.abs(runs[:, 4:].mean(axis=0)).sum():.1f}"


def accuracy(real: Graphs, seeds: range) -> None:
    header("Graph", "Method", "AP", "AF", "Task-incremental AP", "ECE", "AP over splits")
    for name, graph in real.items():
        for method in ("ridge", PLUS):
            runs = np.array([measure(graph, method, seed, 0) for seed in seeds])
            splits = [measure(graph, method, seed, seed)[0] for seed in seeds]
            row(name, method, *map(spread, runs.T[:4]), spread(splits))


def families(real: Graphs, seeds: range) -> None:
    header("Family", "ridge", PLUS, "ridge, demo size", f"{PLUS}, demo size", "ECE")
    for name, graph in FAMILIES.items():
        small = partial(graph, nodes=900, events=6000)
        runs = [
            np.array([measure(each, method, seed, seed) for seed in seeds])
            for each in (graph, small)
            for method in ("ridge", PLUS)
        ]
        row(name, *(spread(each[:, 0]) for each in runs), pooled_error(runs[1]))


def unknown(real: Graphs, seeds: range) -> None:
    header("Graph", "ridge, 1 − confidence", f"{PLUS}, unknown")
    cases = [(name, graph, False) for name, graph in real.items()]
    cases.append(("30% late, new nodes only", FAMILIES["30% late"], True))
    for name, graph, new_only in cases:
        areas = (
            [novelty_auroc(graph(s), otg.Config(method=method, seed=s), new_only) for s in seeds]
            for method in ("ridge", PLUS)
        )
        row(name, *map(spread, areas))


def without_validation(graph: Callable, seed: int) -> otg.TemporalGraph:
    """The split that `seed` draws, with the validation nodes' labels taken away."""
    whole = graph(seed)
    split = draw_split(whole.node_ids, whole.labels, whole.split, seed)
    labels = np.where(split == VAL, NO_LABEL, whole.labels)
    return replace(whole, labels=labels, split=np.where(split == VAL, UNLABELLED, split))


def ablation(real: Graphs, seeds: range) -> None:
    graphs = real | {name: FAMILIES[name] for name in list(FAMILIES)[1:] if name != "30% late"}
    experts = plus.Parts().experts
    variants = {
        f"without {name}": plus.Parts(experts=tuple(e for e in experts if e != name))
        for name in experts
    } | {
        "without balance": plus.Parts(balance=1),
        "without messages": plus.Parts(messages=False),
        "without second neighbours": plus.Parts(second_neighbours=False),
    }

    def line(title: str, method: str, unvalidated: bool = False, **settings: Any) -> None:
        cells = []
        for graph in graphs.values():
            source = partial(without_validation, graph) if unvalidated else graph
            runs = np.array([measure(source, method, s, s, **settings) for s in seeds])
            cells.append(
                f"{runs[:, 0].mean():.1f} / {runs[:, 2].mean():.1f} / {pooled_error(runs)}"
            )
        row(title, *cells)

    header("AP / task-incremental AP / ECE", *graphs)
    line("whole", PLUS)
    for title, parts in variants.items():
        otg.register(title, replace(plus.METHOD, strategy=parts))
        line(title, title)
    line("without the buffer", PLUS, buffer_nodes=0)
    line("without validation nodes", PLUS, unvalidated=True)
    line("without either", PLUS, unvalidated=True, buffer_nodes=0)


def network(real: Graphs, seeds: range) -> None:
    """OTGNet's trained network as one more expert, weighted on the validation nodes."""
    header("Graph", "otgnet", PLUS, "both", "Weight of otgnet")
    for name, graph in real.items():
        figures = []
        for seed in seeds:
            results = [
                otg.run(graph(seed), otg.Config(method=method, seed=seed, split_seed=seed))
                for method in ("otgnet", PLUS)
            ]
            val, test = (
                np.log(np.stack([held_out(each, part)[0] for each in results], axis=-1) + 1e-9)
                for part in (VAL, TEST)
            )
            val_truth, truth = (held_out(results[0], part)[1] for part in (VAL, TEST))
            weights = fit_weights(val, val_truth, np.array([0.0, 1.0]), np.ones(len(val)))
            class_task = results[0].checkpoint.catalogue.class_task
            both = scoring.accuracy_row((test @ weights).argmax(axis=1), truth, class_task, 0)
            alone = (each.class_incremental.ap for each in results)
            figures.append([*alone, scoring.mean(both), weights[0]])
        *aps, weight = np.array(figures, float).T
        row(name, *map(spread, aps), f"{weight.mean():.2f}")


def cost(real: Graphs, seeds: range) -> None:
    """Warm runs, so that otgnet pays for no compilation."""
    header("Graph", "otgnet, s", f"{PLUS}, s", "Ratio")
    for name, graph in {"demo": otg.synthesize(), **{k: g(0) for k, g in real.items()}}.items():
        works = {m: partial(otg.run, graph, otg.Config(method=m)) for m in ("otgnet", PLUS)}
        theirs, ours = (timing.seconds for timing in side_by_side(works, repeats=1).values())
        row(name, f"{theirs:.2f}", f"{ours:.2f}", f"{ours / theirs:.2f}")


def spread(values: Iterable[float]) -> str:
    array = np.fromiter(values, float)
    return f"{array.mean():.1f} ± {array.std():.1f}"


def header(*titles: str) -> None:
    print()
    row(*titles)
    print("|" + "---|" * len(titles))


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def loader(folder: Path) -> Callable[[int], otg.TemporalGraph]:
    graph = otg.load(folder)
    return lambda seed: graph


TABLES = {table.__name__: table for table in (accuracy, families, unknown, ablation, network, cost)}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", type=Path, help="data folders")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    options = parser.parse_args(arguments)
    real = {folder.resolve().name: loader(folder) for folder in options.data}
    for name in options.only:
        TABLES[name](real, range(options.seeds))


if __name__ == "__main__":
    main()
