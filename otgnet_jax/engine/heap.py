"""Gives freed memory back to the system."""

import ctypes
import platform


def trim() -> None:
    """glibc keeps what each thread has freed, such as 0.3 GB after XLA compiles the step."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
