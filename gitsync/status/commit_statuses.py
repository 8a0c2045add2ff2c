"""Keeps the statuses of the newest commits of one branch true: the fleet's, or a tenant's.

Each round works out what they should be, and posts what the forge has not been told. So a forge that was down gets the
present state, and not a backlog.
"""

import logging
import time
from collections.abc import Collection, Container, Mapping
from dataclasses import replace
from itertools import takewhile

from gitsync.base.logs import log
from gitsync.base.text import count
from gitsync.engine.engine import Engine
from gitsync.model import marks
from gitsync.model.candidate import SHORT_COMMIT
from gitsync.model.codes import Code
from gitsync.model.manifests import Json
from gitsync.model.snapshot import Branch, Key, Snapshot, prefix_of
from gitsync.rules.backoff import Schedule
from gitsync.rules.unwanted import facing_uninstall
from gitsync.sources.git_history import Commit
from gitsync.status import progression
from gitsync.status.forges import FINAL, Forge, ForgeError, Mark, Status
from gitsync.status.overview import Overview, View
from gitsync.status.plan import key_in, release_in
from gitsync.status.replicas import Replicas
from gitsync.status.rows import ARRIVED, RANK, Stage, State, StatusRow

_MOST_NEW = 20  # commits of one push
_MOST_REMEMBERED = 100
_MOST_REFUSALS = 8  # of one commit, before it is given up
_LONGEST_PAUSE = 3600.0  # that a forge may ask for
_RETRY = Schedule(1, 300)
_PROGRESS = 2.0, 1.1  # seconds between updates, and how that grows: GitHub takes 1,000 statuses for one commit


class Statuses:
    def __init__(
        self, forge: Forge, engine: Engine, overview: Overview, replicas: Replicas, branch: Branch = None
    ) -> None:
        self._branch = branch
        self._whom = f"forge {marks.branch_id(branch)}" if branch else "forge"
        self._forge = forge
        self._engine = engine
        self._overview = overview
        self._replicas = replicas
        self._updates: dict[str, tuple[int, float]] = {}  # for each pending commit: how many so far, and the last
        self._refusals: dict[str, int] = {}
        self._failures = 0
        self._not_before = 0.0
        self._has_spoken = False
        self._inherited: set[str] = set()  # open when this replica began to speak, and not posted on since

    def one_round(self) -> float | None:
        if (pause := self._not_before - time.monotonic()) > 0:
            return pause
        view = self._overview.view()
        if not (view and self._branch in view.snapshot.heads and self._replicas.speaks(view)):
            self._has_spoken = False
            return None
        told, pauses, refusal = self._replicas.told(self._whom), [], None
        commits = self._open_commits(view, told)
        rows = {key_in(row): row for row in view.rows} if commits else {}
        if not self._has_spoken:
            self._has_spoken, self._inherited = True, set(commits)
        for commit in commits:
            before = Status(Mark(told[commit][0]), told[commit][1]) if told.get(commit) else None
            told.setdefault(commit, None)  # so that it is not lost sight of while the forge is down
            status = self._status_of(commit, before, view, rows)
            if not status or status == before:
                continue
            if before and before.mark is status.mark and (pause := self._until_the_next_update(commit)):
                pauses += [pause] if self._forge.shows_progress and status.mark is Mark.PENDING else []
            elif not refusal or refusal.for_this_commit:
                refusal = self._post(commit, status, view, told) or refusal
        self._replicas.note_told(self._whom, self._worth_remembering(told))
        if refusal:
            return self._back_off(refusal)
        if self._failures:
            log(logging.INFO, f"{self._forge.name} takes commit statuses again")
        self._failures = 0
        return min(pauses, default=None)

    def _worth_remembering(self, told: Json) -> Json:
        """Hundreds of tenants share one ConfigMap. So of theirs, only the newest and the open ones are kept."""
        kept = list(told.items())[-(_MOST_NEW if self._branch else _MOST_REMEMBERED) :]
        return {c: said for c, said in kept if not (self._branch and said and said[0] in FINAL) or c == kept[-1][0]}

    def _open_commits(self, view: View, told: Json) -> list[str]:
        """Those whose status may still change, oldest first."""
        recent = self._engine.sources.blame.recent(self._head(view), _MOST_NEW, self._branch)
        new = [commit.id for commit in takewhile(lambda commit: commit.id not in told, recent)]
        if len(new) == len(recent):  # the first start, or a forced push: what has long arrived is left unmarked
            unsettled = {row["wantedCommit"] for row in view.rows if row["state"] not in (*ARRIVED, State.UNKNOWN)}
            unsettled = unsettled & set(new) if self._branch else unsettled
            new = [*new[:1], *sorted(filter(None, unsettled - {*new[:1], *told}))[:_MOST_NEW]]
        known = (commit for commit, said in told.items() if not said or said[0] not in FINAL)
        return [commit for commit in (*known, *reversed(new)) if self._refusals.get(commit, 0) < _MOST_REFUSALS]

    def _head(self, view: View) -> str:
        return (None if self._branch else self._engine.publisher.unloadable) or view.snapshot.heads[self._branch]

    def _last_changes(self, keys: Collection[Key], commit: str, snapshot: Snapshot) -> dict[Key, Commit]:
        blame = self._engine.sources.blame
        return blame.within(self._branch, keys, commit, snapshot.commit) if self._branch else blame.of(keys, commit)

    def _status_of(self, commit: str, before: Status | None, view: View, rows: dict[Key, StatusRow]) -> Status | None:
        blame, loaded = self._engine.sources.blame, view.snapshot.heads[self._branch]
        if fault := self._fault_of(commit, view):
            return Status(Mark.FAILURE, fault)
        if (changed := blame.changed_by(commit, view.snapshot.commit, self._branch)) is None:  # another's, or gone
            return (
                Status(Mark.OVERTAKEN, f"overtaken by {loaded[:7]}") if before and before.mark is Mark.PENDING else None
            )
        keys = [key for key in changed if key.cluster in view.troubles]
        blamed = {key: found.id for key, found in self._last_changes(keys, loaded, view.snapshot).items()}
        later = {key for key in keys if blamed.get(key) != commit}
        if before and before.mark is Mark.FAILURE and (later or not keys):  # another commit has mended it
            return None
        own = {
            key: _for_the_newest(rows.get(key)) or self._row_of_a_removal(key, view) for key in keys if key not in later
        }
        staged = [rows[key] for key in later if key in rows and (rows[key]["wave"] or rows[key]["waiting"])]
        if any(row["state"] == State.PROGRESSING and not (row["code"] or row["follows"]) for row in staged):
            return None  # it is not known yet whether this commit's candidate goes on
        own |= self._as_a_candidate(commit, staged, view.snapshot)
        if before and commit in self._inherited and any(map(is_undecided, own.values())):
            return None  # the predecessor knew more than we do so far
        later -= own.keys()
        status = verdict(own, blamed.get(min(later), loaded) if later else None)
        return _with_the_candidates(status, [rows[key] for key in keys if key in rows])

    def _as_a_candidate(self, commit: str, overtaken: list[StatusRow], snapshot: Snapshot) -> dict[Key, Stage]:
        """How far a commit that is not the newest has come, on the keys that run its candidate or may yet get it."""
        named = dict[str, set[Key]]()
        for row in overtaken:
            for name in filter(None, (row["candidate"], *(one["candidate"] for one in row["waiting"]))):
                named.setdefault(name, set()).add(key_in(row))
        starts = self._commits_of(named, snapshot) if named else {}
        ours = {
            (name, key)
            for name, start in starts.items()
            for key, found in self._last_changes(named[name], start, snapshot).items()
            if found.id == commit
        }
        stages = {key_in(row): stage for row in overtaken if (stage := _stage_of(row, ours))}
        return stages if _goes_on(stages, overtaken, snapshot) else {}

    def _commits_of(self, candidates: Mapping[str, set[Key]], snapshot: Snapshot) -> dict[str, str]:
        """For each of these names, the commit of our branch that the candidate has."""
        if not self._branch:
            ids = {
                one.id[:SHORT_COMMIT]: one.id
                for one in self._engine.sources.blame.recent(snapshot.commit, _MOST_REMEMBERED)
            }
            return {name: ids[name[:SHORT_COMMIT]] for name in candidates if name[:SHORT_COMMIT] in ids}
        releases, ours = {key.release for keys in candidates.values() for key in keys}, marks.branch_id(self._branch)
        states = filter(None, map(self._engine.clusters.state_if_connected, snapshot.clusters))
        entries = (state.entries[release] for state in states for release in releases & state.entries.keys())
        tried = {trial.candidate.name: dict(trial.candidate.commits) for entry in entries for trial in entry.trials}
        return {name: tried[name][ours] for name in candidates if ours in tried.get(name, ())}

    def _fault_of(self, commit: str, view: View) -> str | None:
        """Why nothing comes of it, if so."""
        sources, snapshot, prefix = self._engine.sources, view.snapshot, prefix_of(self._branch)
        if not self._branch and (head := self._engine.publisher.unloadable):
            unloaded = takewhile(lambda one: one.id != snapshot.commit, sources.blame.recent(head, _MOST_NEW))
            if any(one.id == commit for one in unloaded):
                is_unsigned = sources.signatures and sources.signatures.fault(snapshot.trees[None].store, commit)
                return "has no signature that is accepted" if is_unsigned else "fleet.yaml cannot be read"
        unreadable = (*snapshot.unreadable_profiles, *snapshot.unreadable_clusters)
        files, newest = (
            (file.removeprefix(prefix) for file in unreadable if file.startswith(prefix)),
            snapshot.heads[self._branch],
        )
        broken = (file for file in files if sources.blame.last_to_touch(file, newest, self._branch) == commit)
        return next((f"{file} cannot be read" for file in broken), None)

    def _row_of_a_removal(self, key: Key, view: View) -> Stage | None:
        """A stand-in row for a release that may still have to be uninstalled.

        A release that is to go has no row until it has been looked at, nor while its cluster has never been seen.
        """
        state = self._engine.clusters.state(key.cluster)
        is_there = state.trouble or key in facing_uninstall(view.snapshot, key.cluster, state)
        return {"state": State.PROGRESSING, "code": None, "until": None, "wave": None} if is_there else None

    def _until_the_next_update(self, commit: str) -> float:
        if not self._forge.shows_progress:
            return _LONGEST_PAUSE
        updates, last = self._updates.get(commit, (0, -_LONGEST_PAUSE))
        return max(last + _PROGRESS[0] * _PROGRESS[1] ** updates - time.monotonic(), 0)

    def _post(self, commit: str, status: Status, view: View, told: Json) -> ForgeError | None:
        shard = self._engine.settings.clusters
        context = f"gitsync/{view.snapshot.fleet.name}" + (f" ({shard})" if shard.requirements else "")
        # A process that was killed may have posted what it had no time to note.
        shown = self._forge.status(commit, context) if commit in self._inherited else None
        try:
            if shown and (shown.mark in FINAL or shown == status):
                status = shown
            else:
                self._forge.post(
                    commit, context, status, self._engine.sources.short_ref(self._branch, self._head(view))
                )
        except ForgeError as error:
            self._refusals[commit] = self._refusals.get(commit, 0) + error.for_this_commit
            return error
        self._inherited.discard(commit)
        told[commit] = [status.mark, status.description]
        updates, _ = self._updates.pop(commit, (0, 0))
        if status.mark not in FINAL:
            self._updates[commit] = updates + 1, time.monotonic()
        return None

    def _back_off(self, refusal: ForgeError) -> float:
        if not self._failures:
            log(logging.WARNING, f"a commit status is not posted, and is tried again: {refusal}")
        pause = max(_RETRY.delay(self._failures), min(refusal.pause, _LONGEST_PAUSE))
        self._failures += 1
        self._not_before = time.monotonic() + pause
        return pause


_WILL_NOT_ARRIVE = (State.FAILED, State.HELD, State.CONFLICT)
_STARTING = (Code.CONNECTING, Code.FETCHING, Code.LEASE_HELD)


def verdict(rows: Mapping[Key, Stage | None], overtaken_by: str | None) -> Status:
    """`rows` are those of its changes that no later commit has replaced; None for a release that is gone.

    It names releases and codes, and never quotes a reason: statuses can be public.
    """
    if not rows:
        if overtaken_by:
            return Status(Mark.OVERTAKEN, f"overtaken by {overtaken_by[:7]}")
        return Status(Mark.SUCCESS, "changes no release")
    behind = {key: row for key, row in rows.items() if row and row["state"] not in ARRIVED}
    if not behind:
        rest = f"; the rest is overtaken by {overtaken_by[:7]}" if overtaken_by else ""
        return Status(Mark.SUCCESS, f"{count(len(rows), 'release')} in sync{rest}")
    progress = f"{len(rows) - len(behind)} of {len(rows)}"
    if stopped := [key for key, row in behind.items() if _has_failed(row)]:
        key = min(stopped, key=lambda key: (_rank(behind[key]), key))
        return Status(Mark.FAILURE, f"{key} {_failure(behind[key])}; {progress} done", str(key))
    key = min(behind, key=lambda key: (behind[key]["wave"] or 0, _rank(behind[key]), key))
    if waves := max((row["wave"] or 0 for row in rows.values() if row), default=0):
        progress = f"wave {behind[key]['wave'] or 1} of {waves}, {progress}"
    return Status(Mark.PENDING, progress + _wait(key, behind[key]), str(key))


def _for_the_newest(row: StatusRow | None) -> Stage | None:
    """The row as it counts for the newest commit: queued, while the key follows an older candidate."""
    return (
        {"state": State.WAITING, "code": Code.QUEUED, "until": None, "wave": row["wave"]}
        if row and row["follows"]
        else row
    )


def _stage_of(row: StatusRow, ours: Container[tuple[str | None, Key]]) -> Stage | None:
    """`ours` has the names under which each key knows the candidate."""
    key, stage = key_in(row), Stage(state=State.SYNCED, code=None, until=None, wave=row["wave"])
    if (row["follows"], key) in ours:
        return row
    if waiting := [one for one in row["waiting"] if (one["candidate"], key) in ours]:
        return stage | {
            "state": State.WAITING,
            "code": Code.NEEDS_PROMOTION if waiting[0]["passed"] else Code.EARLIER_WAVE,
        }
    return stage if (row["candidate"], key) in ours else None


def _goes_on(stages: Mapping[Key, Stage], rows: list[StatusRow], snapshot: Snapshot) -> bool:
    """Whether an older candidate has reached the last wave, or is to get further. That a canary runs it is neither."""
    last_wave = max((row["wave"] or 0 for row in rows), default=0)
    arrived = [one["wave"] or 0 for one in stages.values() if one["state"] in ARRIVED]
    on_its_way = [one for one in stages.values() if one["state"] not in ARRIVED]
    is_continued = max(arrived, default=0) > 1 or any(claim.queues for key in stages for claim in snapshot.claims(key))
    return last_wave in arrived or any(is_continued or one["code"] != Code.EARLIER_WAVE for one in on_its_way)


def _with_the_candidates(status: Status, rows: list[StatusRow]) -> Status:
    """Adds them for the release that the status is about, if more than the newest is on its way."""
    waves = progression.by_wave(row for row in rows if status.about.endswith(f"/{release_in(row)}"))
    if status.mark is not Mark.PENDING or not progression.has_several(waves):
        return status
    return replace(status, description=f"{status.description.partition(';')[0]}; {progression.in_words(waves)}")


def is_undecided(row: Stage | None) -> bool:
    """Whether nothing is known yet of how the release fares, as just after a start."""
    if row and row["state"] == State.PROGRESSING:
        return row["code"] != Code.NOT_READY
    return bool(row and row["code"] in _STARTING)


def _has_failed(row: Stage) -> bool:
    return row["code"] == Code.ROLLED_BACK or (row["state"] in _WILL_NOT_ARRIVE and not _is_a_pause(row))


def _is_a_pause(row: Stage) -> bool:
    """Whether people have meant it to stop here. A rollout is also stopped by a canary that is paused."""
    return row["code"] in (Code.NEEDS_PROMOTION, Code.ROLLOUT_STOPPED)


def _rank(row: Stage) -> int:
    return RANK[row["state"]]


def _failure(row: Stage) -> str:
    if row["state"] == State.FAILED:
        return "failed"
    return "was rolled back" if row["code"] == Code.ROLLED_BACK else f"is held ({row['code']})"


def _wait(key: Key, row: Stage) -> str:
    if row["code"] == Code.SOAK and row["until"]:
        return f"; soaks until {row['until']}"
    if row["state"] == State.PROGRESSING or row["code"] in (Code.MAX_PARALLEL, *_STARTING):
        return ""
    return f"; {key} waits ({row['code']})"
