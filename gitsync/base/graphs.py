"""Follows links that may run in circles."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def reachable(start: T, links: Callable[[T], Iterable[T]]) -> set[T]:
    """All that one link or more lead to. That includes `start` only if it lies on a circle."""
    found: set[T] = set()
    waiting = list(links(start))
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += links(node)
    return found


def on_or_behind_a_circle(links: Mapping[T, Set[T]]) -> set[T]:
    """What is left once all that no link leads to has been taken away, again and again."""
    leading_to = Counter(node for targets in links.values() for node in targets)
    free = [node for node in links if not leading_to[node]]
    while free:
        for node in links.get(free.pop(), ()):
            leading_to[node] -= 1
            free += [] if leading_to[node] else [node]
    return set(+leading_to)
