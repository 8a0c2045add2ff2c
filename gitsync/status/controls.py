"""What a control has touched: its JSON, version 1, and its text."""

from dataclasses import asdict, dataclass, field

from gitsync.base.errors import Problem
from gitsync.base.text import count, listing, printable
from gitsync.model.codes import Action
from gitsync.model.control import Control
from gitsync.model.manifests import Json
from gitsync.model.snapshot import Key
from gitsync.rules.steps import Step
from gitsync.status import rows, terminal
from gitsync.status.plan import ERROR, NOT_CONVERGED, OK, Plan, key_in


@dataclass(frozen=True, slots=True)
class Touched:
    does: str
    stored: tuple[Control, ...]
    step: Step | None = None  # what the planner makes of it
    cause: Step | None = None  # what stops the release for which that waits


@dataclass
class Outcome:
    verb: str
    commit: str | None
    errors: list[Problem]
    dry_run: bool = False
    touched: dict[Key, Touched] = field(default_factory=dict)
    untouched: dict[Key, str] = field(default_factory=dict)  # with the reason
    holders: list[str] = field(default_factory=list)  # of the Leases, who will carry it out
    unattended: list[str] = field(default_factory=list)  # the clusters on which nobody will, for now
    synced: Plan | None = None  # what the command has done itself

    def exit_code(self) -> int:
        if self.errors:
            return ERROR
        if self.synced:
            return self.synced.exit_code()
        actions = {touched.step.action for touched in self.touched.values() if touched.step}
        return NOT_CONVERGED if actions & {Action.HOLD, Action.CONFLICT, Action.ERROR} else OK

    def to_json(self) -> Json:
        return {
            "version": 1,
            "kind": self.verb,
            "commit": self.commit,
            "dryRun": self.dry_run,
            "errors": [asdict(problem) for problem in self.errors],
            "warnings": [],
            "releases": [_release(key, touched) for key, touched in self.touched.items()],
            "untouched": [{**key._asdict(), "reason": why} for key, why in self.untouched.items()],
            "holders": self.holders,
            "unattended": self.unattended,
            "sync": self.synced.to_json() if self.synced else None,
        }


def _release(key: Key, touched: Touched) -> Json:
    step, cause = touched.step, touched.cause
    return {
        **key._asdict(),
        "does": touched.does,
        "control": rows.control_row(key.cluster, touched.stored[0]) if touched.stored else None,
        "step": {"action": step.action, "code": step.code, "reason": step.message} if step else None,
        "cause": {**cause.key._asdict(), "code": cause.code, "reason": cause.message} if cause else None,
        "deletes": [str(ref) for ref in (step.then or step).changes.deleted] if step else [],
    }


def touched_text(outcome: Json, width: int | None) -> list[str]:
    rows = []
    for release in outcome["releases"]:
        step, details = release["step"], []
        if (name := (release["control"] or {}).get("candidate")) and name not in release["does"]:
            details.append(f"to {name}, the newest candidate")
        if release["deletes"]:
            details.append(f"deletes {listing(release['deletes'], 10)}")
        if step and step["action"] in (Action.WAIT, Action.HOLD, Action.CONFLICT, Action.ERROR):
            details.append(f"but not yet ({step['code']}): {step['reason']}")
        if cause := release["cause"]:
            details.append(f"that is stopped by {key_in(cause)} ({cause['code']}): {cause['reason']}")
        rows += terminal.wrapped(printable(f"{key_in(release)} {release['does']}"), width)
        rows += [row for detail in details for row in terminal.wrapped(printable(detail), width, "    ")]
    return rows


def controls_text(outcome: Json, width: int | None) -> str:
    rows = [*terminal.problem_rows(outcome, width), *touched_text(outcome, width)]
    by_reason: dict[str, list[str]] = {}
    for release in outcome["untouched"]:
        by_reason.setdefault(release["reason"], []).append(str(key_in(release)))
    for reason, keys in by_reason.items():
        rows += terminal.wrapped(
            f"{listing(keys, 3)} {reason}" if len(keys) == 1 else f"{listing(keys, 3)}: each {reason}", width
        )
    if outcome["sync"]:
        rows += ["", terminal.plan_text(outcome["sync"], width)]
    return "\n".join([*rows, *(row for line in _ending(outcome) for row in terminal.wrapped(printable(line), width))])


def _ending(outcome: Json) -> list[str]:
    touched = outcome["releases"]
    if outcome["dryRun"] or not touched:
        return ["This was a dry run. Nothing is changed." if outcome["dryRun"] else "Nothing is changed."]
    lines = []
    if outcome["kind"] == "pause":
        lines.append(
            f"{count(len(touched), 'release')} {touched[0]['control']['message']}. `gitsync resume` ends that."
        )
    elif outcome["holders"]:
        hosts = dict.fromkeys(holder.rsplit("_", 2)[0] for holder in outcome["holders"])  # it has a name for each Lease
        lines.append(f"The daemon on {listing(hosts, 2)} takes it from here; `gitsync status` follows it.")
    if outcome["unattended"]:
        lines.append(f"No daemon looks after {listing(outcome['unattended'])}; start one, or run `gitsync sync`.")
    if outcome["kind"] == "rollback":
        lines.append("The rollback holds until Git wants something new, or `gitsync resume`.")
    return lines
