"""Process-wide settings that make training faster. Only the command line applies them."""

import ctypes
import platform


def tune_process() -> None:
    """Keeps freed memory in the process. Call it before JAX starts its backend."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(-4, 0)
        libc.mallopt(-1, 2**31 - 1)
