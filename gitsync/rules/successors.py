"""Recognises a rename or a move: a release that leaves, and a new one on the same cluster that takes its place."""

from gitsync.model.codes import Code
from gitsync.model.control import Control, ControlKind
from gitsync.model.snapshot import Key
from gitsync.rules.findings import Finding, Wake
from gitsync.rules.situation import Situation
from gitsync.rules.tenancy import may_bear_on
from gitsync.rules.unwanted import facing_uninstall

_ANY = "*"
_MOST_LISTED = 8  # or a push that replaces hundreds of releases would fill the ledger


def is_newcomer(s: Situation) -> bool:
    """Whether it is wanted, and has never been in sync."""
    return not any(record.marked for record in s.history) and s.wanted is not None


def successors(old: Situation, chart: str) -> list[Situation]:
    """The successors of a leaving release, whose chart has this name."""
    return [new for new in _newcomers(old) if succeeds(new, old, chart)]


def succeeds(new: Situation, old: Situation, old_chart: str | None) -> bool:
    if not (new.wanted and is_newcomer(new) and may_bear_on(new, old)):
        return False
    if new.key.name == old.key.name or new.wanted.previously == old.key.release_name:
        return True
    if not _in_the_same_change(new, old):
        return False
    if new.wanted.profile == old.observed.owner:
        return True
    return new.wanted.input.chart.name == old_chart if new.wanted.input else new.wanted.fetching


def possible_successors(old: Situation) -> list[Situation]:
    """The successors of a leaving release, as far as that can be told without reading its record."""
    return [new for new in _newcomers(old) if _may_succeed(new, old)]


def is_covered_by(new: Situation, control: Control) -> bool:
    """Whether a control on its predecessor stops it too: a pause, or a rollback from the very thing that it wants."""
    if control.was_resumed_for(new.key.release):
        return False
    wanted = {new.wanted.input.digest, new.desired.digest} if new.wanted and new.wanted.input else set(control.digests)
    return control.kind is ControlKind.PAUSE or (
        control.kind is ControlKind.ROLLBACK and bool(wanted & set(control.digests))
    )


def stopped_with_its_predecessor(s: Situation) -> Finding | None:
    """Keeps a rename from getting round a pause or a rollback."""
    for old in leaving(s) if s.cluster_state.controls and is_newcomer(s) else ():
        stopping = (control for control in old.controls.given if _may_succeed(s, old) and is_covered_by(s, control))
        if control := next(stopping, None):
            code = Code.PAUSED if control.kind is ControlKind.PAUSE else Code.ROLLED_BACK
            cause, wake = (
                f"it takes the place of {old.key.release_name}, which is {control}",
                Wake(control.until, (old.key,)),
            )
            return Finding.wait(code, cause, f"run `gitsync resume {old.key}` to go on", wake=wake)
    return None


def _may_succeed(new: Situation, old: Situation) -> bool:
    """Whatever came with the change that removed it counts, since any of those may have its chart."""
    return succeeds(new, old, None) or (is_newcomer(new) and _in_the_same_change(new, old))


def leaving(s: Situation) -> list[Situation]:
    """The releases on this key's cluster that face an uninstall."""
    return [s.of(key) for key in facing_uninstall(s.snapshot, s.key.cluster, s.cluster_state)]


def counterparts(s: Situation) -> tuple[str, ...]:
    """The releases that came when this one left, or left when it came, for its ledger entry.

    Each side notes the other at its first look. So they find each other even if another push comes between their looks.
    """
    if s.wanted:
        names = {old.key.release_name for old in leaving(s) if _in_the_same_change(s, old)}
    else:
        names = {new.key.release_name for new in _newcomers(s) if _in_the_same_change(new, s)}
    names.update(s.memory.counterparts)
    return (_ANY,) if len(names) > _MOST_LISTED or _ANY in names else tuple(sorted(names))


def _newcomers(s: Situation) -> list[Situation]:
    histories = s.cluster_state.histories
    wanted = sorted(s.snapshot.releases_on(s.key.cluster))
    unmarked = (release for release in wanted if not any(record.marked for record in histories.get(release, ())))
    return [new for release in unmarked if is_newcomer(new := s.of(Key(s.key.cluster, *release)))]


def _in_the_same_change(new: Situation, old: Situation) -> bool:
    if not may_bear_on(new, old):
        return False
    if any({_ANY, one.key.release_name} & set(other.memory.counterparts) for one, other in ((new, old), (old, new))):
        return True
    # A release that has had a newcomer beside it stays open to more, as a mistyped name may be put right.
    old_is_open = old.memory.removed_at is None or bool(old.memory.counterparts)
    return old_is_open and not new.memory.arrived
