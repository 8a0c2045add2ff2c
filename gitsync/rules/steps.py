"""A step: the planner's answer for one key. There is one type for each thing that can be done, and `Blocked`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

from gitsync.base.sharing import shared
from gitsync.base.text import listing
from gitsync.model.approval_yaml import HOW_TO_APPROVE, approval_text
from gitsync.model.codes import Action, Code
from gitsync.model.ledger_entry import Failure
from gitsync.model.schema import Approval
from gitsync.model.snapshot import Key
from gitsync.rules.changes import ChangeSet, Fate
from gitsync.rules.findings import NO_WAKE, Finding, Severity, Wake
from gitsync.rules.needs import Costly

_NO_CHANGES = ChangeSet()


@dataclass(frozen=True, slots=True)
class Step:
    key: Key
    code: Code
    reason: str
    profile: str | None = None
    previous_profile: str | None = None
    action: Action = Action.REPAIR
    changes: ChangeSet = _NO_CHANGES
    findings: tuple[Finding, ...] = ()  # those that do not stop it
    lingers: bool = False  # helm may wait long, for a hook, a test or a finalizer; so it holds no worker

    @property
    def acts(self) -> bool:
        return True

    @property
    def then(self) -> "Step | None":
        """The step that this one delays or holds."""
        return None

    @property
    def wake(self) -> Wake:
        return NO_WAKE

    @property
    def approval(self) -> Approval | None:
        """The entry of allowDelete that would lift a hold."""
        return None

    @property
    def until(self) -> float | None:
        """When a wait ends, if that is known. The time of an error's retry, or of a poll of objects, is no end."""
        return None if self.action is Action.ERROR or self.wake.objects else self.wake.at

    @property
    def message(self) -> str:
        return self.reason + (HOW_TO_APPROVE + approval_text(self.approval) if self.approval else "")

    @property
    def warnings(self) -> list[str]:
        return [found.message for found in self.findings if found.severity is Severity.WARNING]

    def noting(self, *findings: Finding) -> Self:
        return replace(self, findings=tuple(dict.fromkeys((*self.findings, *findings))))

    def blocked_by(self, finding: Finding) -> "Blocked":
        return Blocked.of(self.key, finding, self.profile, self)

    def making(self, changes: ChangeSet) -> Self:
        """The step with this change set. Its reason names whatever a reader of the commit would not expect."""
        passed_on = changes.having(Fate.PASSED_ON)
        remarks = {
            f"{heir.release_name} gets {{}}": [change.ref for change in passed_on if change.heir == heir]
            for heir in dict.fromkeys(change.heir for change in passed_on if change.heir)
        }
        for change in changes.going_first:
            remarks.setdefault(f"deletes {{}} first, as {change.goes_first}", []).append(change.ref)
        remarks |= {
            "applies {} once the server can take that": [change.ref for change in changes.second_part],
            "deletes {}, left by an earlier revision": [c.ref for c in changes.having(Fate.DELETED) if c.is_leftover],
            "takes over {}": [obj.ref for obj in changes.taken_over],
            "deletes {} and makes it again, for an immutable field": [change.ref for change in changes.recreated],
            "deletes the old hook {}": [hook.ref for hook in changes.hooks if hook.is_stale],
        }
        reason = "; ".join(
            [self.reason, *(text.replace("{}", listing(refs), 1) for text, refs in remarks.items() if refs)]
        )
        return replace(self, reason=reason, changes=changes)

    def guarded_by(self, *guards: Iterable[Finding]) -> "Step":
        """The step with the guards' findings, or else what the first one that stops it makes of it.

        Guards are generators, so a later one costs nothing if an earlier one stops the step. But a hold that asks for
        an approval takes in those of the later guards, so that one pasted entry lets the step go.
        """
        step, findings = self, (finding for guard in guards for finding in guard)
        for finding in findings:
            if finding.stops:
                asking = (later for later in findings if later.stops and later.approval) if finding.approval else ()
                return step.blocked_by(reduce(Finding.joined, asking, finding))
            step = step.noting(finding)
        return step


@dataclass(frozen=True, slots=True)
class Deploy(Step):
    """An install or an upgrade."""

    action: Action = Action.UPGRADE
    no_hooks: bool = False
    is_exact: bool = False  # an adoption that changes nothing, and so is not tested either
    awaits: bool = False  # it has objects that have to become ready

    @property
    def leaves_work(self) -> bool:
        """Whether a later step has to finish its revision."""
        return self.awaits or bool(self.changes.deleted)


@dataclass(frozen=True, slots=True)
class Prune(Step):
    """Deletes what a rollback has dropped, or what is in the way of a revision that is not ready yet."""


@dataclass(frozen=True, slots=True)
class Finish(Step):
    """Runs the tests, prunes, and marks the newest revision as in sync. A hand-off only needs the marks."""


@dataclass(frozen=True, slots=True)
class MarkFailed(Step):
    """Marks a revision as failed that helm calls deployed, and that has not become ready."""


@dataclass(frozen=True, slots=True)
class MarkDeployed(Step):
    """Marks a revision as deployed again that was failed for not being ready, and has come up since."""


@dataclass(frozen=True, slots=True)
class Rollback(Step):
    pass


@dataclass(frozen=True, slots=True)
class Unlock(Step):
    """Marks a revision as failed whose helm is gone."""


@dataclass(frozen=True, slots=True)
class RepairDrift(Step):
    pass


@dataclass(frozen=True, slots=True)
class Orphan(Step):
    """Takes the fleet's marks off a release, and leaves it running."""


@dataclass(frozen=True, slots=True)
class Uninstall(Step):
    action: Action = Action.UNINSTALL
    no_hooks: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Blocked(Step):
    """A wait, a hold, a conflict or an error. It does nothing."""

    finding: Finding
    delayed: Step | None = None
    failure: Failure | None = None  # the back-off of an error that made no revision, which only this process knows

    @classmethod
    def of(cls, key: Key, finding: Finding, profile: str | None, delayed: Step | None = None) -> Self:
        assert finding.code
        previous, action = delayed.previous_profile if delayed else None, Action(finding.severity.value)
        code, finding = finding.code, shared(finding) if finding.wake.summaries else finding
        return cls(key, code, shared(finding.message), profile, previous, action, finding=finding, delayed=delayed)

    @property
    def acts(self) -> bool:
        return False

    @property
    def then(self) -> Step | None:
        return self.delayed

    @property
    def wake(self) -> Wake:
        return self.finding.wake

    @property
    def approval(self) -> Approval | None:
        return self.finding.approval


@dataclass(frozen=True, slots=True)
class AfterOvertaking(Costly[Step | None]):
    """The planner's next step, with the real render, if the awaited revision were marked failed now."""

    key: Key
