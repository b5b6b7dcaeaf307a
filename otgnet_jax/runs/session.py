"""One run while it lasts: its folder, its progress and its latest checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from otgnet_jax.config import Config
from otgnet_jax.engine.stopwatch import Stopwatch
from otgnet_jax.errors import InputError
from otgnet_jax.runs import checkpoint as checkpoints
from otgnet_jax.runs.checkpoint import Checkpoint
from otgnet_jax.runs.folder import CHECKPOINT, RESULT, Folder, claimed
from otgnet_jax.runs.progress import Monitor, OnEpoch
from otgnet_jax.runs.result import Result


class Session:
    """Starts from the folder's checkpoint, if it has one."""

    def __init__(
        self,
        config: Config,
        source: dict[str, Any],
        folder: Path | None,
        monitor: Monitor,
        watch: Stopwatch,
    ) -> None:
        self.config, self.source, self.folder, self.monitor = config, source, folder, monitor
        self._watch = watch
        self.last: Checkpoint | None = None
        if folder and (folder / CHECKPOINT).exists():
            self.last = _matching_checkpoint(folder, config, source)
        self.log = self.last.log if self.last else []  # one entry per task learned
        self._earlier = [entry["seconds"] for entry in self.log]

    def keep(self, checkpoint: Checkpoint) -> None:
        self.last, self.log = checkpoint, checkpoint.log
        if self.folder:
            (self.folder / RESULT).unlink(missing_ok=True)  # of a run that --tasks had stopped
            checkpoints.save(checkpoint, self.folder)

    def finish(self) -> Result:
        assert self.last is not None
        seconds = {
            "total": self._watch.total() + sum(task["total"] for task in self._earlier),
            "compile": self._watch.compiling() + sum(task["compile"] for task in self._earlier),
            "tasks": [entry["seconds"] for entry in self.log],
        }
        result = Result(self.last, seconds, self.folder)
        if self.folder and not (self.folder / RESULT).exists():
            result.write(self.folder)
        return result


@contextmanager
def open_session(
    config: Config,
    source: dict[str, Any],
    out: Folder | None,
    resume: bool,
    progress: bool,
    on_epoch: OnEpoch | None,
    bar: bool = True,
) -> Iterator[Session]:
    """Claims the folder."""
    if resume and out is None:
        raise InputError("--resume needs the run's folder: add --out DIR")
    folder = None if out is None else Path(out)
    tell = on_epoch and (lambda point: on_epoch(point | {"seed": config.seed}))
    with (
        claimed(folder, resume) if folder else nullcontext(),
        Monitor(folder, progress, bar, tell) as monitor,
        Stopwatch() as watch,
    ):
        yield Session(config, source, folder, monitor, watch)


def resumed_config(config: Config, folder: Folder | None) -> Config:
    """Defaults have changed since format 1, so a run of that time goes on with the ones it had."""
    if folder is None or not Path(folder, CHECKPOINT).exists():
        return config
    if not (found := checkpoints.load(Path(folder))).source.get("migrated"):
        return config
    given, usual = config.to_dict(), Config().to_dict()
    left = [
        name for name in usual.keys() - {"method", "seed", "tasks"} if given[name] == usual[name]
    ]
    return config.with_settings(**{name: getattr(found.config, name) for name in left})


def _matching_checkpoint(folder: Path, config: Config, source: dict[str, Any]) -> Checkpoint:
    found = checkpoints.load(folder)
    if found.source["hash"] != source["hash"]:
        raise InputError(f"{folder / CHECKPOINT}: was made from other data")
    for name, stored in found.config.to_dict().items():
        if name != "tasks" and stored != getattr(config, name):
            raise InputError(
                f"{folder / CHECKPOINT}: was made with {name} = {stored!r}, "
                f"not {getattr(config, name)!r}"
            )
    return found
