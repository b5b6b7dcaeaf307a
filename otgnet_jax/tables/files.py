"""Opening files to read, and creating them so that nothing is overwritten or left half written."""

import bz2
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from otgnet_jax.errors import InputError
from otgnet_jax.tables.limits import check_size

_CODECS = {".gz": "gzip", ".zst": "zstd"}
COMPRESSED = (*_CODECS, ".bz2")


@contextmanager
def open_bytes(path: Path, progress: bool = False, unpack: bool = True) -> Iterator[Any]:
    """A stream of the file's bytes, unpacked as its suffix says."""
    suffix = path.suffix.lower() if unpack else ""
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(_with_bar(path) if progress else path.open("rb"))
            if suffix == ".bz2":
                stream = stack.enter_context(bz2.open(stream))
            elif suffix in _CODECS:
                stream = stack.enter_context(pa.CompressedInputStream(stream, _CODECS[suffix]))
            yield stream
    except (OSError, EOFError) as error:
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
    try:
        return b"".join([*blocks, b"\n"]).decode("utf-8-sig").encode()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: the text is not UTF-8. Save it as CSV (UTF-8).") from error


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
    """A path for a file or folder that takes the name `path` once it is complete."""
    target = path.resolve()
    draft = target.with_name(f".otgnet-{secrets.token_hex(6)}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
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
        if draft.is_dir():
            shutil.rmtree(draft)
        elif draft.exists():
            draft.unlink()


_BAD_PATH = (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError)
