"""One copy of a value that thousands of keys have alike, such as the wait of a whole wave."""

from collections.abc import Hashable
from functools import lru_cache
from typing import TypeVar, cast

T = TypeVar("T", bound=Hashable)


def shared(value: T) -> T:
    """An equal value that was seen lately, or else this one. It must never change."""
    return cast(T, _kept(value))


@lru_cache(maxsize=4096, typed=True)
def _kept(value: Hashable) -> Hashable:
    return value
