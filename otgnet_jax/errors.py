"""The failures that the command line reports without a traceback."""


class InputError(ValueError):
    """Bad data or settings. The message names the file, the row and the cause. Exit status 2."""


class TrainingError(RuntimeError):
    """A loss or a node state stopped being finite. Exit status 1."""
