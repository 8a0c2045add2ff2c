"""What each of the five controls would store for the releases that it is given. Nothing is written here."""

from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from gitsync.base.errors import GitsyncError, NothingToDo
from gitsync.base.text import listing
from gitsync.model import marks
from gitsync.model.cluster_state import Record
from gitsync.model.control import Control, ControlKind
from gitsync.model.edits import Ancestry
from gitsync.model.filters import Filters, matches
from gitsync.model.ledger_entry import UNINSTALL
from gitsync.model.release_input import NO_CHART_ID
from gitsync.model.snapshot import Key
from gitsync.rules import candidates, promotion, rollback, rollout, stages, windows
from gitsync.rules.desired import Why
from gitsync.rules.needs import CompareCommits
from gitsync.rules.situation import Situation


@dataclass(frozen=True)
class Order:
    """What a command does for one release."""

    does: str
    added: tuple[Control, ...] = ()
    removed: tuple[Control, ...] = ()
    is_behind: bool = False  # our commit is not the one that the release follows, so we cannot plan for it
    is_of_an_older_candidate: bool = False


@dataclass(frozen=True)
class Request:
    """A command as it was typed."""

    verb: str
    filters: Filters = field(default_factory=Filters)
    reason: str = ""
    lasts: float | None = None
    revision: int | None = None
    force: bool = False
    commit: str | None = None  # names the candidate to promote

    def order(self, s: Situation, by: str, now: float) -> Order:
        """Raises `NothingToDo`, a `GitsyncError`, or `Missing` like any rule."""
        blank = Control(kind=ControlKind.PAUSE, release=s.key.release_name, by=by, at=now, reason=self.reason)
        if self.verb == "pause":
            return self._pause(s, blank)
        if self.verb == "resume":
            return self._resume(s)
        about = {"kind": ControlKind(self.verb), "commit": s.snapshot.commit, "after": s.observed.newest_version}
        build = {"rollback": self._rollback, "retry": self._retry, "promote": self._promote}[self.verb]
        return build(s, blank.model_copy(update=about))

    def _globs(self, key: Key) -> list[str]:
        """The `namespace/name` globs of the filters that match this key.

        With --profile it is the release's own name, since a cluster knows nothing of profiles.
        """
        globs = (glob for glob in self.filters.globs if matches(glob, key) and not self.filters.profile)
        return [glob.release_name for glob in globs] or [key.release_name]

    def _pause(self, s: Situation, blank: Control) -> Order:
        until = blank.at + self.lasts if self.lasts else None
        pauses = (blank.model_copy(update={"release": glob, "until": until}) for glob in self._globs(s.key))
        return Order("is paused", tuple(pauses))

    def _resume(self, s: Situation) -> Order:
        globs = self._globs(s.key)
        stopping = [c for c in s.controls.given if c.kind in (ControlKind.PAUSE, ControlKind.ROLLBACK) or c.force]
        if not stopping:
            cure = "; remove suspend: true in Git" if s.desired.suspended_in_git else ""
            raise NothingToDo(f"is neither paused nor rolled back{cure}")
        wider = [control for control in stopping if not any(fnmatchcase(control.release, glob) for glob in globs)]
        narrowed = (control.model_copy(update={"resumed": (*control.resumed, *globs)}) for control in wider)
        does = f"follows Git again; it was {listing(stopping)}"
        return Order(does, tuple(narrowed), tuple(control for control in stopping if control not in wider))

    def _rollback(self, s: Situation, blank: Control) -> Order:
        if not (s.wanted and s.record and s.installed):
            raise NothingToDo("is not installed" if s.wanted else "is not wanted any more; restore it in Git")
        if s.desired.suspended_in_git:
            raise GitsyncError("is suspended; remove suspend: true, and use `gitsync pause` in its place")
        is_behind = _is_behind(s)
        if is_behind and not self.revision:
            raise GitsyncError("has had a commit that is not in this repository; pull it, or name a revision with --to")
        tried = last.digest if (last := _last_by_gitsync(s)) else None
        first = rollout.under_way(s)
        is_under_way = last and first and last.candidate_digest == stages.digest_under(s, first)
        version = self.revision or rollback.last_good(s, tried if is_under_way else s.desired.digest or tried)
        sound = {record.version: record for record in s.history if record.succeeded}
        if version not in sound:
            others = f"choose one of {listing(sound, 10)} with --to" if len(sound) > 1 else "revert it in Git"
            which = f"good revision {version}" if version else "good revision before what Git wants now"
            raise GitsyncError(f"has no {which}; {others}")
        target = sound[version]
        wanted = (s.wanted.input.digest, s.desired.digest) if s.wanted.input and not is_behind else ()
        digests = dict.fromkeys(filter(None, (*wanted, None if tried == target.digest else tried)))
        control = blank.model_copy(update={"revision": version, "digests": tuple(digests)})
        has_a_chart = target.chart_version and target.chart_id != NO_CHART_ID
        chart = f", chart {marks.version_in(target.chart_version or '')}" if has_a_chart else ""
        made = f" (from {target.commit[:7]}{chart})" if target.commit and target.by_gitsync else ""
        if s.controls.has_gone_back(control):
            before = None if self.revision else rollback.last_good(s, target.digest)
            further = f"; `--to {before}` goes back from there" if before else ""
            does = f"stays at revision {version}{made}, which it runs already{further}"
            return Order(does, (control,), is_behind=is_behind)
        return Order(f"goes back from revision {s.record.version} to {version}{made}", (control,), is_behind=is_behind)

    def _retry(self, s: Situation, blank: Control) -> Order:
        is_sound = s.in_sync or (s.controls.is_forced and s.record and s.record.was_in_sync)
        if is_sound and not self.force:
            raise NothingToDo("is in sync; --force upgrades it all the same")
        does = "is upgraded, although it is in sync" if is_sound else "is tried again"
        # One that is under way would be upgraded a second time.
        force = self.force and bool(is_sound or not s.up_to_date)
        return Order(does, (blank.model_copy(update={"force": force}),))

    def _promote(self, s: Situation, blank: Control) -> Order:
        is_named = any(matches(glob, s.key) and glob.release == s.key.release for glob in self.filters.globs)
        candidate = promotion.candidate(s, self.commit, may_go_back=is_named)
        if candidate and not stages.is_the_newest(s, candidate):
            s = replace(s, following=candidates.following(s, candidate, Why.PROMOTED))
        if s.wanted and (fault := s.wanted.problem or ((trouble := s.desired.values_trouble) and trouble.reason)):
            raise GitsyncError(f"cannot be promoted until this is mended: {fault}")
        digests = (s.desired.digest, s.wanted.input.digest) if s.wanted and s.wanted.input else (UNINSTALL,)
        despite, passed = rollout.troubled_waves(s), tuple(windows.closed_now(s) if self.reason else ())
        if despite and rollout.needs_approval(s) and not self.reason:  # there, this command is a matter of routine
            cause = f"is kept back by trouble in wave {despite[0]}, where this change has not passed"
            raise GitsyncError(f"{cause}; fix or revert it, or add --reason TEXT to deploy it all the same")
        goes_back = bool(s.following and promotion.is_behind_it(s, s.following.candidate))
        fields = {"digests": tuple(dict.fromkeys(digests)), "despite": despite, "windows": passed}
        control = blank.model_copy(update=fields | {"candidate": candidate, "goes_back": goes_back})
        what = "is promoted" if s.wanted else "has its uninstall promoted"
        what += f" {'back ' * goes_back}to {s.following.candidate.name}" if s.following else ""
        exceptions = (*(f"the trouble in wave {n}" for n in despite), *(f'the closed gate "{g}"' for g in passed))
        return Order(
            what + "".join(f", despite {one}" for one in exceptions),
            (control,),
            is_of_an_older_candidate=bool(s.following),
        )


def _last_by_gitsync(s: Situation) -> Record | None:
    return next((record for record in reversed(s.history) if record.by_gitsync), None)


def _is_behind(s: Situation) -> bool:
    """Whether the release was last deployed from a commit that we do not have, with something else than we want."""
    last = _last_by_gitsync(s)
    if not (last and last.commit) or last.digest == s.desired.digest or s.snapshot.commit.startswith(last.commit):
        return False
    return s.need(CompareCommits(s.snapshot.commit, last.commit)) is not Ancestry.FOLLOWS
