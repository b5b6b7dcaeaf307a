"""Turns data and settings into runs, and the unfinished runs into jobs."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from experiments.tables.identity import code_hash, digest
from experiments.tables.options import SeedOptions
from experiments.tables.rows import MethodRow
from experiments.tables.runs import Job, Run, Source, read_result, working_seconds
from otgnet_jax import registry
from otgnet_jax.cli.options import prepare
from otgnet_jax.config import Config
from otgnet_jax.data.load import load
from otgnet_jax.errors import InputError, warn
from otgnet_jax.runs.catalogue import schedule_for
from otgnet_jax.runs.folder import RESULT
from otgnet_jax.runs.outside import SHARED_SETTINGS, protocol_hash

MARKER = ".experiments"
_SECONDS_PER_EVENT_AND_EPOCH = 2e-5  # a rough guess, for a job that has never run


class RowPlan(NamedTuple):
    row: MethodRow  # without results
    runs: list[Run]

    def with_results(self) -> MethodRow:
        results = {run.config.seed: result for run in self.runs if (result := run.result())}
        return replace(self.row, results=results, failed=len(self.runs) - len(results))


class Planner:
    """Checks the data and the settings before anything is trained or written."""

    def __init__(
        self,
        data: Sequence[str] | Mapping[str, str],  # paths, or paths by name
        out: Path,
        plugins: Sequence[Path] | None = None,
        device: str | None = None,
        seeds: SeedOptions | None = None,
    ) -> None:
        if out.exists() and not (out / MARKER).exists() and (out.is_file() or any(out.iterdir())):
            raise InputError(f"{out}: holds something other than experiments; give a new folder")
        self.out, self.device, self.seeds = out, device, seeds or SeedOptions()
        self.data = data if isinstance(data, Mapping) else _named(data)
        self._plugins = tuple(plugin.resolve() for plugin in plugins or ())
        prepare(None, list(self._plugins))
        self._code = {files: code_hash(files) for files in {(), self._plugins}}
        self._sources: dict[tuple, Source] = {}
        self._load = lru_cache(1)(load)
        for name, method, _ in self.seeds.rules():
            registry.find_method(method)
            if name and name not in self.data:
                raise InputError(f"--seeds-for: {name!r} is none of {', '.join(self.data)}")

    def methods(self, typed: Sequence[str] | None) -> list[str]:
        """The methods named, with or without commas; by default, all."""
        names = [name for word in typed or () for name in word.replace(",", " ").split()]
        for name in names:
            registry.find_method(name)
        return list(dict.fromkeys(names or registry.METHODS))

    def source(self, data: str, config: Config) -> Source:
        key = (data, *(getattr(config, name) for name in SHARED_SETTINGS))
        if key not in self._sources:
            graph = self._load(self.data[data], classes_per_task=config.classes_per_task)
            try:
                protocol = protocol_hash(schedule_for(graph, config), config)
            except InputError as error:
                raise InputError(f"{self.data[data]}: {error}") from None
            hashes = graph.fingerprint(), protocol
            self._sources[key] = Source(data, self.data[data], *hashes, len(graph.time))
        return self._sources[key]

    def row(self, data: str, config: Config, preset: str | None, base: Config) -> RowPlan:
        """`base` holds the settings that the table's rows share, and so its replay budget."""
        rules = [n for d, m, n in self.seeds.rules() if m == config.method and d in ("", data)]
        runs = self.runs(data, config, rules[-1] if rules else self.seeds.seeds)
        usual = registry.with_method_defaults(Config.create(preset, method=config.method)).to_dict()
        own, method = runs[0].config.to_dict(), registry.find_method(config.method)
        splits = len({run.source.protocol_hash for run in runs})
        if self.seeds.new_splits and splits == 1 < len(runs):
            warn(f"{self.data[data]}: gives its own split, so --new-splits changes nothing")
        row = MethodRow(
            data,
            config.method,
            results={},
            per_task_heads=config.per_task_heads,
            preset=preset and preset.lower(),
            changes={name: value for name, value in own.items() if value != usual[name]},
            over_budget=method.over_budget or config.nodes_per_class > base.nodes_per_class,
            new_splits=splits > 1,
        )
        return RowPlan(row, runs)

    def runs(self, data: str, config: Config, seeds: int) -> list[Run]:
        # Without the settings of other methods' plug-ins, which its worker may not know.
        config = Config(**registry.with_method_defaults(config).to_dict())
        # A built-in method runs without the plug-ins, so a change to them keeps its results.
        plugins = () if config.method in registry.BUILT_IN else self._plugins
        parent = self.out.resolve() / "runs" / file_name(data) / file_name(config.method)
        code, runs = self._code[plugins], []
        for seed in range(seeds):
            seeded = config.with_settings(
                seed=seed, split_seed=config.split_seed + seed * self.seeds.new_splits
            )
            source = self.source(data, seeded)
            settings = {n: float(v) if type(v) is int else v for n, v in seeded.to_dict().items()}
            key = digest(source.data_hash, settings, self.device, code)
            runs.append(
                Run(source, seeded, plugins, self.device, code, parent / f"seed{seed}-{key}")
            )
        return runs

    def claim(self) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        self._load.cache_clear()  # the workers load the graphs themselves
        (self.out / MARKER).touch()


def jobs_for(runs: Iterable[Run]) -> list[Job]:
    """The longest first, so that the workers end together."""
    jobs: dict[tuple[str, str], Job] = defaultdict(list)
    for run in dict.fromkeys(runs):
        if not run.finished:
            jobs[run.source.name, run.config.method].append(run)
    return sorted(jobs.values(), key=_expected_seconds, reverse=True)


def file_name(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text)


def _expected_seconds(job: Job) -> float:
    """From earlier runs of the method on this graph, whatever their settings."""
    files = job[0].folder.parent.glob(f"*/{RESULT}")
    if earlier := [working_seconds(read_result(file)) or 0 for file in files]:
        return len(job) * statistics.median(earlier)
    return _SECONDS_PER_EVENT_AND_EPOCH * sum(run.source.events * run.config.epochs for run in job)


def _named(data: Sequence[str]) -> dict[str, str]:
    """Each path under its last part, or as it was typed where those would be alike."""
    paths = list(dict.fromkeys(data))
    names = [Path(path).resolve().name.removesuffix(".csv") for path in paths]
    pairs = zip(names, paths, strict=True)
    return {path if names.count(name) > 1 else name: path for name, path in pairs}
