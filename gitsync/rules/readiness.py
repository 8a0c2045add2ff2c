"""The wait between helm's end and a release's marks, and how it ends: ready, failed, or overtaken by a change."""

from dataclasses import replace

from gitsync.base.text import duration, listing, timestamp
from gitsync.objects import health
from gitsync.rules import backoff, gates, revisions
from gitsync.rules.cluster_state import History, RecordStatus
from gitsync.rules.codes import Action, Code
from gitsync.rules.ledger_entry import LedgerEntry
from gitsync.rules.needs import CheckHealth, Health, Preview
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step, Wake

_SOONEST, _LATEST = 1.0, 10.0  # seconds between looks at objects that no watch covers


def planned(s: Situation, step: Step, preview: Preview) -> Step:
    """The install or upgrade, with who is to wait for its objects."""
    if not s.options.wait:
        return step
    awaits = any(health.can_be_unready(ref, s.options) for ref in preview.objects)
    return replace(step, awaits=awaits, waits_in_helm=awaits and preview.has_post_hook and not step.no_hooks)


def wait(s: Situation) -> Step | None:
    """The wait for an awaited revision, for as long as it lasts."""
    if not s.awaited:
        return None
    found = _health(s)
    if not found.unready or _has_failed(s, found) or is_overtaken(s):
        return None
    deadline = _deadline(s, found)
    wake = Wake(at=deadline).or_on(next_look(s, found, deadline - s.options.timeout))
    if not s.up_to_date and (gate := gates.closed_gate(s)):
        wake = wake.or_on(gate.wake)
    names = listing(unready.ref for unready in found.unready)
    reason = f"revision {found.version} waits until {names} is ready, or else fails at {timestamp(deadline)}"
    return s.step(Action.WAIT, Code.NOT_READY, reason, wake=wake)


def end_in_failure(s: Situation) -> Step | None:
    """Once the wait is over: the step that marks the revision failed, unless it is ready."""
    if not (s.awaited and (found := _health(s)).unready):
        return None
    if is_overtaken(s):
        reason = f"revision {found.version} is not ready, and a newer change ends its wait; marked failed"
        return s.step(Action.REPAIR, Code.OVERTAKEN, reason)
    explained = s.need(CheckHealth(s.key, found.version, causes=True))
    reason = (explained if explained.unready else found).reason
    if not _is_hopeless(s, found):
        reason += f"; the timeout of {duration(s.options.timeout)} has passed"
    return s.step(Action.REPAIR, Code.NEVER_READY, reason)


def is_overtaken(s: Situation) -> bool:
    """Whether a newer change may start. Until it may, the revision that runs is seen through."""
    return not s.up_to_date and s.input is not None and not gates.closed_gate(s)


def next_look(s: Situation, found: Health, began: float) -> Wake:
    """No time if a watch covers the objects. Otherwise they are read again, less often as time goes by."""
    if found.watched:
        return Wake()
    return Wake(at=s.now + min(max((s.now - began) / 8, _SOONEST), _LATEST), objects=True)


def failed_history(s: Situation) -> History:
    """The history as a helm that had waited in vain would have left it."""
    assert s.record
    if s.record.by_gitsync and s.record.previous:
        return revisions.as_if_failed(s.history, s.record.previous)
    # A rollback has the labels of what it copies, and an earlier release of gitsync wrote no such label.
    copied = s.entry.failure.good if s.entry.failure and not s.record.by_gitsync else None
    good = copied or revisions.good_before(s.history, s.record.version)
    return revisions.as_if_failed(s.history, f"{good}.{RecordStatus.DEPLOYED}")


def with_failure(s: Situation, entry: LedgerEntry, message: str, now: float) -> LedgerEntry:
    """The entry with the failure of the newest revision, which helm has called deployed."""
    assert s.record
    version = s.record.version
    if entry.failure and entry.failure.revision == version:  # noted before a crash
        return entry
    can_go_back = s.record.by_gitsync and s.record.previous != "none"
    good = revisions.good_before(failed_history(s), version) if can_go_back else None
    attempt = s.attempt if s.up_to_date else str(s.record.digest)  # or a newer change would get its back-off
    took_over = entry.took_over == version or s.options.take_ownership
    return backoff.after_failure(entry, attempt, message, now, version, good=good, took_ownership=took_over)


def _health(s: Situation) -> Health:
    assert s.record
    return s.need(CheckHealth(s.key, s.record.version))


def _deadline(s: Situation, found: Health) -> float:
    """By the record's own time, so that it holds across a crash. That is rounded down to a second."""
    assert s.record
    return s.record.changed + 1 + found.clock_ahead + s.options.timeout


def _has_failed(s: Situation, found: Health) -> bool:
    return s.now >= _deadline(s, found) or _is_hopeless(s, found)


def _is_hopeless(s: Situation, found: Health) -> bool:
    """Helm itself gives up early only when nothing is left to wait for."""
    failed = [unready.failed for unready in found.unready]
    return any(failed) if s.snapshot.fleet.strict or s.options.health else all(failed)
