"""Opening files to read, and creating them so that nothing is overwritten or left half written."""

import bz2
import gzip
import hashlib
import lzma
import os
import secrets
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from otgnet_jax.errors import InputError
from otgnet_jax.tables.limits import check_size

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_UNPACK: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    # Pushshift's dumps are packed with a window of 2 GB.
    ".zst": partial(zstd.open, options={zstd.DecompressionParameter.window_log_max: 31}),
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
COMPRESSED = tuple(_UNPACK)


def without_packing(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED else path


@contextmanager
def open_bytes(path: Path, progress: bool = False) -> Iterator[Any]:
    """A stream of the file's bytes, unpacked as its suffix says."""
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(_with_bar(path) if progress else path.open("rb"))
            unpack = _UNPACK.get(path.suffix.lower())
            yield stack.enter_context(unpack(stream)) if unpack else stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read: {cause}.") from error


def read_text(path: Path, progress: bool = False) -> bytes:
    """The whole file as UTF-8 that ends with a line end."""
    blocks, lines = [], 0
    with open_bytes(path, progress) as stream:
        while block := stream.read(1 << 24):
            blocks.append(block)
            lines += block.count(b"\n")
            check_size(path, "rows", lines - 1)
    data = b"".join(blocks)
    del blocks
    data = data if data.isascii() else _as_utf8(path, data)
    return data if data.endswith(b"\n") else data + b"\n"


def _as_utf8(path: Path, data: bytes) -> bytes:
    from bs4.dammit import UnicodeDammit  # slow to import

    # A byte-order mark decides. Without one, it is the first of these that fits the whole file.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    encoding, advice = str(decoded.original_encoding), "Save it as CSV (UTF-8)."
    if not encoding.startswith(("utf-", "windows-1252")) or decoded.contains_replacement_characters:
        raise InputError(f"{path}: the text is not UTF-8, UTF-16 or Windows-1252. {advice}")
    if encoding == "windows-1252" and not data.decode(errors="ignore").isascii():
        row = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise InputError(f"{path}, row {row}: the text is not UTF-8, as other rows are. {advice}")
    return str(decoded.unicode_markup).encode()


def _with_bar(path: Path) -> Any:
    from rich import console, markup, progress

    terminal = console.Console(stderr=True)
    name, hidden = markup.escape(path.name), not terminal.is_terminal
    return progress.open(path, "rb", description=name, console=terminal, disable=hidden)


def check_unused(path: Path) -> None:
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path}: already exists and is left as it is. Choose a new name.")


@contextmanager
def staged(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """A path for a file or folder that takes the name `path` once it is complete.

    The drafts that a killed command left for the same `path` are removed: they hold its data.
    """
    target = path.resolve()
    prefix = f".otgnet-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}"
    draft = target.with_name(f"{prefix}-{os.getpid()}-{secrets.token_hex(4)}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        for earlier in target.parent.glob(f"{prefix}-*-*.partial"):
            writer = earlier.name.split("-")[2]
            if not (writer.isdigit() and _is_writing(int(writer), earlier)):
                _remove(earlier)
        yield draft
        if not overwrite:
            check_unused(path)
        if target.is_dir() and draft.is_dir():  # it may be a mount point or the working directory
            for file in draft.iterdir():
                file.rename(target / file.name)
        else:
            draft.replace(target)
    except OSError as error:
        if isinstance(error, _BAD_PATH):
            raise InputError(f"{path}: cannot be written: {error.strerror}.") from error
        raise
    finally:
        _remove(draft)


def _is_writing(pid: int, draft: Path) -> bool:
    """A process that started after the draft was last written only has its writer's number."""
    try:
        process = psutil.Process(pid)
        alive = process.status() != psutil.STATUS_ZOMBIE
        return alive and process.create_time() <= draft.stat().st_mtime + _CLOCK_SLACK_SECONDS
    except (psutil.Error, OSError):
        return False


def _remove(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    with suppress(OSError):
        draft.unlink()


_BAD_PATH = (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError)
_CLOCK_SLACK_SECONDS = 2
