"""What people have ordered for one release with `pause`, `rollback`, `promote` and `retry`, and which still apply."""

import math
from dataclasses import dataclass

from gitsync.model.cluster_state import RecordStatus
from gitsync.model.control import Control, ControlKind
from gitsync.model.ledger_entry import UNINSTALL, Failure, LedgerEntry
from gitsync.rules.desired import Desired
from gitsync.rules.observed import Observed


@dataclass(frozen=True)
class Controls:
    given: tuple[Control, ...]  # those that cover the release and have not ended, oldest first
    desired: Desired
    observed: Observed
    memory: LedgerEntry

    def newest(self, kind: ControlKind) -> Control | None:
        """The newest of its kind, whether or not it still applies."""
        return next((control for control in reversed(self.given) if control.kind is kind), None)

    @property
    def pause(self) -> Control | None:
        """The one that lasts longest."""
        pauses = (control for control in reversed(self.given) if control.kind is ControlKind.PAUSE)
        return max(pauses, key=lambda control: control.until or math.inf, default=None)

    @property
    def rollback(self) -> Control | None:
        """The ordered rollback, for as long as Git wants nothing new. What cannot be read is not new."""
        order = self.newest(ControlKind.ROLLBACK)
        if not (order and self.desired.wanted) or self.is_overtaken(order):
            return None
        return order if not self.desired.input or self.is_for_what_is_wanted(order) else None

    @property
    def promotion(self) -> Control | None:
        order = self.newest(ControlKind.PROMOTE)
        return order if order and self.is_for_what_is_wanted(order) and not self.is_overtaken(order) else None

    @property
    def retry(self) -> Control | None:
        """The newest `gitsync retry`, if it has not been heeded yet."""
        order = self.newest(ControlKind.RETRY)
        return order if order and order.at != self.memory.retried else None

    @property
    def is_forced(self) -> bool:
        order = self.newest(ControlKind.RETRY)
        return bool(order and order.force and self.observed.record and self.observed.record.version == order.after)

    def is_for_what_is_wanted(self, order: Control) -> bool:
        if not self.desired.wanted:
            return UNINSTALL in order.digests
        return bool(
            self.desired.wanted.input and {self.desired.wanted.input.digest, self.desired.digest} & set(order.digests)
        )

    def is_overtaken(self, order: Control) -> bool:
        """Whether the release has moved on since a rollback or a promotion was ordered."""
        later = [record for record in self.observed.history if record.version > order.after and record.by_gitsync]
        if order.after and not self.observed.history:
            return True
        if order.kind is ControlKind.ROLLBACK:
            return any(record.digest not in order.digests for record in later)
        return any(record.was_in_sync for record in later)

    def failure_of(self, order: Control) -> Failure | None:
        """What the ledger says of an ordered rollback, once that has begun."""
        return self.memory.failure if self.memory.failure and self.memory.failure.ordered == order.at else None

    def has_gone_back(self, order: Control) -> bool:
        """Whether the ordered revision is running, itself or as the copy that a rollback has made.

        A copy has the original's labels, so it is recognised even if the ledger is lost.
        """
        record = self.observed.record
        target = next((old for old in self.observed.history if old.version == order.revision), None)
        if not (record and record.status is RecordStatus.DEPLOYED):
            return False
        if (begun := self.failure_of(order)) and record.version > (begun.revision or 0):
            return True
        was_ours = self.memory.rollback == record.version
        is_a_copy = target and record.revision == target.revision and (record.version > order.after or was_ours)
        return record is target or bool(is_a_copy and target and target.by_gitsync)
