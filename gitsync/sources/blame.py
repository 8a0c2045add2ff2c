"""Finds the commit that last changed what is wanted for a key.

It loads the fleet at a commit and at its parent, and compares the claims, as the daemon does at each push. So a commit
that edits another release in the same file, or only a comment, is not blamed. Nothing is fetched for that: a chart from
a registry counts by how it is named, and while one repository is walked back, the others stay as they are now.
"""

import contextlib
import math
import posixpath
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import accumulate
from typing import TypeAlias

from gitsync.base.errors import GitsyncError
from gitsync.base.logs import describe
from gitsync.fleet.discovery import as_given
from gitsync.fleet.inputs import TwoRoundCache
from gitsync.fleet.loader import BrokenFleet, Loader, NoFleet
from gitsync.mirror import Tree
from gitsync.model.candidate import Candidate
from gitsync.model.hubs import Discovered
from gitsync.model.snapshot import Branch, Key, Snapshot, Wanted, changed_keys
from gitsync.sources.git_history import Commit, read_log
from gitsync.sources.trees_at_hand import TreesAtHand

Trees: TypeAlias = Mapping[Branch, Tree]

MOST_COMMITS = 5000  # are looked at, on each branch,
MOST_LOADS = 200  # and at most so many of them that touch a file of the fleet
_PAGE = 64


class TakesLonger(Exception):
    """The answer needs more time than was allowed. What has been worked out so far is kept."""


@dataclass
class _Log:
    """What is known of one branch."""

    commits: dict[str, Commit] = field(default_factory=dict)
    paths: dict[str, list[str]] = field(default_factory=dict)  # that a commit has changed, until that is in `changes`
    changes: dict[str, frozenset[Key] | None] = field(default_factory=dict)  # None if it touches nothing that is read
    read: set[str] = field(default_factory=set)  # the files and folders that any load has asked for,
    on_the_way: set[str] = field(default_factory=set)  # and the folders above them, which may be symlinks

    def note(self, path: str) -> None:
        if (path := posixpath.normpath(path)) not in self.read:
            self.read.add(path)
            self.on_the_way.update(_with_folders(path))

    def is_read(self, path: str) -> bool:
        return "." in self.read or path in self.on_the_way or not self.read.isdisjoint(_with_folders(path))


class Blame:
    """Safe across threads. `trees` gives each branch as it was last loaded. A fault leaves a key without an answer."""

    def __init__(self, trees: Callable[[], Trees]) -> None:
        self.last_to_touch = lru_cache(maxsize=256)(self._last_to_touch)
        self._trees = trees
        self._discovered: tuple[Discovered, ...] = ()  # replaced by the thread that loads snapshots
        self._lock = threading.Lock()  # guards the fields below, and is held while Git is read
        self._give_up_at = math.inf
        self._start_afresh()

    def use(self, discovered: Iterable[Discovered]) -> None:
        """Has every commit loaded with these clusters from now on. It never waits."""
        described = tuple(Discovered(name=one.name, description=one.description) for one in discovered)
        if described != self._discovered:
            self._discovered = described

    def _start_afresh(self) -> None:
        self._loaded_with = self._discovered
        self._logs: dict[Branch, _Log] = {}
        self._missed: set[Branch] = set()  # that a load has had to do without
        self._loader = Loader()
        self._charts = TwoRoundCache()
        self._loaded = lru_cache(maxsize=3)(self._load)

    def of_one(self, key: Key, commit: str, before: float = math.inf) -> Commit | None:
        return self.of([key], commit, before).get(key)

    def of(
        self, keys: Collection[Key], commit: str, before: float = math.inf, patience: float | None = None
    ) -> dict[Key, Commit]:
        """Finds the commit that last changed each key.

        The search starts at `commit` in the fleet's repository, and at the time `before` in the others. After
        `patience` seconds it loads no more commits, and raises `TakesLonger`.
        """
        with self._guarded(patience):
            found = self._last_changes(None, commit, set(keys), commit)
            others = {branch: tree for branch, tree in self._trees().items() if branch}
            snapshot = self._at(None, commit, commit) if others else None
            for branch, tree in others.items():
                if snapshot and (users := {key for key in keys if _may_read(snapshot, key, branch[0])}):
                    since = min(found[key].time if key in found else -math.inf for key in users)
                    there = self._last_changes(branch, tree.commit, users, commit, since, before)
                    found |= {key: new for key, new in there.items() if key not in found or new.time > found[key].time}
            return found
        return {}

    def of_what_is_followed(
        self, followed: Mapping[Key, Candidate | None], head: str, patience: float | None = None
    ) -> dict[Key, Commit]:
        """As `of`, from the candidate that each key is to get. None stands for the newest."""
        keys: dict[tuple[str, float], list[Key]] = {}
        for key, candidate in followed.items():
            keys.setdefault((candidate.commit, candidate.seen) if candidate else (head, math.inf), []).append(key)
        return {key: found for start, some in keys.items() for key, found in self.of(some, *start, patience).items()}

    def within(self, branch: Branch, keys: Collection[Key], commit: str, root: str) -> dict[Key, Commit]:
        """As `of`, among the commits of one other branch, from `commit` back. `root` is the fleet's."""
        with self._guarded():
            return self._last_changes(branch, commit, set(keys), root)
        return {}

    def changed_by(self, commit: str, root: str, branch: Branch = None) -> frozenset[Key] | None:
        """The keys that a commit has changed. None if that cannot be told. `root` is the fleet's newest."""
        with self._guarded():
            self._at(None, root, root)
            return self._changes(branch, self._commit(branch, commit), root) or frozenset()
        return None

    def recent(self, head: str, most: int, branch: Branch = None) -> list[Commit]:
        """The newest commits of the fleet's own repository, or of another."""
        with self._guarded():
            return [commit for commit, _ in zip(self._walk(branch, head), range(most), strict=False)]
        return []

    def _last_to_touch(self, path: str, head: str, branch: Branch = None) -> str | None:
        """The commit that last changed a file."""
        with self._guarded():
            root = self._trees()[branch]
            file = f":(top,literal){posixpath.join(root.folder, path)}"
            return root.store.git("rev-list", "-1", "--first-parent", head, "--", file) or None
        return None

    @contextlib.contextmanager
    def _guarded(self, patience: float | None = None) -> Iterator[None]:
        give_up_at = math.inf if patience is None else time.monotonic() + patience
        if not self._lock.acquire(timeout=-1 if patience is None else patience):
            raise TakesLonger
        try:
            self._give_up_at, has_been_fetched = give_up_at, not self._missed.isdisjoint(self._trees())
            if has_been_fetched or self._loaded_with is not self._discovered:
                self._start_afresh()
            yield
        except TakesLonger:
            raise
        except Exception as error:  # such as a commit that a forced push has taken away
            describe(error)
        finally:
            self._lock.release()

    def _last_changes(
        self, branch: Branch, head: str, keys: set[Key], root: str, since: float = -math.inf, before: float = math.inf
    ) -> dict[Key, Commit]:
        found: dict[Key, Commit] = {}
        loads = 0
        for commit in self._walk(branch, head):
            if len(found) == len(keys) or commit.time <= since or loads == MOST_LOADS:
                break
            if commit.id == head and head not in self._logs[branch].changes:
                self._at(branch, head, root)  # which tells what is read
            if commit.time <= before and (changed := self._changes(branch, commit, root)) is not None:
                loads += 1
                found = dict.fromkeys(keys & changed, commit) | found
        return found

    def _walk(self, branch: Branch, head: str) -> Iterator[Commit]:
        name: str | None = head
        for _ in range(MOST_COMMITS):
            if name is None:
                return
            yield (commit := self._commit(branch, name))
            name = commit.parent

    def _commit(self, branch: Branch, name: str) -> Commit:
        log, tree = self._logs.setdefault(branch, _Log()), self._trees()[branch]
        if name not in log.commits:
            prefix = posixpath.join(tree.folder, "")
            for commit, paths in read_log(tree.store, name, _PAGE if log.commits else 1):
                if log.commits.setdefault(commit.id, commit) is commit:
                    log.paths[commit.id] = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]
        return log.commits[name]

    def _changes(self, branch: Branch, commit: Commit, root: str) -> frozenset[Key] | None:
        log = self._logs[branch]
        if commit.id not in log.changes:
            matters = any(map(log.is_read, log.paths[commit.id]))
            log.changes[commit.id] = self._compared(branch, commit, root) if matters else None
            del log.paths[commit.id]
        return log.changes[commit.id]

    def _compared(self, branch: Branch, commit: Commit, root: str) -> frozenset[Key]:
        """A commit whose fleet.yaml is broken changes nothing, and the next is compared with the last sound one."""
        try:
            after = self._at(branch, commit.id, root)
        except BrokenFleet:
            return frozenset()
        for earlier in self._walk(branch, commit.parent) if commit.parent else ():
            with contextlib.suppress(BrokenFleet):
                return _differences(self._at(branch, earlier.id, root), after)
        return _differences(None, after)

    def _at(self, branch: Branch, commit: str, root: str) -> Snapshot | None:
        heads = {other: tree.commit for other, tree in self._trees().items()} | {None: root, branch: commit}
        return self._loaded(tuple(heads.items()))

    def _load(self, heads: tuple[tuple[Branch, str], ...]) -> Snapshot | None:
        """None for a commit from before there was a fleet."""
        if time.monotonic() > self._give_up_at:
            raise TakesLonger
        now = self._trees()
        trees = {
            branch: now[branch].at(commit).noting(self._logs.setdefault(branch, _Log()).note)
            for branch, commit in heads
        }

        def tree(url: str, ref: str | None) -> Tree:
            if (url, ref) not in trees:
                self._missed.add((url, ref))
                raise GitsyncError(f"{url} is not read at {ref}")
            return trees[url, ref]

        self._charts.next_round()
        try:
            return self._loader.load(
                trees[None], "", TreesAtHand(tree, self._charts), discover=as_given(self._loaded_with)
            )
        except NoFleet:
            return None


def _may_read(snapshot: Snapshot, key: Key, url: str) -> bool:
    claims = snapshot.claims(key)
    return any(claim.problem or url in claim.sources for claim in claims) if claims else url in snapshot.profile_sources


def _differences(before: Snapshot | None, after: Snapshot | None) -> frozenset[Key]:
    if not (before and after):
        either = before or after
        return frozenset(key for name in either.clusters for key in either.keys(name)) if either else frozenset()
    keys = {key for key in changed_keys(before, after) if _wishes(before, key) != _wishes(after, key)}
    for name in before.clusters.keys() & after.clusters.keys():
        if before.clusters[name].deleting != after.clusters[name].deleting:
            keys.update(after.keys(name))
    return frozenset(keys)


def _wishes(snapshot: Snapshot, key: Key) -> list[Wanted]:
    """The claims, without the lines of their faults, which move when another release is edited."""
    return [
        replace(claim, problem=replace(claim.problem, line=None)) if claim.problem else claim
        for claim in snapshot.claims(key)
    ]


def _with_folders(path: str) -> Iterator[str]:
    return accumulate(path.split("/"), posixpath.join)
