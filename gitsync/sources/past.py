"""Reads the fleet as it was when a release was last as Git wanted it. Safe across threads.

A record's labels name the commits that it was made from. The release has usually stayed in sync through later ones, so
those are searched for the last that still wanted it. Where a label is missing, a branch is searched from its head.
"""

import bisect
import contextlib
import heapq
import posixpath
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Protocol, TypeAlias

from gitsync.base.errors import FetchFailed, GitsyncError
from gitsync.fleet import resolver
from gitsync.fleet.discovery import as_given
from gitsync.fleet.inputs import TwoRoundCache
from gitsync.fleet.loader import BrokenFleet, Loader
from gitsync.mirror import ObjectStore, Tree
from gitsync.model import marks
from gitsync.model.cluster_state import Record
from gitsync.model.edits import Ancestry, Edits, Unfollowed
from gitsync.model.hubs import Description, Discovered
from gitsync.model.release_input import Chart, ReleaseInput
from gitsync.model.schema import TAGS_IN, Approval
from gitsync.model.snapshot import Branch, Key, ReleaseId, Snapshot, as_marked
from gitsync.sources import file_mishaps
from gitsync.sources.claim_files import Claim
from gitsync.sources.git_history import Commit, Commits, read_log
from gitsync.sources.remote_charts import RemoteRef
from gitsync.sources.trees_at_hand import TreesAtHand, by_its_name

State: TypeAlias = Mapping[str, str]  # by `marks.branch_id`: the commit of each branch that is not at its head

_FLEET = marks.branch_id(None)
_FLEET_FILES = ":(top,glob){}fleet.y*ml"
NO_RELEASE = ("", "")
_MOST_GUESSES = 200  # loads, in the search for commits that no label names
_MOST_COMMITS = 100_000  # on one branch, since those that a label names
_ONE_CHANGE = 3600  # seconds; clusters that are relabelled on a hub within this may all have got the same slip


class Remotes(Protocol):
    """The sources that only an earlier commit names. Each call may wait for the network."""

    def fetched(self, url: str, ref: str | None) -> Tree: ...

    def pulled(self, ref: RemoteRef) -> Chart: ...

    def as_installed(self, ref: RemoteRef, version: str, chart_id: str) -> bytes: ...


class Past:
    def __init__(self, remotes: Remotes) -> None:
        self._remotes = remotes
        self._lock = threading.Lock()  # guards the two fields below, and is held during a load, which fetches nothing
        self._loader = Loader()
        self._charts = TwoRoundCache()
        self._load = lru_cache(maxsize=64)(self._load_afresh)

    def ancestry(self, now: Snapshot, other: str, branch: Branch = None) -> Ancestry:
        """How the commit of the fleet, or of another branch, stands to another."""
        return ancestry_in(now.trees[branch].store, now.heads[branch], other, last_fetch(now))

    def touched(self, now: Snapshot, path: str, since: str) -> bool:
        """Whether a commit since that one has changed a file of the fleet."""
        return _touched(now.trees[None], path, since)

    def approved_in(self, now: Snapshot, approval: Approval) -> Commit | None:
        """The commit since which fleet.yaml has had this entry of allowDelete."""
        head, found = now.trees[None], None
        with contextlib.suppress(GitsyncError):
            for commit, _ in read_log(
                head.store, head.commit, _MOST_GUESSES, _FLEET_FILES.format(posixpath.join(head.folder, ""))
            ):
                with self._lock, contextlib.suppress(BrokenFleet):
                    if approval not in self._loader.frame(head.at(commit.id)).fleet.allow_delete:
                        return found
                    found = commit
        return found

    def edits(
        self, now: Snapshot, key: Key, record: Record, wanted_by: str | None, described: Description | None = None
    ) -> Edits:
        """What has changed since the record's time. `wanted_by` is the profile that wants the release now, if any.

        `described` is what a hub said of the cluster at that time.
        """
        search = _Search(self, _with_the_hubs_then(now, key, described), key, record, with_input=bool(wanted_by))
        if described and wanted_by and not search.first_claim():  # it has got an older candidate under its new labels
            search = replace(search, now=now)
        unfollowed = tuple(search.unfollowed())
        if not (old := search.first_claim() if unfollowed else search.last_claim()):
            return Edits(unfollowed=unfollowed, dropped_includes=search.dropped_includes())
        mishaps = list(file_mishaps.of_the_profile(old, now))
        found = Edits(old.snapshot, old.key.cluster, old.profile, unfollowed, mishaps=tuple(mishaps))
        if not wanted_by:
            return found
        new = Claim(now, key, wanted_by)
        mishaps += file_mishaps.of_the_input(old, new)
        missing = tuple(file_mishaps.missing_paths(old, new))
        return replace(found, mishaps=tuple(mishaps), missing_paths=missing, labels_in_use=new.labels_in_use)

    def input_of(
        self, now: Snapshot, key: Key, record: Record, described: Description | None = None
    ) -> ReleaseInput | None:
        """What a revision of gitsync's was made from, without the content of valuesFrom. None if that is not found."""
        then = _with_the_hubs_then(now, key, described)
        claim = _Search(self, then, key, record, with_input=True).first_claim() if record.commit else None
        if not (claim and claim.input):
            return None
        chart, spec = claim.input.chart, claim.variant.chart
        if same := [one.input.chart for one in now.claims(key) if one.input and one.input.chart.id == record.chart_id]:
            chart = same[0]
        elif chart.pulled and spec and record.chart_id:
            ref, version = RemoteRef.of(resolver.for_cluster(spec, claim.cluster)), record.chart_version or ""
            content = partial(self._remotes.as_installed, ref, marks.version_in(version), record.chart_id)
            chart = replace(chart, id=record.chart_id, pack=content)
        return _with_chart(claim.input, chart)

    def snapshot(self, now: Snapshot, state: State, release: ReleaseId) -> Snapshot | None:
        """The fleet at these commits, with one release resolved. None if it cannot be loaded."""
        trees, commits = frozenset(now.trees.items()), frozenset(state.items())
        load = partial(self._load, commits=commits, release=release, discovered=tuple(now.discovered.values()))
        loaded, lacking = load(trees, fetch=last_fetch(now))
        if lacking:
            # The branch may be gone by now, with its commits in the default one.
            for url, ref in {*lacking, *((url, None) for url, _ in lacking)}:
                with contextlib.suppress(GitsyncError):
                    trees |= {((url, ref), self._remotes.fetched(url, ref))}
            loaded, _ = load(trees, fetch=last_fetch(now))
        return loaded

    def _load_afresh(
        self,
        at_hand: frozenset[tuple[Branch, Tree]],
        commits: frozenset[tuple[str, str]],
        release: ReleaseId,
        discovered: tuple[Discovered, ...],
        fetch: float,
    ) -> tuple[Snapshot | None, set[tuple[str, str | None]]]:
        """Also returns the branches that the release is made from, and that are not at hand."""
        state, used, lacking = dict(commits), dict[Branch, Tree](), set()

        def tree(branch: Branch) -> Tree:
            if branch not in used:
                if not (found := tree_at(at_hand, branch, state.get(marks.branch_id(branch)), fetch)):
                    lacking.add(branch)
                    raise FetchFailed("that commit is not at hand")
                used[branch] = found
            return used[branch]

        with self._lock, contextlib.suppress(GitsyncError):
            self._charts.next_round()
            remote = partial(by_its_name, pull=self._remotes.pulled)
            sources = TreesAtHand(lambda url, ref: tree((url, ref)), self._charts, remote)
            framing = tree_at(at_hand, None, state[marks.FRAME], fetch) if marks.FRAME in state else None
            frame = self._loader.frame(framing, as_given(discovered)) if framing else None
            loaded = self._loader.load(tree(None), "", sources, release, frame=frame, discover=as_given(discovered))
            # A team that has left may have taken its repository along, and no other's deletion must wait for that.
            gone = {include.git for include in loaded.fleet.include} - {branch[0] for branch, _ in at_hand if branch}
            return replace(loaded, trees=used), {branch for branch in lacking if branch and branch[0] not in gone}
        return None, set()


@dataclass(frozen=True)
class _Search:
    """For one record. With `with_input`, a commit counts only if it wants exactly what the record was made from."""

    past: Past
    now: Snapshot
    key: Key
    record: Record
    with_input: bool

    def first_claim(self) -> Claim | None:
        """The claim at the commits that the record was made from."""
        labelled = self.record.commits
        unlabelled = [branch for branch in self._branches() if marks.branch_id(branch) not in labelled]
        # The second is for a cluster that had another name then, or a fleet that was in another folder.
        for branches in (unlabelled, [None, *unlabelled]):
            pinned = {name: commit for name, commit in labelled.items() if name != _FLEET or None not in branches}
            steps = self._steps_back(branches, {}, _MOST_GUESSES)[:_MOST_GUESSES]
            for number in range(len(steps) + 1):
                claim = self._claim(pinned | dict(steps[:number]))
                if claim and (not self.with_input or self._has_made_the_record(claim, is_a_guess=bool(branches))):
                    return claim
        return None

    def last_claim(self) -> Claim | None:
        """The claim at the newest commits at which it is the same as at the first, which those must follow."""
        if not (first := self.first_claim()):
            return None
        then = {marks.branch_id(branch): commit for branch, commit in first.snapshot.heads.items()}
        moved = [
            branch for branch, commit in self.now.heads.items() if then.get(marks.branch_id(branch), commit) != commit
        ]
        start = then.keys() - {marks.branch_id(branch) for branch in self.now.heads}
        steps = [*((name, then[name]) for name in start), *self._steps_back(moved, then, _MOST_COMMITS)]

        def same_claim(number: int) -> Claim | None:
            claim = self._claim(dict(steps[:number]))
            return claim if claim and claim.input == first.input else None

        # Nearly always it is the very last commit that has removed something.
        numbers = range(len(start), len(steps) + 1)
        if found := next(filter(None, map(same_claim, numbers[:2])), None):
            return found
        number = bisect.bisect_left(numbers, True, min(2, len(numbers)), key=lambda n: bool(same_claim(n)))
        return (same_claim(numbers[number]) if number < len(numbers) else None) or first

    def unfollowed(self) -> Iterator[Unfollowed]:
        labelled, heads = self.record.commits, self.now.heads
        asked = {branch: labelled.get(marks.branch_id(branch)) for branch in heads}
        # An include that has got another ref must go on from the old one. For a chart, that is an edit.
        if first := self.past.snapshot(self.now, labelled, NO_RELEASE) if len(labelled) > 1 else None:
            refs = {include.git: include.ref for include in first.fleet.include}
            for new in (one for one in self.now.fleet.include if one.git in refs and (one.git, one.ref) in heads):
                asked[new.git, new.ref] = asked[new.git, new.ref] or labelled.get(
                    marks.branch_id((new.git, refs[new.git]))
                )
        for branch, commit in asked.items():
            if commit and not heads[branch].startswith(commit):
                order = ancestry_in(self.now.trees[branch].store, heads[branch], commit, last_fetch(self.now))
                # Each line of releases may have its own branch, so the next tag in a range need not follow the last.
                is_another_line = order is Ancestry.DIVERGED and branch and (branch[1] or "").startswith(TAGS_IN)
                if order is not Ancestry.FOLLOWS and not is_another_line:
                    yield Unfollowed(commit, heads[branch], order, branch[0] if branch else "")

    def dropped_includes(self) -> tuple[str, ...]:
        then = self.past.snapshot(self.now, self.record.commits, NO_RELEASE)
        kept = {include.git for include in self.now.fleet.include}
        return tuple(include.git for include in (then.fleet.include if then else ()) if include.git not in kept)

    def _branches(self) -> list[Branch]:
        """Those besides the fleet's that the release may have come from."""
        tenant = self.record.identity.tenant if self.record.identity else None
        includes = (one for one in self.now.fleet.include if (one.tenant.name if one.tenant else None) == tenant)
        in_use = (branch for claim in self.now.claims(self.key) for branch in claim.branches)
        named: Iterable[Branch] = (*((one.git, one.ref) for one in includes), *in_use)
        return [branch for branch in dict.fromkeys(named) if branch in self.now.trees]

    def _steps_back(self, branches: Iterable[Branch], until: State, most: int) -> list[tuple[str, str]]:
        """Undoes the commits of these branches one by one, newest first: each step is a branch and its new commit."""
        of_each = []
        for branch in branches:
            name, tree = marks.branch_id(branch), self.now.trees[branch]
            steps = _first_parents(tree.store, tree.commit, until.get(name), most, last_fetch(self.now))
            steps = [(sys.maxsize, tree.commit), *steps] if tree.revision != tree.commit else steps  # uncommitted edits
            # Of two commits in one second, the fleet's is undone first: a slip in a label is in that.
            of_each.append([((time, branch is None), name, parent) for time, parent in steps])
        return [(name, parent) for _, name, parent in heapq.merge(*of_each, key=lambda step: step[0], reverse=True)]

    def _claim(self, state: State) -> Claim | None:
        """Of the profile that had the release, if that wants it at these commits, or else of any."""
        snapshot = self.past.snapshot(self.now, state, self.key.release if self.with_input else NO_RELEASE)
        names = (self.key.cluster, self.now.clusters[self.key.cluster].previous_name)
        if not (snapshot and (name := next((name for name in names if name in snapshot.clusters), None))):
            return None
        if self.with_input:
            ranked = sorted(snapshot.claims(self.key.on(name)), key=lambda claim: claim.rank(self.record.profile))
            profiles = [claim.profile for claim in ranked[:1] if claim.input]
        else:
            labels = snapshot.clusters[name].all_labels
            selectors = ((one.name, one.selector_of(self.key.release)) for one in snapshot.profiles.values())
            profiles = [profile for profile, selector in selectors if selector and selector.matches(labels)]
        best = min(profiles, key=lambda profile: as_marked(profile) != self.record.profile, default=None)
        return Claim(snapshot, self.key.on(name), best) if best else None

    def _has_made_the_record(self, claim: Claim, *, is_a_guess: bool) -> bool:
        made_from, record = claim.input, self.record
        if not made_from or made_from.values_id != record.values_id:
            return False
        if not is_a_guess:
            return True
        chart, spec = made_from.chart, claim.variant.chart
        has_pulled_parts = chart.pulled or len(chart.sources) > bool(spec and spec.git)
        if has_pulled_parts:  # nothing is pulled here, so its id is not the real one
            made_from = _with_chart(made_from, replace(chart, id=record.chart_id or ""))
        is_the_same = (
            bool(made_from.values_from or made_from.additions.inner_charts) or made_from.digest == record.digest
        )
        return made_from.chart.id == record.chart_id and is_the_same


def _with_the_hubs_then(now: Snapshot, key: Key, described: Description | None) -> Snapshot:
    """The snapshot with the discovered clusters as they were, for loading earlier commits.

    Another cluster that was made or relabelled at about the same time counts as having had no labels. So a slip that is
    made on several does not pass for a value that the fleet uses.
    """
    if not described:
        return now
    own = now.discovered.get(key.cluster) or Discovered(name=key.cluster)
    if own.description == described:
        return now
    unknown = {"description": Description()}
    with_it = (one for one in now.discovered.values() if one.relabelled_at > max(own.relabelled_at - _ONE_CHANGE, 0))
    then = {one.name: one.model_copy(update=unknown) for one in with_it}
    return replace(
        now, discovered={**now.discovered, **then, own.name: own.model_copy(update={"description": described})}
    )


def _with_chart(made_from: ReleaseInput, chart: Chart) -> ReleaseInput:
    return ReleaseInput.of(chart, made_from.layers, made_from.crds, made_from.additions, made_from.tenant)


def tree_at(at_hand: Iterable[tuple[Branch, Tree]], branch: Branch, commit: str | None, fetch: float) -> Tree | None:
    """The branch at that commit, from any copy of its repository that has it; or with no commit, as it is."""
    for other, tree in at_hand:
        if other == branch and not commit:
            return tree
        is_a_copy = other == branch or (other and branch and other[0] == branch[0])
        if commit and is_a_copy and (found := _tree_of(tree, commit, fetch)):
            return found
    return None


@lru_cache(maxsize=64)
def _tree_of(head: Tree, commit: str, _fetch: float) -> Tree | None:
    found = Commits(head.store).find(commit)
    return head.store.tree(found, head.folder) if found else None


def last_fetch(now: Snapshot) -> float:
    """The time of the newest fetch. It is a key of the caches: a fetch may bring a commit, or mend a damaged copy."""
    return max((state.fetched_at for state in now.sources.values()), default=0)


@lru_cache(maxsize=1024)
def ancestry_in(store: ObjectStore, commit: str, other: str, _fetch: float) -> Ancestry:
    return Commits(store).ancestry(commit, other)


@lru_cache(maxsize=1024)
def _touched(head: Tree, path: str, since: str) -> bool:
    return Commits(head.store, head.folder).touched(path, since, head.commit)


@lru_cache(maxsize=64)
def _first_parents(store: ObjectStore, head: str, until: str | None, most: int, _fetch: float) -> list[tuple[int, str]]:
    return Commits(store).steps_back(head, until, most)
