"""Moves what happens on the clusters whose Leases this process holds into their outboxes."""

import contextlib
import logging
import threading
import time
from dataclasses import dataclass, field, replace
from functools import partial

from gitsync.base.errors import GitsyncError
from gitsync.base.logs import describe, log
from gitsync.base.threads import side_by_side
from gitsync.engine.cluster_watch import ClusterWatch
from gitsync.engine.engine import Engine
from gitsync.engine.events import Event, HealthChanged, StepStopped, StepTaken
from gitsync.kube.outbox import Outbox
from gitsync.model.approval_yaml import approval_text
from gitsync.model.journal import Approved, Entry, Noted
from gitsync.model.schema import Approval
from gitsync.model.snapshot import Key
from gitsync.sources.git_history import Commit
from gitsync.status.journal.news import Sighting, news

_AFTER_A_FAILURE = 3.0  # seconds


@dataclass
class Book:
    """One cluster's part of the journal, for as long as one watch of it lasts."""

    fleet: str
    cluster: str
    watch: ClusterWatch
    outbox: Outbox
    since: float | None  # when the Lease was taken
    events: list[Event] = field(default_factory=list)  # that the outbox has yet to get
    basis: object = None  # of the last sighting that it has got
    error: str | None = None


class Recorder:
    """`hear` is for any thread, and `one_round` for one at a time. The public fields may be read by others."""

    def __init__(self, engine: Engine) -> None:
        self.books: dict[str, Book] = {}  # replaced, never changed
        self._engine = engine
        self._lock = threading.Lock()  # guards the two fields below
        self._heard: dict[str, tuple[ClusterWatch, list[Event]]] = {}
        self._homeless: list[str] = []  # entries about clusters that have gone, and their outboxes with them

    def hear(self, event: Event) -> None:
        if not isinstance(event, StepTaken | StepStopped | HealthChanged):
            return
        key, clusters = event.key if isinstance(event, HealthChanged) else event.step.key, self._engine.clusters
        watch = clusters.busy.get(key) or clusters.connected.get(key.cluster)
        if watch and (watch.access.writing_since or key in clusters.busy):
            with self._lock:
                self._heard.setdefault(key.cluster, (watch, []))[1].append(event)

    def homeless(self) -> list[str]:
        with self._lock:
            return list(self._homeless)

    def forget(self, delivered: set[str]) -> None:
        with self._lock:
            self._homeless = [line for line in self._homeless if line not in delivered]

    def one_round(self) -> float | None:
        """Returns the seconds after which to try again what has failed."""
        clusters = self._engine.clusters
        held = {name: watch for name, watch in clusters.connected.items() if watch.access.writing_since}
        sightings = {name: self._sighting(name, watch) for name, watch in held.items()}
        with self._lock:  # only now, so that no sighting has a step whose event is still to come
            heard, self._heard = self._heard, {}
        self._open_books({name: watch for name, (watch, _) in heard.items()} | held)
        for name, (_, events) in heard.items():
            self.books[name].events += events
        self._close_books()
        due = [(book, *sightings.get(name, (None, book.basis))) for name, book in self.books.items()]
        side_by_side(lambda one: self._record(*one), [one for one in due if one[0].events or one[0].basis != one[2]])
        return _AFTER_A_FAILURE if any(book.error for book in self.books.values()) else None

    def of_a_change(self, key: Key, commit: str) -> Commit | None:
        return self._engine.sources.blame.of_one(key, commit)

    def of_an_approval(self, approval: Approval) -> Approved:
        commit = self._engine.sources.past.approved_in(self._engine.observer.snapshot, approval)
        return Approved(entry=approval_text(approval), commit=commit and commit.id, by=commit and commit.author)

    def _sighting(self, name: str, watch: ClusterWatch) -> tuple[Sighting | None, object]:
        engine, state = self._engine, self._engine.clusters.state_if_connected(name)
        if not state or state.trouble or state.controls_unreadable:
            return None, None
        controls, given = watch.fleet_state.controls.with_what_was_given()
        busy = state.busy | {key.release for key in engine.clusters.busy if key.cluster == name}  # begun meanwhile
        state, labels = replace(state, busy=busy, controls=controls), watch.cluster.labels
        basis = state, labels, given, engine.results.changes(name)
        return Sighting(state, labels, given, engine.results.health, time.time()), basis

    def _open_books(self, watches: dict[str, ClusterWatch]) -> None:
        books = dict(self.books)
        for name, watch in watches.items():
            old, since = books.get(name), watch.access.writing_since
            if old and old.watch is watch and since in (None, old.since):
                continue
            if old and old.watch.fleet_state.uid != watch.fleet_state.uid:  # the name is another cluster's now
                self._leave(old)
                old = None
            fleet, events = watch.fleet, old.events if old else []
            outbox = Outbox(watch.client.api, fleet.state_namespace, fleet.name)  # another may have written to it
            books[name] = Book(fleet.name, name, watch, outbox, since, events)
        self.books = books

    def _close_books(self) -> None:
        """Of clusters that are no longer ours. Another holder delivers what their outboxes have."""
        shard, books = self._engine.clusters.shard, dict(self.books)
        for name, book in self.books.items():
            if name not in shard:
                self._leave(books.pop(name))
            elif not (book.events or book.watch.access.writing_since) and book.watch.access.other_holder:
                del books[name]
        self.books = books

    def _leave(self, book: Book) -> None:
        """The cluster may be gone for good, so what is left goes to Git directly."""
        entries, _ = self._news(book, None, book.outbox.noted)
        with self._lock:
            self._homeless += (*book.outbox.lines, *(entry.encode() for entry in entries))

    def _record(self, book: Book, seen: Sighting | None, basis: object) -> None:
        controls, before = book.watch.fleet_state.controls, book.error
        try:
            book.outbox.add(partial(self._news, book, seen))
            book.basis, book.error = None if book.events else basis, None  # the sighting of those keys is still due
            book.events = []
            if seen:
                with contextlib.suppress(GitsyncError):  # then their entries are made again, and are the same
                    controls.clear_away(seen.given)
        except Exception as error:
            book.error = describe(error, cluster=book.cluster)
        if book.error and not (before or book.watch.trouble):
            log(logging.WARNING, f"the journal's entries cannot be kept yet: {book.error}", cluster=book.cluster)

    def _news(self, book: Book, seen: Sighting | None, noted: Noted) -> tuple[list[Entry], Noted]:
        return news(noted, fleet=book.fleet, cluster=book.cluster, events=book.events, seen=seen, authors=self)
