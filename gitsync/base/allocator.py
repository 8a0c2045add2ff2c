"""Keeps glibc's allocator from holding on to memory. With 1,000 clusters it would hold more than is in use."""

import ctypes
from typing import Any

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # glibc's names


def set_up() -> None:
    _function("mallopt")(_M_ARENA_MAX, 1)  # threads take turns anyway, and one could not use what another has freed
    _function("mallopt")(_M_MMAP_THRESHOLD, 2**18)  # once set it no longer grows, so large buffers are given back


def give_back_what_is_free() -> None:
    _function("malloc_trim")(0)


def _function(name: str) -> Any:
    """With another C library, it does nothing."""
    return getattr(ctypes.CDLL(None), name, lambda *_: None)
