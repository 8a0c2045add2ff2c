"""Builds a candidate again from its revisions, with the newest fleet.yaml and clusters. Safe across threads.

Nothing of a candidate has to be in the cache. Its commits are fetched if need be, and its charts are pulled once they
are rendered, and must then have the content that they had.
"""

import contextlib
import re
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from gitsync.base.errors import FetchFailed, GitsyncError
from gitsync.fleet.discovery import as_given
from gitsync.fleet.inputs import TwoRoundCache
from gitsync.fleet.loader import Loader
from gitsync.mirror import Tree
from gitsync.model import marks
from gitsync.model.build import Build
from gitsync.model.candidate import SHORT_COMMIT, Candidate, reference_id
from gitsync.model.edits import Ancestry
from gitsync.model.hubs import Discovered
from gitsync.model.release_input import Chart
from gitsync.model.snapshot import Branch, ReleaseId, Snapshot
from gitsync.sources.past import NO_RELEASE, Past, Remotes, ancestry_in, last_fetch, tree_at
from gitsync.sources.remote_charts import RemoteRef
from gitsync.sources.signatures import Signatures
from gitsync.sources.trees_at_hand import TreesAtHand

_MOST_KEPT = 4096  # builds; each holds one release's claims


class Candidates:
    def __init__(self, past: Past, remotes: Remotes, signatures: Signatures | None = None) -> None:
        self._past = past
        self._remotes = remotes
        self._signatures = signatures
        self._lock = threading.Lock()  # guards the three fields below, and is held during a load, which fetches nothing
        self._loader = Loader()
        self._charts = TwoRoundCache()
        self._builds: dict[tuple[ReleaseId, Candidate], tuple[int, Build]] = {}  # with their frame; the newest last

    def build(self, now: Snapshot, release: ReleaseId, candidate: Candidate) -> Build:
        """The candidate's claims. They are kept until fleet.yaml or the clusters change."""
        if lost := next(chain(_rewritten(now, candidate), self._unsigned(now, candidate)), None):
            return Build(lost=lost)
        frame, kept = self._builds.get((release, candidate), (None, None))
        if kept and frame == now.frame_serial:
            return kept
        try:
            then = self.snapshot(now, release, candidate)
            listed = then.discovered.values()
            build = Build(
                then.releases.get(release, ()),
                frozenset(self._joined(then, release, (one for one in listed if one.joined_at <= candidate.seen))),
                frozenset(self._joined(then, release, (one for one in listed if one.came_at <= candidate.seen))),
            )
        except GitsyncError as error:
            return Build(lost=str(error))
        with self._lock:
            self._builds[release, candidate] = now.frame_serial, build
            if len(self._builds) > _MOST_KEPT:
                del self._builds[next(iter(self._builds))]
        return build

    def as_it_was(self, now: Snapshot, release: ReleaseId, candidate: Candidate) -> Build:
        """As `build`, but with the fleet.yaml and the clusters of the candidate's own commit."""
        try:
            with self._lock:
                frame = self._loader.frame(now.trees[None].at(candidate.commit), as_given(now.discovered.values()))
            frame = replace(frame, trees=now.trees, sources=now.sources, profile_sources=now.profile_sources)
            then = self.snapshot(frame, release, candidate)
        except GitsyncError as error:
            return Build(lost=str(error))
        return Build(then.releases.get(release, ()))

    def snapshot(self, now: Snapshot, release: ReleaseId, candidate: Candidate) -> Snapshot:
        """The fleet at the candidate's revisions, with this release alone resolved."""
        commits, at_hand = self._commits(now, candidate), dict(now.trees)
        loaded, lacking = self._load(now, release, candidate, commits, at_hand)
        if lacking:  # only this candidate names them
            for url, ref in lacking:
                with contextlib.suppress(GitsyncError):
                    at_hand[url, ref] = self._remotes.fetched(url, ref)
            loaded, lacking = self._load(now, release, candidate, commits, at_hand)
        if lacking:
            raise FetchFailed(f"its commit of {min(lacking, key=str)[0]} is not found")
        return loaded

    def _load(
        self,
        now: Snapshot,
        release: ReleaseId,
        candidate: Candidate,
        commits: dict[str, str],
        at_hand: dict[Branch, Tree],
    ) -> tuple[Snapshot, set[tuple[str, str | None]]]:
        """Also returns the candidate's branches that are not at hand."""
        used, lacking = dict[Branch, Tree](), set()
        includes = {(include.git, include.ref) for include in now.fleet.include}

        def tree(branch: Branch) -> Tree:
            commit = commits.get(marks.branch_id(branch))
            if not (commit or branch in includes):  # such as a ref in a cluster's variable
                raise GitsyncError(f"{branch and branch[0]} at that ref is no part of this candidate")
            if not (found := tree_at(at_hand.items(), branch, commit, last_fetch(now))):
                lacking.update([branch] if branch and commit else [])
                raise FetchFailed("its commit is not found")
            return used.setdefault(branch, found)

        with self._lock:
            self._charts.next_round()
            remote = partial(self._chart, candidate)
            sources = TreesAtHand(lambda url, ref: tree((url, ref)), self._charts, remote)
            loaded = self._loader.load(tree(None), now.profile_sources[0], sources, release, frame=now)
        return replace(loaded, trees=used, sources=now.sources), lacking

    def _commits(self, now: Snapshot, candidate: Candidate) -> dict[str, str]:
        """By `marks.branch_id`. An include that has got another ref since is still read at the candidate's commit."""
        commits = _all_commits(candidate)
        gone = commits.keys() - {marks.branch_id(branch) for branch in now.trees}
        then = self._past.snapshot(now, commits, NO_RELEASE) if gone else None
        for old in then.fleet.include if then else ():
            if (name := marks.branch_id((old.git, old.ref))) in gone:
                for new in (one for one in now.fleet.include if (one.git, one.path) == (old.git, old.path)):
                    commits.setdefault(marks.branch_id((new.git, new.ref)), commits[name])
        return commits

    def _unsigned(self, now: Snapshot, candidate: Candidate) -> Iterator[str]:
        """Names its unsigned commits. A signed one may follow them, but a promotion must not bring them into force."""
        commits = _all_commits(candidate)
        for branch in (None, *((one.git, one.ref) for one in now.fleet.include if not one.tenant)):
            commit, tree = commits.get(marks.branch_id(branch)), now.trees.get(branch)
            if self._signatures and commit and tree and (fault := self._signatures.fault(tree.store, commit)):
                yield f"the commit {commit[:SHORT_COMMIT]} {fault}"

    def _chart(self, candidate: Candidate, ref: RemoteRef) -> Chart:
        pulled = next((chart for chart in candidate.charts if chart.reference == reference_id(str(ref))), None)
        if not pulled:
            raise GitsyncError(f"{ref} is no part of this candidate")
        content = partial(self._remotes.as_installed, ref, pulled.version, pulled.id)
        return Chart(pulled.id, pulled.name, pulled.version, content, (str(ref),), pulled=True)

    def _joined(self, built: Snapshot, release: ReleaseId, listed_then: Iterable[Discovered]) -> Iterator[str]:
        with self._lock:
            were = self._loader.frame(built.trees[None], as_given(listed_then)).clusters
        for claims in built.releases.get(release, ()):
            for name, claim in claims.items():
                selector = built.profiles[claim.profile].selector_of(release)
                if not (name in were and selector and selector.matches(were[name].all_labels)):
                    yield name


def find_commit(now: Snapshot, text: str) -> Iterator[tuple[str, str]]:
    """The whole id of the commit that begins so, by the `marks.branch_id` of each branch whose repository has one."""
    for branch, tree in now.trees.items() if re.fullmatch("[0-9a-f]+", text) else ():
        if commit := tree.store.commit(text):
            yield marks.branch_id(branch), commit


def _all_commits(candidate: Candidate) -> dict[str, str]:
    """By `marks.branch_id`, the fleet's included."""
    return dict(candidate.commits) | {marks.branch_id(None): candidate.commit}


def _rewritten(now: Snapshot, candidate: Candidate) -> Iterator[str]:
    """Names its commits that a forced push has taken away. One replica's mirror may still have them, another's not."""
    commits = _all_commits(candidate)
    for branch in (None, *((include.git, include.ref) for include in now.fleet.include)):
        commit, tree = commits.get(marks.branch_id(branch)), now.trees.get(branch)
        if not (commit and tree) or tree.commit.startswith(commit):
            continue
        if ancestry_in(tree.store, tree.commit, commit, last_fetch(now)) is not Ancestry.FOLLOWS:
            whose = branch[0] if branch else "the fleet"
            yield f"the branch of {whose} does not hold the commit {commit[:SHORT_COMMIT]}"
