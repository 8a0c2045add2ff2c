"""The result of `plan` or `sync`, and its JSON: version 1, to which fields are only ever added."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from gitsync.base.errors import Problem
from gitsync.base.text import listing, timestamp
from gitsync.model.approval_yaml import approval_json
from gitsync.model.codes import Action, Result, Verified
from gitsync.model.manifests import Json
from gitsync.model.snapshot import Key, Snapshot, why_command
from gitsync.objects.diff import Field, ObjectDiff
from gitsync.rules.steps import Step
from gitsync.status import progression

OK, ERROR, NOT_CONVERGED = 0, 1, 3


@dataclass(frozen=True, slots=True)
class Entry:
    step: Step
    changes: Sequence[ObjectDiff] = ()
    delayed_by: Step | None = None  # the wait that comes first
    wave: int | None = None
    candidate: str | None = None  # unless it is the newest
    needs_promotion: bool = False  # once what stops it now has passed
    result: Result | None = None
    error: str | None = None
    has_evidence: bool = False
    doubts: tuple[str, ...] | None = None  # why the server's word on it is not final; None if it writes nothing


@dataclass(frozen=True)
class Plan:
    snapshot: Snapshot | None
    entries: list[Entry] = field(default_factory=list)
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    unchanged: int = 0
    applied: bool = False
    base: str | None = None
    notes: Sequence[str] = ()
    rollouts: Sequence[Json] = ()

    def exit_code(self, *, any_step: bool = False) -> int:
        actions = {entry.step.action for entry in self.entries}
        if self.errors or Action.ERROR in actions:
            return ERROR
        unfinished = {Action.HOLD, Action.CONFLICT, *([Action.WAIT] if self.applied else [])}
        return NOT_CONVERGED if actions & unfinished or (any_step and actions) else OK

    def to_json(self) -> Json:
        entries = sorted(self.entries, key=lambda entry: entry.step.key)
        clusters = self.snapshot.clusters if self.snapshot else {}
        return {
            "version": 1,
            "kind": "sync" if self.applied else "plan",
            "commit": self.snapshot.commit if self.snapshot else None,
            "base": self.base,
            "errors": [asdict(problem) for problem in dict.fromkeys(self.errors)],
            "warnings": [asdict(problem) for problem in dict.fromkeys([*self.warnings, *self._other_warnings()])],
            "notes": [*self.notes, *self._doubts(), *self._candidates()],
            "rollouts": list(self.rollouts),
            "unchanged": self.unchanged,
            "clusters": {name: {"labels": cluster.labels} for name, cluster in sorted(clusters.items())},
            "steps": [_step(entry, self._verified(entry)) for entry in entries],
        }

    def _verified(self, entry: Entry) -> Verified | None:
        if self.applied:
            return None
        if self.base is not None:
            return Verified.OFFLINE
        return Verified.SERVER if entry.doubts == () else Verified.RENDER

    def _doubts(self) -> Iterator[str]:
        keys: dict[str, dict[Key, None]] = {}
        for entry in sorted(self.entries, key=lambda entry: entry.step.key) if self.base is None else ():
            for doubt in (entry.doubts or ())[:1]:
                keys.setdefault(doubt, {})[entry.step.key] = None
        return (f"The server could not check all of {listing(found, 3)}: {why}." for why, found in keys.items())

    def _candidates(self) -> Iterator[str]:
        """A note for each release of which several candidates wait. For a single one, the steps say it all."""
        several = (rollout for rollout in self.rollouts if progression.has_several(rollout["candidates"]))
        return (f"{release_in(rollout)}: {progression.in_words(rollout['candidates'])}." for rollout in several)

    def _other_warnings(self) -> Iterator[Problem]:
        """Those of the sources and of the steps."""
        if self.snapshot:
            yield from self.snapshot.warnings
            for step in (entry.step for entry in self.entries):
                for warning in (step.then or step).warnings:
                    yield self.snapshot.problem_of_release(step.key, step.profile, f"{step.key}: {warning}")


def key_in(row: Mapping[str, Any]) -> Key:
    """The key that a step, or a row of any other document, is about."""
    return Key(row["cluster"], row["namespace"], row["name"])


def release_in(row: Mapping[str, Any]) -> str:
    """Its `namespace/name`."""
    return f"{row['namespace']}/{row['name']}"


def _step(entry: Entry, verified: Verified | None) -> Json:
    step, until = entry.step, (entry.delayed_by or entry.step).until
    optional = {
        "verified": verified,
        "after": entry.delayed_by and entry.delayed_by.reason,
        "wave": entry.wave,
        "candidate": entry.candidate,
        "needsPromotion": entry.needs_promotion,
        "until": until and timestamp(until),
        "allowDelete": step.approval and approval_json(step.approval),
        "result": entry.result,
        "error": entry.error,
        "why": entry.has_evidence and why_command(step.key),
    }
    return {
        **step.key._asdict(),
        "profile": step.profile,
        "previousProfile": step.previous_profile,
        "action": step.action.value,
        "code": step.code.value,
        "reason": step.message,
        "changes": [change_json(change) for change in entry.changes],
        **{name: value for name, value in optional.items() if value},
    }


def change_json(change: ObjectDiff) -> Json:
    ref = change.ref
    return {
        "op": change.op,
        "kind": ref.kind,
        "namespace": ref.namespace or None,
        "name": ref.shown_name,
        "fields": [_field(field) for field in change.fields],
        **({"source": change.source} if change.source else {}),
        **({"rolls": True} if change.rolls else {}),
    }


def _field(field: Field) -> Json:
    # A value that differs on every render is noise, and is often a password.
    before, after = (None, None) if field.volatile else (field.before, field.after)
    flags = {
        "hidden": field.hidden,
        "beforeHidden": field.before_hidden,
        "volatile": field.volatile,
        "reset": field.reset,
    }
    return {"path": field.path, "before": before, "after": after, **{name: True for name in flags if flags[name]}}
