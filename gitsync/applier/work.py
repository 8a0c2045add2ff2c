"""One step under way: what it acts on, and what every kind of step needs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from gitsync.base.clock import Clock
from gitsync.base.errors import GitsyncError
from gitsync.base.messages import redacted_warning
from gitsync.engine.inspector import Inspector
from gitsync.kube.fleet_state import FleetState
from gitsync.kube.objects import LiveObjects
from gitsync.kube.records import Records
from gitsync.model.cluster_state import Record
from gitsync.model.ledger_entry import LedgerEntry
from gitsync.model.manifests import Json, Objects, Ref
from gitsync.release.additions import Composed
from gitsync.release.helm import Helm, Target
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step


class Superseded(Exception):
    """What was planned no longer holds, or there is more to it. Plan again."""


class FailedRevision(GitsyncError):
    """Helm made a revision and it failed. The ledger has the back-off, and the planner takes it from there."""


class LeaseLost(GitsyncError):
    """The step was cut short, which says nothing about the release."""


@dataclass
class Work:
    """Lives for one step. `step` gains its final form and its warnings as the work goes on.

    `confirm` raises `Superseded` unless the step still stands and the Lease is ours. `judge` has the planner decide
    again with the render that helm is about to apply. It returns the step in its final form, or raises likewise.
    `step_aside` has another worker take this one's place.
    """

    s: Situation
    step: Step
    inspector: Inspector
    fleet_state: FleetState
    helm: Helm
    clock: Clock
    confirm: Callable[[], None]
    judge: Callable[[Composed], Step]
    step_aside: Callable[[], None]
    verified: bool = False  # the step that made the newest revision has compared its objects already
    kept_by_us: Objects = field(default_factory=dict)  # these have our resource policy while helm runs
    deleted_by_us: Objects = field(default_factory=dict)  # as they were, for helm to make again

    @property
    def target(self) -> Target:
        return self.inspector.client.target(self.s.key, self.pass_on, self.fleet_state.lease.identity)

    @property
    def objects(self) -> LiveObjects:
        return self.inspector.client.objects

    @property
    def records(self) -> Records:
        return self.fleet_state.records

    @property
    def record(self) -> Record:
        """The newest one, as it was when the step was planned."""
        assert self.s.record
        return self.s.record

    @cached_property
    def taken(self) -> set[Ref]:
        """The objects of its manifests that another release has by now."""
        return {obj.ref for obj in self.s.inspection.besides(()) if obj.taken} if self.s.inspection else set()

    def like(self, ref: Ref) -> Json:
        """An object as the release last had it."""
        return self.inspector.earlier(self.s, ref)[-1]

    def warn(self, *warnings: str) -> None:
        self.step = replace(self.step, warnings=tuple(dict.fromkeys((*self.step.warnings, *warnings))))

    def pass_on(self, warning: str, to: Callable[[str], None] | None = None) -> None:
        """Notes a warning of helm or of the server, unless it is about an unknown field that the planner has named."""
        name = warning.rpartition(".")[2].strip('"') if warning.startswith("unknown field") else None
        if not (name and any(name in known for known in self.step.warnings)):
            (to or self.warn)(redacted_warning(warning, self.s.has_secrets))

    def confirm_with_helm_history(self) -> None:
        """Confirms, with the records read again. Helm's uninstall and rollback would not notice another helm."""
        if self.s.record and self.records.reread(self.s.key.release)[-1:] != (self.s.record,):
            raise Superseded
        self.confirm()

    def before_helm_acts(self) -> None:
        if self.step.lingers:
            self.step_aside()

    def remember(self, change: Callable[[LedgerEntry], LedgerEntry]) -> None:
        self.require_lease()
        ledger = self.fleet_state.ledger
        ledger.put(self.s.key.release, change(ledger.get(self.s.key.release)))

    def require_lease(self) -> None:
        lease = self.fleet_state.lease
        if not (lease.held and lease.acquired_at == self.s.access.writing_since):
            raise LeaseLost("the cluster's Lease was lost, so the step was stopped; its next holder finishes it")
