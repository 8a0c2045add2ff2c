"""Runs many requests side by side, so that a distant server costs one round trip for many of them."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_AT_ONCE = 16  # the connections that are kept to each cluster
_TOO_FEW_FOR_THREADS = 4


def side_by_side(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The results in the order of the items. After an error no more are begun, and the first is raised."""
    if len(items := list(items)) <= _TOO_FEW_FOR_THREADS:
        return list(map(request, items))
    with ThreadPoolExecutor(_AT_ONCE, "request") as pool:
        return list(pool.map(request, items))
