"""The files and charts that one load reads, each parsed once and remembered for the next load."""

import contextlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from gitsync.base.errors import FileError, GitsyncError
from gitsync.base.goyaml import to_json
from gitsync.fleet import slips
from gitsync.fleet.release_input import Chart
from gitsync.fleet.schema import ChartSpec
from gitsync.fleet.values import MARKER, EncryptedValues, PlainValues, read_layer
from gitsync.git.tree import Tree

T = TypeVar("T")


class SourceView(Protocol):
    """Every source as it stood at one moment. Raises `NotFetchedYet` for a new one, and never blocks."""

    def tree(self, url: str, ref: str | None) -> Tree: ...

    def chart(self, spec: ChartSpec, home: Tree) -> Chart: ...


@dataclass(frozen=True, slots=True)
class ProfileRepo:
    """The repository that holds a profile. Its `prefix` goes before file names in messages."""

    tree: Tree
    source: str
    prefix: str = ""


class TwoRoundCache:
    """A cache that keeps what the last two rounds used, and so stays as large as the fleet."""

    def __init__(self) -> None:
        self._now: dict[Hashable, Any] = {}
        self._before: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._now:
            self._now[key] = self._before[key] if key in self._before else make()
        result: T = self._now[key]
        return result

    def next_round(self) -> None:
        self._before, self._now = self._now, {}


class Inputs:
    def __init__(self, sources: SourceView, parsed: TwoRoundCache) -> None:
        self._sources = sources
        self._parsed = parsed
        self._charts: dict[tuple[str, ChartSpec], Chart | GitsyncError] = {}

    def chart(self, spec: ChartSpec, home: ProfileRepo) -> Chart:
        found = self._charts.get((home.prefix, spec))
        if found is None:
            try:
                found = self._sources.chart(spec, home.tree)
            except GitsyncError as error:
                found = error
            self._charts[home.prefix, spec] = found
        if isinstance(found, GitsyncError):
            raise found.with_traceback(None)
        return found

    def values(self, path: str, blob: str, home: ProfileRepo) -> tuple[PlainValues | EncryptedValues, bool]:
        """The file as a layer, and whether it holds anything to substitute."""
        name = home.prefix + path

        def read() -> tuple[PlainValues | EncryptedValues, bool] | FileError:
            try:
                layer = read_layer(home.tree.store.read(blob, name), name)
            except FileError as error:
                return FileError(str(error), error.line, name)
            return layer, isinstance(layer, PlainValues) and MARKER in to_json(layer.values)

        found = self._parsed.get(("values", name, blob), read)
        if isinstance(found, FileError):
            raise found.with_traceback(None)
        return found

    def mistyped_variables(self, path: str, blob: str, home: ProfileRepo) -> list[str]:
        """Searches a values file. An encrypted or broken one has none."""

        def search() -> list[str]:
            with contextlib.suppress(GitsyncError):
                if isinstance(layer := self.values(path, blob, home)[0], PlainValues):
                    return slips.mistyped_variables(to_json(layer.values))
            return []

        return self._parsed.get(("mistyped", blob), search)
