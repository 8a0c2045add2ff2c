"""Every repository, remote chart and hub that the fleet names, each polled on its own, and snapshots made of them."""

import re
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeAlias

from gitsync import mirror
from gitsync.base import process
from gitsync.base.errors import FetchFailed, GitsyncError, NotFetchedYet, Problem
from gitsync.base.text import timestamp, without_credentials
from gitsync.fleet.discovery import Discover, as_given
from gitsync.fleet.inputs import ProfileRepo, TwoRoundCache
from gitsync.fleet.loader import NO_REVIEW, Loader, Review
from gitsync.mirror import Mirror, Refs, Tree
from gitsync.model.hubs import ClusterSource, Discovered
from gitsync.model.release_input import Chart
from gitsync.model.schema import ChartSpec
from gitsync.model.snapshot import Branch, ReleaseId, Snapshot, SourceKind, SourceState
from gitsync.settings import Settings
from gitsync.sources.blame import Blame, Trees
from gitsync.sources.candidates import Candidates
from gitsync.sources.chart_cache import ChartCache
from gitsync.sources.git_charts import find_chart
from gitsync.sources.past import Past
from gitsync.sources.past_sources import PastSources
from gitsync.sources.poller import Poller, Reading
from gitsync.sources.remote_charts import RemoteCharts, RemoteRef, Resolved, RunHelm
from gitsync.sources.signatures import Signatures
from gitsync.sources.versions import Tags

_WEEK = 7 * 86400
_MOST_WATCHED = 16  # repositories on this machine; each takes threads and descriptors, and any others are only polled


class Hub(Protocol):
    """One entry of clustersFrom."""

    def use(self, files: Snapshot) -> None:
        """Takes the newest fleet.yaml and clusters/, which say how to reach the hub."""

    def read(self) -> tuple[Discovered, ...]: ...

    def close(self) -> None: ...


# Its last argument is what to call when the hub has news.
OpenHub: TypeAlias = Callable[[ClusterSource, Snapshot, Callable[[], None]], Hub]


@dataclass
class _Source:
    poller: Poller[Any]
    kind: SourceKind
    mirror: Mirror | None = None
    stop_watching: Callable[[], None] | None = None
    hub: Hub | None = None


class Sources:
    """`load` and `prune` belong to one thread; the rest is safe across threads."""

    def __init__(
        self, settings: Settings, helm: RunHelm, open_hub: OpenHub | None = None, *, lasting: bool = False
    ) -> None:
        process.find("git", "install Git 2.31 or later")
        self.cache = ChartCache(settings.cache_dir / "charts")
        self.changed = threading.Event()  # a fetch has ended since the last load
        self.tags = Tags(helm, self.cache)
        self.signatures = Signatures(settings.allowed_signers) if settings.allowed_signers else None
        self._settings = settings
        self._open_hub = open_hub
        self._lasting = lasting
        self._remote = RemoteCharts(helm, self.cache, settings.cosign_keys, lambda ref: self.refresh([str(ref)]))
        self._sources: dict[str, _Source] = {}
        self._loader = Loader()
        self._seen_charts = TwoRoundCache()
        self._view = _View(self, self._seen_charts)
        self._trees: Trees = {}  # of the last load of the configured repository
        self.head: str | None = None  # its newest commit, even if that cannot be loaded
        self.blame = Blame(lambda: self._trees)
        past_charts = RemoteCharts(helm, self.cache, settings.cosign_keys, lambda _: None)
        self._past_sources = PastSources(settings, past_charts, self.tags)
        self.past = Past(self._past_sources)
        self.candidates = Candidates(self.past, self._past_sources, self.signatures)

    def load(
        self,
        root: Tree | None = None,
        review: Review = NO_REVIEW,
        discover: Discover | None = None,
        only: ReleaseId | None = None,
    ) -> Snapshot:
        """A snapshot of the given tree or of the configured repo, with what has been fetched so far.

        With `discover`, no hub is asked. With `only`, no other release is resolved.
        """
        self.changed.clear()
        self._seen_charts.next_round()
        view = self._view = _View(self, self._seen_charts)
        settings = self._settings
        tree = root or view.tree(settings.repository, settings.ref, settings.path)
        if not root:
            view.trees.clear()
            self._trees, self.head = {**self._trees, None: tree}, tree.commit
            tree = view.signed(None, without_credentials(settings.repository), tree)
        if self.signatures:  # an include without a tenant is trusted as the fleet is
            view.must_be_signed = {
                (one.git, one.ref) for one in self._loader.frame(tree).fleet.include if not one.tenant
            }
        own = "" if root else without_credentials(settings.repository)
        discover = discover or (view.discover if self._open_hub else as_given())
        snapshot = self._loader.load(tree, own, view, only, review, discover=discover)
        if not root:
            self.blame.use(snapshot.discovered.values())
            self._trees = {None: tree, **view.trees}
        stale = [
            Problem(None, None, f"{reading.error} (stale: using what was fetched at {timestamp(reading.fetched_at)})")
            for reading in view.readings.values()
            if reading.error and reading.value is not None
        ]
        stale += [Problem(None, None, report) for report in view.unsigned.values()]
        pulled = {name: r.value for name, r in view.readings.items() if isinstance(r.value, Resolved)}
        states = {
            name: SourceState(
                r.fetched_at,
                r.error or view.unsigned.get(name),
                self._sources[name].kind,
                name in pulled and pulled[name].from_cache,
            )
            for name, r in view.readings.items()
        }
        warnings = tuple(
            Problem(None, None, f"{name} was published again with other content, which replaces the cached copy")
            for name, resolved in pulled.items()
            if resolved.republished
        )
        return replace(
            snapshot,
            sources=states,
            pulled={name: resolved.chart for name, resolved in pulled.items()},
            trees={None: tree, **view.trees, **view.instead},
            stand_ins=tuple(view.stand_ins),
            problems=(*snapshot.problems, *stale),
            warnings=(*snapshot.warnings, *warnings, *_empty_shard(snapshot, settings)),
        )

    def load_when_fetched(
        self,
        root: Tree | None = None,
        review: Review = NO_REVIEW,
        discover: Discover | None = None,
        only: ReleaseId | None = None,
    ) -> Snapshot:
        while True:
            try:
                snapshot = self.load(root, review, discover, only)
                if not self.busy:  # with a first fetch, or with healing what this load found damaged
                    return snapshot
            except GitsyncError:
                if not self.busy:
                    raise
            self.changed.wait(0.02)

    def tree(self, ref: str | None) -> Tree:
        """The fleet's folder at a ref of its repository, which has been fetched."""
        return self._view.tree(self._settings.repository, ref, self._settings.path)

    def short_ref(self, branch: Branch, head: str) -> str | None:
        """The short name of the branch or tag that is followed. None if it is pinned to a commit."""
        url, ref = branch or (self._settings.repository, self._settings.ref)
        own = self._sources.get(without_credentials(url))
        if ref in (None, "HEAD"):
            ref = own.mirror.default_branch if own and own.mirror else None
        return re.sub("^refs/(heads|tags)/", "", ref) if ref and not head.startswith(ref) else None

    @property
    def busy(self) -> bool:
        return any(source.poller.busy for source in list(self._sources.values())) or self.changed.is_set()

    def refresh(self, names: Iterable[str], since: float = float("inf")) -> None:
        """Fetches these sources, unless a fetch of them began since then."""
        for name in names:
            if source := self._sources.get(name):
                source.poller.poke(since)

    def refresh_repositories(self) -> None:
        self.refresh([name for name, source in list(self._sources.items()) if source.mirror])

    def refresh_hubs(self) -> None:
        self.refresh([name for name, source in list(self._sources.items()) if source.hub])

    def prune(self, snapshot: Snapshot) -> None:
        """Lets go of what the last load did not use. A broken file may hide a use, so then nothing goes."""
        if not snapshot.unreadable_profiles:
            for name in self._sources.keys() - self._view.readings.keys():
                _close(self._sources.pop(name))
            mirror.remove_unused(self._settings.cache_dir / "mirrors", 0 if self._lasting else _WEEK)
        self.cache.prune(self._view.charts)

    def close(self) -> None:
        self._past_sources.close()
        for source in list(self._sources.values()):
            _close(source)

    def repository(self, url: str) -> _Source:
        name = without_credentials(url)
        if name not in self._sources:
            settings = self._settings
            poke = partial(self.refresh, [name])
            copy = Mirror(url, settings.cache_dir / "mirrors", settings.fetch_timeout, on_damage=poke)
            stop_watching = self._watch(url, poke)
            poller = Poller(copy.fetch, settings.interval, min(settings.interval, 10), self.changed.set)
            self._sources[name] = _Source(poller, SourceKind.GIT, copy, stop_watching)
        return self._sources[name]

    def remote_chart(self, ref: RemoteRef) -> _Source:
        if str(ref) not in self._sources:
            interval = None if ref.exact else self._settings.resync
            retry = min(self._settings.interval, self._settings.resync)
            poller = Poller(partial(self._remote.resolve, ref), interval, retry, self.changed.set)
            self._sources[str(ref)] = _Source(poller, SourceKind.PINNED_CHART if ref.exact else SourceKind.CHART_RANGE)
        return self._sources[str(ref)]

    def hub(self, entry: ClusterSource, files: Snapshot) -> _Source:
        if (source := self._sources.get(str(entry))) and source.hub:
            source.hub.use(files)
            return source
        assert self._open_hub
        hub, interval = self._open_hub(entry, files, partial(self.refresh, [str(entry)])), self._settings.interval
        poller = Poller(hub.read, interval, min(interval, 10), self.changed.set)
        return self._sources.setdefault(str(entry), _Source(poller, SourceKind.HUB, stop_watching=hub.close, hub=hub))

    def _watch(self, url: str, on_push: Callable[[], None]) -> Callable[[], None] | None:
        watched = sum(bool(source.mirror and source.stop_watching) for source in list(self._sources.values()))
        if self._lasting and watched < _MOST_WATCHED and (git_dir := mirror.local_git_dir(url)):
            from gitsync.sources.push_watch import PushWatch  # only the daemon pays for this import

            return PushWatch(git_dir, on_push).stop
        return None


class _View:
    """The sources as one load sees them. Each is pinned at its first use, so content and time of fetch agree."""

    def __init__(self, sources: Sources, seen_charts: TwoRoundCache) -> None:
        self.readings: dict[str, Reading[Any]] = {}
        self.charts: set[str] = set()
        self.trees: dict[Branch, Tree] = {}
        self.instead: dict[Branch, Tree] = {}
        self.must_be_signed: set[Branch] = set()
        self.unsigned: dict[str, str] = {}  # a report for each repository whose newest commit is not followed
        self.stand_ins: dict[Branch, Tree] = {}  # and what is followed in its place
        self._checked: set[str] = set()  # the newest commits of those branches, which a release may name in another way
        self._sources = sources
        self._seen_charts = seen_charts

    def tree(self, url: str, ref: str | None, folder: str = "") -> Tree:
        if not folder and (edited := self.instead.get((url, ref))):
            return edited
        source = self._sources.repository(url)
        assert source.mirror
        refs: Refs = self._read(source.mirror.name, source)
        tree = source.mirror.tree(refs, self._sources.tags.resolve(url, refs, ref), folder)
        must_be_signed = (url, ref) in self.must_be_signed or tree.commit in self._checked
        self.trees[url, ref] = self.signed((url, ref), source.mirror.name, tree) if must_be_signed else tree
        return self.trees[url, ref]

    def signed(self, branch: Branch, name: str, head: Tree) -> Tree:
        """The newest commit that may be followed."""
        if not self._sources.signatures:
            return head
        self._checked.add(head.commit)
        tree, report = self._sources.signatures.followed(branch, name, head)
        if report:
            self.unsigned[name], self.stand_ins[branch] = report, tree
        return tree

    def use(self, url: str, ref: str | None, tree: Tree) -> None:
        self.instead[url, ref] = tree

    def chart(self, spec: ChartSpec | None, home: ProfileRepo) -> Chart:
        chart = find_chart(spec, home, self.tree, self._remote_chart, self._seen_charts)
        self.charts.add(chart.id)
        return chart

    def discover(self, entry: ClusterSource, files: Snapshot) -> tuple[Discovered, ...]:
        found: tuple[Discovered, ...] = self._read(str(entry), self._sources.hub(entry, files))
        return found

    def _remote_chart(self, ref: RemoteRef) -> Chart:
        chart: Chart = self._read(str(ref), self._sources.remote_chart(ref)).chart
        self.charts.add(chart.id)
        return chart

    def _read(self, name: str, source: _Source) -> Any:
        reading = self.readings.setdefault(name, source.poller.reading)
        if reading.value is not None:
            return reading.value
        if reading.error:
            raise FetchFailed(reading.error)
        raise NotFetchedYet(f"{name} is being fetched")


def _empty_shard(snapshot: Snapshot, settings: Settings) -> list[Problem]:
    is_empty = not any(settings.clusters.matches(one.all_labels) for one in snapshot.clusters.values())
    if is_empty and snapshot.clusters and not snapshot.unreadable_clusters:
        return [Problem(None, None, f"the setting clusters, {settings.clusters}, matches no cluster; check it")]
    return []


def _close(source: _Source) -> None:
    source.poller.stop()
    if source.stop_watching:
        source.stop_watching()
    if source.mirror:
        source.mirror.close()
