"""Keeps one cluster known: its records by a watch, and its identity, ledger and Lease by a heartbeat."""

import contextlib
import logging
import threading
from collections.abc import Callable
from typing import Protocol

from gitsync.base.errors import GitsyncError
from gitsync.base.logs import log
from gitsync.fleet.schema import Cluster
from gitsync.fleet.snapshot import ReleaseId
from gitsync.kube.connection import Connection
from gitsync.kube.lease import RENEW_EVERY
from gitsync.rules.situation import Access, Trouble
from gitsync.rules.steps import Code


class Neighbours(Protocol):
    def identified(self, link: "Link") -> None:
        """Returns once it is known whether another entry reaches the same cluster."""

    def twin_of(self, link: "Link") -> str | None: ...

    def in_use(self, link: "Link") -> bool:
        """Whether a step is being carried out through it."""

    def changed(self, cluster: str, release: ReleaseId | None) -> None:
        """None: anything about the cluster may have."""


class Link:
    """Each link has two threads of its own, so clusters start and fail independently."""

    def __init__(self, cluster: Cluster, connection: Connection, neighbours: Neighbours, *, live: bool) -> None:
        self.cluster = cluster
        self.connection = connection
        self.wants_lease = False
        self.listings = 0
        self.asked_for_identity = threading.Event()
        self._neighbours = neighbours
        self._live = live  # otherwise it reads once, and writes nothing
        self._beaten, self._listed, self._stopped = threading.Event(), threading.Event(), threading.Event()
        self._beat_error: str | None = None
        self._list_error: str | None = None
        self._writing_since: float | None = None
        self._claim_again = False
        self._relist = True
        self._end_watch: Callable[[], None] = lambda: None
        self._announcing = threading.Lock()
        self._announced: tuple[Trouble | None, Access] = (self.trouble, Access())

    def start(self) -> None:
        for loop in (self._heartbeat, self._watch):
            threading.Thread(target=loop, name=f"{self.cluster.name}{loop.__name__}", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._end_watch()
        self.connection.lease.release(for_good=True)
        self.connection.api.close()

    def resync(self) -> None:
        self.connection.forget()
        self._list_again()
        self._claim_again = True  # in case the ledger has been deleted

    def wait_until_tried(self) -> None:
        self._beaten.wait()
        self._listed.wait()

    @property
    def tried(self) -> bool:
        return self._beaten.is_set() and self._listed.is_set()

    @property
    def settled(self) -> bool:
        """Tried, and all who care have been told."""
        return self.tried and self._announced == (self.trouble, self.access) and not self._announcing.locked()

    @property
    def trouble(self) -> Trouble | None:
        if twin := self._neighbours.twin_of(self):
            return Trouble(Code.DUPLICATE_CLUSTER, f'the entry "{twin}" reaches the same cluster; fix a context')
        if error := self._beat_error or self._list_error:
            return Trouble(Code.CLUSTER_UNREACHABLE, error)
        if not self.tried:
            return Trouble(Code.CONNECTING, "connecting to the cluster")
        return self._wrong_cluster()

    @property
    def access(self) -> Access:
        lease = self.connection.lease
        writing = lease.held and self._writing_since == lease.acquired_at
        return Access(self._writing_since if writing else None, lease.other_holder, lease.contested)

    def announce(self, *, always: bool = False) -> None:
        with self._announcing:
            (was_trouble, was_access), now = self._announced, (self.trouble, self.access)
            if self._stopped.is_set() or not (always or now != self._announced):
                return
            self._announced = trouble, access = now
            if self._live:
                self._log(was_trouble, trouble, was_access, access)
            self._neighbours.changed(self.cluster.name, None)

    def _log(self, was_trouble: Trouble | None, trouble: Trouble | None, was: Access, access: Access) -> None:
        name = self.cluster.name
        if trouble and trouble != was_trouble and trouble.code is not Code.CONNECTING:
            log(logging.ERROR, trouble.reason, cluster=name, code=trouble.code)
        elif was_trouble and not trouble and was_trouble.code is not Code.CONNECTING:
            log(logging.INFO, "the cluster is back", cluster=name)
        if access.other_holder and access.other_holder != was.other_holder:
            log(logging.INFO, f"standing by: the Lease is held by {access.other_holder}", cluster=name)
        elif access.writing_since and was.other_holder:
            log(logging.INFO, "took the Lease", cluster=name)

    def _wrong_cluster(self) -> Trouble | None:
        named = self.connection.ledger.cluster
        if named in (None, self.cluster.name, self.cluster.previous_name):
            return None
        return Trouble(
            Code.WRONG_CLUSTER,
            f'its ledger says that this cluster is "{named}"; fix the context, or after a rename '
            f"add previousName: {named}",
        )

    def _heartbeat(self) -> None:
        identified = False
        while not self._stopped.is_set():
            try:
                if not identified:
                    self._identify()
                self._beat()
                identified, self._beat_error = True, None
            except (GitsyncError, OSError) as error:
                if identified:  # the watch of a frozen server only falls silent
                    self._list_error = str(error)
                    self._list_again()
                identified, self._beat_error = False, str(error)
            self._beaten.set()
            self.announce()
            if not self._live:
                return
            self._stopped.wait(RENEW_EVERY if identified else RENEW_EVERY / 2)

    def _identify(self) -> None:
        try:
            self.connection.identify()
        finally:
            self.asked_for_identity.set()
        self._neighbours.identified(self)
        if not self.access.writing_since:
            self.connection.ledger.load()

    def _beat(self) -> None:
        lease, ledger = self.connection.lease, self.connection.ledger
        wanted = self.wants_lease or self._neighbours.in_use(self)  # a suspension must not leave helm's lock behind
        if wanted and not (self._neighbours.twin_of(self) or self._wrong_cluster()):
            lease.renew()
        else:
            lease.release()
            lease.look()
        if not self.access.writing_since and self._live:
            self._reload_ledger()
        if lease.held and not self._wrong_cluster():
            if self._claim_again or ledger.cluster != self.cluster.name:
                self._claim_again = False
                ledger.claim(self.cluster.name)
            self._writing_since = lease.acquired_at

    def _reload_ledger(self) -> None:
        for release in self.connection.ledger.load():
            self._neighbours.changed(self.cluster.name, release)

    def _before_deletion(self) -> None:
        """Another replica has uninstalled something, and the ledger says from when its wave soaks."""
        if not self.access.writing_since:
            self._reload_ledger()

    def _list_again(self) -> None:
        self._relist = True
        self._end_watch()

    def _watch(self) -> None:
        version = ""
        while not self._stopped.is_set():
            if self._relist and not (version := self._list()):
                self._relist = True
            if not self._live:
                return
            with contextlib.suppress(GitsyncError):  # expired or cut off; if the cluster is down, the list says so
                while version and not (self._relist or self._stopped.is_set()):
                    version = self.connection.records.watch(version, self._opened, self._before_deletion, self._seen)
            if not (self._relist and version):
                self._relist = True
                self._stopped.wait(1)

    def _list(self) -> str:
        self._relist = False
        try:
            version, self._list_error = self.connection.records.list_all(), None
            self.listings += 1
        except (GitsyncError, OSError) as error:
            version, self._list_error = "", str(error)
        self._listed.set()
        self.announce(always=bool(version))
        return version

    def _opened(self, end_watch: Callable[[], None]) -> None:
        self._end_watch = end_watch
        if self._relist or self._stopped.is_set():
            end_watch()

    def _seen(self, release: ReleaseId) -> None:
        self._neighbours.changed(self.cluster.name, release)
