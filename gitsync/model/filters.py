"""The releases that a command is about."""

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeAlias

from gitsync.base.errors import GitsyncError
from gitsync.model.snapshot import Key, Snapshot

KeyFilter: TypeAlias = Callable[[Key], bool]


@dataclass(frozen=True)
class Filters:
    patterns: tuple[str, ...] = ()  # globs over cluster/namespace/name, of which the last parts may be left out
    profile: str | None = None

    def __bool__(self) -> bool:
        return bool(self.patterns or self.profile)

    @property
    def globs(self) -> list[Key]:
        return [Key(*(pattern + "/*" * (2 - pattern.count("/"))).split("/", 2)) for pattern in self.patterns]

    def keys(self, snapshot: Snapshot) -> KeyFilter:
        """By the patterns alone. An empty part of a key stands for the cluster as a whole."""
        globs = self.globs
        for glob in globs:
            # A cluster in a broken file is reported by that file's error.
            if not (snapshot.unreadable_clusters or any(fnmatchcase(name, glob.cluster) for name in snapshot.clusters)):
                raise GitsyncError(
                    f'no cluster matches "{glob.cluster}"; a filter is CLUSTER[/NAMESPACE[/NAME]], with globs'
                )
        return lambda key: not globs or any(matches(glob, key) for glob in globs)


def matches(glob: Key, key: Key) -> bool:
    return all(not part or fnmatchcase(part, pattern) for part, pattern in zip(key, glob, strict=True))
