"""One run of a table, and what it leaves on disk. Importing this starts no numerical library."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from otgnet_jax.config import Config
from otgnet_jax.errors import InputError
from otgnet_jax.runs.folder import RESULT


@dataclass(frozen=True)
class Source:
    """A graph under one protocol."""

    name: str
    path: str
    data_hash: str
    protocol_hash: str
    events: int


@dataclass(frozen=True)
class Run:
    source: Source
    config: Config
    plugins: tuple[Path, ...]
    device: str | None
    code_hash: str
    folder: Path  # its name ends in a hash of the data, the settings, the device and the code

    def __str__(self) -> str:
        return f"{self.source.name}, {self.config.method}, seed {self.config.seed}"

    @property
    def finished(self) -> bool:
        return (self.folder / RESULT).exists()

    @property
    def error_file(self) -> Path:
        """Beside the folder, which holds only what the run itself writes."""
        return self.folder.with_name(f"{self.folder.name}.error.txt")

    def result(self) -> dict[str, Any] | None:
        return read_result(self.folder / RESULT) if self.finished else None

    def fail(self, cause: str, details: str = "") -> None:
        self.error_file.parent.mkdir(parents=True, exist_ok=True)
        self.error_file.write_text(f"{cause}\n\n{details}", "utf-8")

    def cause(self) -> str:
        """Why there is no result."""
        if not self.error_file.exists():
            return "its job ended before the run did"
        return self.error_file.read_text("utf-8").partition("\n")[0]


# The runs of one method on one graph. They share a process, and so their compiled code.
Job = list[Run]


def read_result(file: Path) -> dict[str, Any]:
    try:
        return json.loads(file.read_bytes())
    except ValueError:
        raise InputError(f"{file}: is damaged; delete it, and it is made again") from None


def working_seconds(result: dict[str, Any]) -> float | None:
    """Without compilation, which only a job's first run pays."""
    seconds = result["seconds"]
    return None if seconds["total"] is None else seconds["total"] - seconds["compile"]
