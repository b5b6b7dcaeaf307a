"""The failures and warnings that the command line reports as one plain line."""

import warnings


class InputError(ValueError):
    """Bad data or settings. The message names the file, the row and the cause. Exit status 2."""


class TrainingError(RuntimeError):
    """A loss or a node state stopped being finite. Exit status 1."""


class InputWarning(UserWarning):
    """Part of the input goes unused, or may not mean what it seems to. The work goes on."""


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)
