"""The exact files behind one entry of `manifests`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from gitsync.base.errors import GitsyncError
from gitsync.fleet.kustomization import Use


@dataclass(frozen=True, slots=True)
class File:
    path: str
    blob: str
    use: Use
    encrypted: bool = False
    references: tuple[str, ...] = ()  # to variables; of a file that was not parsed, also those in its comments
    mistyped: tuple[str, ...] = ()
    objects: int | None = None  # how many, if it was parsed


@dataclass(frozen=True, slots=True)
class Unit:
    """One plain file, or one kustomization with all that it reads."""

    id: str
    files: tuple[File, ...]
    folder: str | None = None  # the kustomization's
    links: tuple[tuple[str, str], ...] = ()  # each path that it names and that is a symlink, and the real one

    @property
    def has_secrets(self) -> bool:
        return any(file.encrypted for file in self.files)


@dataclass(frozen=True, slots=True)
class Manifests:
    prefix: str  # goes before a path in messages
    path: str
    units: tuple[Unit, ...]
    read: Callable[[File], bytes] = field(compare=False, repr=False)

    @property
    def files(self) -> Iterator[File]:
        return (file for unit in self.units for file in unit.files)

    @property
    def has_secrets(self) -> bool:
        return any(unit.has_secrets for unit in self.units)

    def emptiness(self) -> GitsyncError:
        cure = "to uninstall its objects, take it out of manifests"
        return GitsyncError(f"{self.prefix}{self.path or '.'} holds no Kubernetes object; {cure}")
