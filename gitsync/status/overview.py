"""The daemon's status, from its memory and its mirrors. No cluster is asked."""

import contextlib
import json
import shlex
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from gitsync.base.errors import Problem
from gitsync.base.text import without_credentials
from gitsync.engine.engine import Engine
from gitsync.model.approval_yaml import approval_text
from gitsync.model.cluster_state import Trouble
from gitsync.model.manifests import Json
from gitsync.model.snapshot import Key, Snapshot
from gitsync.rules.desired import Following
from gitsync.rules.needs import Missing
from gitsync.rules.situation import Situation
from gitsync.settings import Settings
from gitsync.sources.blame import TakesLonger
from gitsync.status import shared_rows
from gitsync.status.rows import LastLook, StatusRow, control_row, status_document, status_row

_FOR_BLAME = 0.5  # seconds; just after a start, a long history takes far longer to read


@dataclass(frozen=True)
class View:
    """The shard at one moment. A cluster's list of rows stays the same object for as long as it is the same."""

    snapshot: Snapshot
    troubles: dict[str, Trouble | None]
    by_cluster: dict[str, list[StatusRow]]
    problems: tuple[Problem, ...]

    @property
    def rows(self) -> list[StatusRow]:
        return list(chain.from_iterable(self.by_cluster.values()))


class _BlameIsSlow(Exception):
    def __init__(self, finish: Callable[[], object]) -> None:
        self.finish = finish


class Overview:
    """Keeps each cluster's rows until anything that they rest on changes. Safe across threads."""

    def __init__(self, engine: Callable[[], Engine]) -> None:
        self._engine = engine
        self._lock = threading.Lock()  # guards `_rows`, and lets readers that come together share the work
        self._rows: dict[str, tuple[object, list[StatusRow]]] = {}
        self._served: dict[str, tuple[list[StatusRow], bytes]] = {}  # replaced whole, by any thread

    def view(self, *, at_once: bool = False) -> View | None:
        """None until the fleet is loaded. With `at_once`, rows may lack the commit behind them, for the time being."""
        while True:
            try:
                return self._view(at_once)
            except _BlameIsSlow as slow:
                slow.finish()  # without the lock, for which the page would wait

    def _view(self, at_once: bool) -> View | None:
        engine = self._engine()
        if engine.publisher.snapshot is None:
            return None
        with self._lock:
            while True:
                with engine.performer.lock:  # the two are published together
                    snapshot, troubles = engine.observer.snapshot, engine.clusters.troubles()
                rows = dict(self._rows_of(engine, snapshot, list(troubles), at_once))
                if engine.observer.snapshot.serial == snapshot.serial:  # or old rows would be kept under a new basis
                    self._rows = rows
                    return View(snapshot, troubles, {name: rows[name][1] for name in rows}, engine.publisher.problems)

    def as_json(self) -> bytes:
        """The document of /api/v1/status. Each cluster's rows are encoded once, and kept compressed."""
        view, before, served = self.view(at_once=True), self._served, {}
        for name, rows in sorted(view.by_cluster.items()) if view else ():
            is_the_same = name in before and before[name][0] is rows
            served[name] = before[name] if is_the_same else (rows, zlib.compress(_encoded(rows)[1:-1], 1))
        self._served = served
        rest = {name: part for name, part in self._document(view).items() if name != "releases"}
        releases = b",".join(zlib.decompress(packed) for rows, packed in served.values() if rows)
        return b'%b,"releases":[%b]}' % (_encoded(rest)[:-1], releases)

    def events(self, view: View) -> list[Json]:
        engine = self._engine()
        return shared_rows.recent_events(engine.clusters, view.troubles, engine.recent_steps.newest_first())

    def _document(self, view: View | None) -> Json:
        engine = self._engine()
        for_the_page = {
            "unloadable": engine.publisher.unloadable,
            "repoFlags": _repo_flags(engine.settings),
            "hasJournal": bool(engine.settings.journal),
        }
        if view is None:
            return (
                status_document(None, [], engine.publisher.problems) | for_the_page | {"events": [], "allowDelete": []}
            )
        snapshot = view.snapshot
        errors = [*view.problems, *engine.clusters.problems(snapshot)]
        controls = (control_row(*pair) for pair in engine.clusters.controls(snapshot))
        warnings = engine.clusters.warnings(snapshot)
        document = status_document(snapshot, view.rows, errors, warnings, controls, time.time())
        approvals = list(map(approval_text, snapshot.fleet.allow_delete))
        return document | for_the_page | {"events": self.events(view), "allowDelete": approvals}

    def _rows_of(
        self, engine: Engine, snapshot: Snapshot, clusters: list[str], at_once: bool
    ) -> Iterator[tuple[str, tuple[object, list[StatusRow]]]]:
        results = engine.results
        # The bases first: what changes while the rows are made then shows as a change next time.
        bases = {
            name: (
                results,
                results.changes(name),
                engine.clusters.state(name),
                shared_rows.of_the_holder(engine.clusters, name),
            )
            for name in clusters
        }
        remaining, drift, outdated = results.remaining(), results.drift(), results.outdated()
        keys = {name: set(snapshot.keys(name)) for name in clusters if self._rows.get(name, (None,))[0] != bases[name]}
        for key in chain(remaining, outdated) if keys else ():
            keys.get(key.cluster, set()).add(key)
        outlooks = {key: results.outlook(key) for some in keys.values() for key in some}
        followed = {key: outlook.followed for key, outlook in outlooks.items()}
        blame, is_whole = partial(engine.sources.blame.of_what_is_followed, followed, snapshot.commit), True
        try:
            blamed = blame(_FOR_BLAME)
        except TakesLonger:
            if not at_once:
                raise _BlameIsSlow(blame) from None
            blamed, is_whole = {}, False

        def row(key: Key) -> StatusRow | None:
            found = remaining.get(key, ()), drift.get(key), results.health(key), results.checked_at(key)
            look = LastLook(*found, key in outdated, outlooks[key])
            return status_row(_situation(engine, snapshot, key, look.outlook.following), look, blamed.get(key))

        for name in clusters:
            if name in keys:
                rows = shared_rows.as_reported(list(filter(None, map(row, sorted(keys[name])))), bases[name][-1])
                before = self._rows.get(name, (None, []))[1]
                yield name, (bases[name] if is_whole else None, before if rows == before else rows)
            else:
                yield name, self._rows[name]


def _encoded(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), check_circular=False).encode()


def _situation(engine: Engine, snapshot: Snapshot, key: Key, following: Following | None) -> Situation:
    """With the key's valuesFrom as last read, if it has been."""
    s = engine.observer.situation(key, snapshot)
    s = replace(s, following=following) if following else s
    with contextlib.suppress(Missing):
        s, _ = engine.observer.ask_cached(lambda s: s.desired.digest, s)
    return s


def _repo_flags(settings: Settings) -> str:
    """What a command needs to read the same fleet."""
    given = {"repo": without_credentials(settings.repository), "ref": settings.ref, "path": settings.path}
    return " ".join(f"--{name} {shlex.quote(value)}" for name, value in given.items() if value)
