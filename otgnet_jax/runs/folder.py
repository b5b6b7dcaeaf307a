"""A run's folder: claimed by one run at a time, and never another's."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from otgnet_jax.errors import InputError

Folder = str | os.PathLike[str]
CHECKPOINT = "checkpoint.npz"
RESULT = "result.json"
CURVES = "curves.jsonl"
SEED_PREFIX = "seed-"
LOCK = ".lock"
_DRAFTS = ".otgnet-*.partial"  # what a kill leaves of a `staged` file


class NumberedFolder(os.PathLike):
    """The first free one of `stem-1`, `stem-2` and so on.

    It is made when it is first used as a path, so a run that is refused leaves nothing behind.
    """

    def __init__(self, parent: Path, stem: str, announce: Callable[[Path], None]) -> None:
        self._names = (parent / f"{stem}-{number}" for number in itertools.count(1))
        self._announce = announce
        self.made: Path | None = None

    def __fspath__(self) -> str:
        while self.made is None:
            with suppress(FileExistsError):
                (folder := next(self._names)).mkdir(parents=True)
                self.made = folder
                self._announce(folder)
        return str(self.made)


@contextmanager
def claimed(folder: Path, resume: bool) -> Iterator[None]:
    """Holds the folder for one run. Refuses one whose content the run would overwrite."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: this is a file; give a new folder")
    _refuse_occupied(folder, resume)  # before a lock file is left among the user's own
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"{folder}: another run is using this folder") from None
    with lock:
        _refuse_occupied(folder, resume)
        for draft in folder.glob(_DRAFTS):
            draft.unlink()
        yield


def refuse_occupied_seeds(folder: Path, names: Iterable[str], resume: bool) -> None:
    """A folder of seeds holds their run folders and nothing else. Checks all before any is made."""
    if folder.is_file() or (folder / CHECKPOINT).exists():
        raise InputError(f"{folder}: is a file or a single run; give a new folder for the seeds")
    for path in folder.glob("*"):
        if not (path.is_dir() and path.name.startswith(SEED_PREFIX)):
            raise _not_empty(path)
    for name in names:
        _refuse_occupied(folder / name, resume)


def _refuse_occupied(folder: Path, resume: bool) -> None:
    if (folder / CHECKPOINT).exists():
        if not resume:
            raise InputError(f"{folder}: holds a run; add --resume to go on, or give a new folder")
        return
    if any(folder.glob(f"{SEED_PREFIX}*/{CURVES}")):
        raise InputError(f"{folder}: holds several seeds; add --seeds N, or give a new folder")
    # A run that died before its first checkpoint leaves nothing worth keeping.
    for path in folder.glob("*"):
        if not (path.name == LOCK or path.match(_DRAFTS) or _is_curves(path)):
            raise _not_empty(path)


def _is_curves(path: Path) -> bool:
    """Told by its content, as the lock file beside it does not outlive a run on Windows."""
    if path.name != CURVES or not path.is_file():
        return False
    with path.open("rb") as file:
        return b'{"task": '.startswith(file.read(9))


def _not_empty(path: Path) -> InputError:
    return InputError(f"{path.parent}: is not empty (it holds {path.name}); give a new folder")
