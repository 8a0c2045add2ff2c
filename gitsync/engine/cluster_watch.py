"""Keeps one cluster known: its records by a watch, and its identity, ledger, controls and Lease by a heartbeat.

Each cluster has two alarms of its own, so clusters start and fail independently. One repeats `beat`. The other repeats
`follow` until a watch runs, and the end of that watch sets it again. Each of those does one round and returns the
pause before the next, so a test can run them in any order.
"""

import contextlib
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

from gitsync.base.alarms import Alarm
from gitsync.base.clock import Clock
from gitsync.base.errors import GitsyncError
from gitsync.base.logs import describe
from gitsync.base.threads import AnswerCache
from gitsync.engine.events import Event, Notice, ReportRead
from gitsync.engine.inspector import Inspector
from gitsync.engine.observer import Observer
from gitsync.engine.sweep import Sweep
from gitsync.kube.api import KubeError, NoAnswer
from gitsync.kube.client import Clients
from gitsync.kube.config import Context
from gitsync.kube.fleet_state import FleetState
from gitsync.kube.lease import RENEW_EVERY
from gitsync.kube.object_watches import ObjectWatches
from gitsync.kube.pod_watches import PodWatches
from gitsync.kube.watches import TOO_SHORT, Watch
from gitsync.model.cluster_state import Access, Trouble
from gitsync.model.codes import Code
from gitsync.model.control import Control, ControlKind
from gitsync.model.release_input import ClusterValues
from gitsync.model.schema import Cluster, Fleet, Options
from gitsync.model.snapshot import Key, ReleaseId
from gitsync.release.cluster_reader import ClusterReader
from gitsync.release.health_reader import HealthReader, Watches
from gitsync.release.render import Renderer
from gitsync.rules.backoff import Schedule
from gitsync.rules.needs import ReadValues
from gitsync.rules.situation import Situation

_HEALTHY = 10.0  # seconds; a watch that lasts so long ends the back-off
_MOST_BEATS = 40  # a second, for all clusters together; each costs over a millisecond of the one core


CONNECTING = Trouble(Code.CONNECTING, "connecting to the cluster")


@dataclass(frozen=True, slots=True)
class Announced:
    trouble: Trouble | None = CONNECTING
    access: Access = field(default_factory=Access)
    warning: str | None = None


def news_between(before: Announced, now: Announced) -> list[tuple[int, str, Code | None]]:
    """The level, message and code of each notice that this change calls for."""
    news: list[tuple[int, str, Code | None]] = []
    if now.trouble and now.trouble not in (before.trouble, CONNECTING):
        news.append((logging.ERROR, now.trouble.reason, now.trouble.code))
    elif not now.trouble and before.trouble not in (None, CONNECTING):
        news.append((logging.INFO, "the cluster is back", None))
    if now.access.other_holder and now.access.other_holder != before.access.other_holder:
        news.append((logging.INFO, f"standing by: the Lease is held by {now.access.other_holder}", None))
    elif now.access.writing_since and before.access.other_holder:
        news.append((logging.INFO, "took the Lease", None))
    if now.warning and not before.warning:
        news.append((logging.WARNING, now.warning, None))
    elif before.warning and not (now.warning or now.trouble):
        news.append((logging.INFO, "Helm's records are being watched again", None))
    return news


class Role(Enum):
    READ_ONCE = auto()  # `plan`, `status`
    WATCH = auto()  # `status --wait`
    SYNC = auto()
    DAEMON = auto()

    @property
    def writes(self) -> bool:
        return self in (Role.SYNC, Role.DAEMON)


# Between lists, while the watch fails. `status --wait` may have no right to watch, and someone is waiting for it.
_BACKOFF = dict.fromkeys(Role, Schedule(0.8, 30)) | {Role.WATCH: Schedule(0.8, 4), Role.READ_ONCE: Schedule(0, 0)}


class AllWatches(Protocol):
    """What one watch needs from the set of all of them."""

    def identified(self, watch: "ClusterWatch") -> None:
        """Returns once it is known whether another entry reaches the same cluster."""

    def twin_of(self, watch: "ClusterWatch") -> str | None: ...

    def count(self) -> int:
        """How many clusters are connected."""

    def in_use(self, watch: "ClusterWatch") -> bool:
        """Whether a step is being carried out through it."""

    def changed(self, cluster: str, release: ReleaseId | None) -> None:
        """None stands for the cluster's trouble, Lease or controls."""

    def fetch_wanted(self) -> None:
        """Someone who has written to the cluster may know of a newer commit."""

    def object_changed(self, key: Key) -> None:
        """One that the release waits for, or that is or was not ready."""

    def changes_missed(self, cluster: str, pause: float) -> None:
        """A watch of objects has failed, and a sweep after that many seconds is to start it again."""

    def options_of(self, key: Key) -> Options | None:
        """None for a release that is not wanted."""

    def expected_absence(self, name: str, *, was_read: bool) -> Trouble | None:
        """Why it is no news that the cluster does not answer, if so."""

    def values(self, need: ReadValues) -> ClusterValues: ...

    def notify(self, event: Event) -> None: ...


class ClusterWatch:
    def __init__(
        self, cluster: Cluster, context: Context, fleet: Fleet, all_watches: AllWatches, role: Role, clock: Clock
    ) -> None:
        self.fleet = fleet
        self.clients = Clients(context)
        self.client = self.clients.own
        self.fleet_state = FleetState(
            self.client.api,
            fleet,
            self._release_changed,
            self._controls_changed,
            all_watches.fetch_wanted,
            self._report_changed,
        )
        self.watches = Watches(
            ObjectWatches(self.client, self), PodWatches(self.client, self.object_changed), role is Role.DAEMON
        )
        self.sweep = Sweep(self.client, self.fleet_state.records)
        self.asked_for_identity = threading.Event()
        self.stopped = False
        self._cache = AnswerCache()  # replaced at each resync
        self._all_watches = all_watches
        self._role = role
        self._clock = clock
        # Set from outside, and read by the heartbeat.
        self.cluster = cluster
        self._wants_lease = self._retired = False
        # The heartbeat's own.
        self._identified = self._beaten = False
        self._beat_error: str | None = None
        self._writing_since: float | None = None
        # The follower's own. Others may set `_relist` and close `_watch`; the heartbeat may set `_list_error`.
        self._listed, self._relist = False, True
        self._list_error: str | None = None
        self._version = ""
        self._watch: Watch | None = None
        self._watching_since: float | None = None
        self._watch_error: str | None = None
        self._failures = 0
        # What the rest of gitsync sees changes only in `announce`, so it is told of every state that it can see.
        self._announcing = threading.Lock()
        self._announced = Announced()
        self._tried = threading.Event()
        self._next_beat: Alarm = Alarm(lambda: self._run(self.beat, self._next_beat))
        self._next_follow: Alarm = Alarm(lambda: self._run(self.follow, self._next_follow))

    def start(self, delay: float = 0) -> None:
        self._next_beat.set(delay)
        self._next_follow.set(delay)

    def stop(self) -> None:
        """Frees the Lease, which kills any helm that runs under it, and ends the rounds and the watches."""
        self.stopped = True
        self.fleet_state.lease.release(for_good=True)
        self.watches.objects.stop()
        self.watches.pods.stop()
        for client in self.clients.all():
            client.api.close()
        self._tried.set()
        self.asked_for_identity.set()

    def retire(self) -> None:
        """Has the heartbeat stop it, as soon as no step is being carried out through it."""
        self._retired = True
        self._next_beat.hurry()

    def configure(self, cluster: Cluster, *, wants_lease: bool) -> None:
        if (cluster, wants_lease) != (self.cluster, self._wants_lease):
            self.cluster, self._wants_lease = cluster, wants_lease
            if self._beaten:
                self._next_beat.hurry()

    def check_reachable(self) -> None:
        """Has the heartbeat try the cluster now, instead of at its next turn."""
        self._next_beat.hurry()

    def resync(self) -> None:
        """Reads again what no watch would tell us of, and writes the ledger again if it has been deleted."""
        for client in self.clients.all():
            client.objects.forget()
        self._cache = AnswerCache()
        self._list_again()
        if self.access.writing_since and not self.trouble:
            with contextlib.suppress(GitsyncError):  # the heartbeat will say why
                self.fleet_state.ledger.claim(self.cluster.name)

    def inspector(
        self, s: Situation, renderer: Renderer, observer: Observer, *, may_defer_render: bool = False
    ) -> Inspector[ClusterReader]:
        records, health = self.fleet_state.records, self.health_reader
        reader = ClusterReader(
            s,
            self.clients,
            records,
            renderer,
            observer.past,
            health,
            self._all_watches.values,
            may_defer_render=may_defer_render,
        )
        return Inspector(reader, observer, self._cache)

    @property
    def health_reader(self) -> HealthReader:
        watches = self.watches if self._role.writes else None
        return HealthReader(self.clients, self.fleet_state.records, self._cache, watches)

    def wait_until_tried(self) -> None:
        self._tried.wait()

    @property
    def settled(self) -> bool:
        """True once the cluster has been tried, and all who care have been told how that went."""
        return self._tried.is_set() and self._announced == self._current() and not self._announcing.locked()

    @property
    def trouble(self) -> Trouble | None:
        return self._announced.trouble

    @property
    def warning(self) -> str | None:
        """Why changes to the cluster's releases are seen late."""
        return self._announced.warning

    @property
    def access(self) -> Access:
        """Our right to write, as of now. The announced one can be stale, since a Lease runs out by itself."""
        lease = self.fleet_state.lease
        writing = lease.held and self._writing_since == lease.acquired_at
        return Access(self._writing_since if writing else None, lease.other_holder, lease.contested)

    def beat(self) -> float:
        """Finds out which cluster this is, and renews or reads its Lease."""
        if self._retired and not self._all_watches.in_use(self):
            self.stop()
            return 0
        was_known, pause = self._identified, max(RENEW_EVERY, self._all_watches.count() / _MOST_BEATS)
        try:
            if not self._identified:
                self._identify()
            self.fleet_state.controls.load()  # first, so that no step is taken under the Lease without them
            self._tend_lease(pause)
            if self._beat_error:
                self._next_follow.hurry()
            self._identified, self._beat_error = True, None
        except Exception as error:
            self._identified, self._beat_error = False, describe(error, cluster=self.cluster.name)
            if was_known:  # the watch of a frozen server only falls silent
                self._list_error = self._beat_error
                self._list_again()
            for client in self.clients.all() if isinstance(error, NoAnswer) else ():
                client.api.give_up()
        self._beaten = True
        self.announce()
        return self._clock.jitter(pause if self._identified else pause / 2)

    def follow(self) -> float | None:
        """Lists Helm's records if need be, and starts a watch of them. Returns None if that runs."""
        if self._relist and not self._list():
            return self._back_off()
        if self._role is Role.READ_ONCE:
            return 0
        try:
            self._watch = watch = self.fleet_state.records.watch(self._version, self._ended, self._before_an_uninstall)
        except Exception as error:
            return self._after_a_watch(error)
        self._watching_since = self._clock.monotonic()
        if self._relist or self.stopped:
            watch.close()
        watch.start()
        return None

    def announce(self) -> None:
        """Makes the present trouble, access and warning known, if they are new."""
        with self._announcing:
            before, now = self._announced, self._current()
            if self.stopped or now == before:
                return
            self._announced = now
            if not self._retired:
                is_expected = self._all_watches.expected_absence(self.cluster.name, was_read=self._listed)
                for level, message, code in () if is_expected else news_between(before, now):
                    self._all_watches.notify(Notice(level, message, self.cluster.name, code=code))
                if (now.trouble, now.access) != (before.trouble, before.access):
                    self._all_watches.changed(self.cluster.name, None)
            if now.trouble != CONNECTING:
                self._tried.set()

    # The `Listener` of the watches of objects.

    def options_of(self, release: ReleaseId) -> Options | None:
        return self._all_watches.options_of(Key(self.cluster.name, *release)) if self.watches.lasting else None

    def object_changed(self, release: ReleaseId) -> None:
        self._all_watches.object_changed(Key(self.cluster.name, *release))

    def changes_missed(self, pause: float) -> None:
        self._all_watches.changes_missed(self.cluster.name, pause)

    def _run(self, one_round: Callable[[], float | None], the_next: Alarm) -> None:
        pause = None if self.stopped else one_round()
        if pause is not None and self._role is not Role.READ_ONCE:
            the_next.set(pause)

    def _current(self) -> Announced:
        trouble, warning = self._current_trouble(), None
        since = self._watching_since
        recovered = since is not None and self._clock.monotonic() - since >= _HEALTHY
        if self._watch_error and not (trouble or recovered):
            longest = _BACKOFF[self._role].longest
            warning = f"cannot watch Helm's records, so changes are seen up to {longest:g}s late: {self._watch_error}"
        return Announced(trouble, self.access, warning)

    def _current_trouble(self) -> Trouble | None:
        if twin := self._all_watches.twin_of(self):
            return Trouble(Code.DUPLICATE_CLUSTER, f'the entry "{twin}" reaches the same cluster; fix a context')
        if error := self._beat_error or (self._beaten and self._list_error):
            return Trouble(Code.CLUSTER_UNREACHABLE, error)
        return self._wrong_cluster() if self._beaten and self._listed else CONNECTING

    def _wrong_cluster(self) -> Trouble | None:
        named = self.fleet_state.ledger.cluster
        if named in (None, self.cluster.name, self.cluster.previous_name):
            return None
        return Trouble(
            Code.WRONG_CLUSTER,
            f'its ledger says that this cluster is "{named}"; fix the context, or after a rename '
            f"add previousName: {named}",
        )

    def _identify(self) -> None:
        try:
            self.fleet_state.identify()
        finally:
            self.asked_for_identity.set()
        self._all_watches.identified(self)
        if not self.access.writing_since:
            self.fleet_state.ledger.load()

    def _tend_lease(self, next_in: float) -> None:
        lease, ledger = self.fleet_state.lease, self.fleet_state.ledger
        wanted = self._wants_lease or self._all_watches.in_use(self)  # a suspension must not leave helm's lock behind
        if wanted and not (self._all_watches.twin_of(self) or self._wrong_cluster()):
            lease.renew(next_in)
        else:
            lease.release()
            lease.look()
        if not self.access.writing_since and self._role is not Role.READ_ONCE:
            ledger.load()
        if not self.access.writing_since and self._role.writes:
            self.fleet_state.report.load()
        if lease.held and not self._wrong_cluster():
            if ledger.cluster != self.cluster.name:
                ledger.claim(self.cluster.name)
            self._writing_since = lease.acquired_at

    def _list(self) -> bool:
        self._relist = False
        try:
            self._version = self.fleet_state.records.list_all()
        except Exception as error:
            self._relist, self._list_error = True, describe(error, cluster=self.cluster.name)
            self.announce()
            return False
        if self._list_error:  # the cluster was down, which is not the watch's fault
            self._failures, self._watch_error = 0, None
        is_first, self._listed, self._list_error = not self._listed, True, None
        self.announce()
        if is_first and self._beat_error:  # the trouble stays as announced, but its releases count from now on
            self._all_watches.changed(self.cluster.name, None)
        return True

    def _list_again(self) -> None:
        self._relist = True
        if watch := self._watch:
            watch.close()

    def _back_off(self) -> float:
        self._relist = True
        self._failures += 1
        return self._clock.jitter(_BACKOFF[self._role].delay(self._failures - 1))

    def _ended(self, error: Exception | None) -> None:
        assert self._watch
        self._version = self._watch.version
        self._next_follow.set(self._after_a_watch(error))

    def _after_a_watch(self, error: Exception | None) -> float:
        """Notes how a watch has ended. Returns the pause before the next."""
        since, self._watching_since = self._watching_since, None
        lasted = 0 if since is None else self._clock.monotonic() - since
        if lasted >= _HEALTHY:
            self._failures, self._watch_error = 0, None
        if self._relist or self.stopped or (not error and lasted >= TOO_SHORT):
            return 0  # we ended it ourselves, or the server did at its time
        why = describe(error, cluster=self.cluster.name) if error else "the server ends each watch at once"
        status = error.status if isinstance(error, KubeError) else 0
        if status == 403 or (self._failures and status != 410):  # one failure is common, and so is an expired watch
            self._watch_error = self._watch_error or why
            self.announce()
        return self._back_off()

    def _before_an_uninstall(self) -> None:
        """Reads the ledger when another replica has uninstalled something. It says from when that wave soaks."""
        if not self.access.writing_since:
            self.fleet_state.ledger.load()

    def _controls_changed(self, changed: set[Control], any_may_have: bool) -> None:
        if self._retired:
            return
        new = changed.intersection(self.fleet_state.controls.given) if changed else changed
        for control in sorted(changed, key=lambda one: one.at):
            is_new = control in new
            if is_new or control.kind in (ControlKind.PAUSE, ControlKind.ROLLBACK):
                news = f"{control.release} is {'' if is_new else 'no longer '}{control}"
                self._all_watches.notify(Notice(logging.INFO, news, self.cluster.name))
        releases = {None} if any_may_have else {control.only_release for control in changed}
        for release in () if self.trouble else releases:
            self._all_watches.changed(self.cluster.name, release)

    def _report_changed(self) -> None:
        self._all_watches.notify(ReportRead())

    def _release_changed(self, release: ReleaseId) -> None:
        if not (self.trouble or self._retired):  # the end of a trouble is announced for all releases at once
            self._all_watches.changed(self.cluster.name, release)
