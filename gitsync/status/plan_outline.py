"""A plan's JSON as an outline for people: equal changes folded, the dangerous ones first."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from gitsync.base.text import count, listing, printable
from gitsync.model.approval_yaml import HOW_TO_APPROVE, approval_lines
from gitsync.model.manifests import Json
from gitsync.model.snapshot import Key
from gitsync.status.plan import key_in, release_in
from gitsync.status.plan_blocks import Block, Line, Rank, blocks

_ORDER = ("hold", "error", "conflict", "unknown", "uninstall", "upgrade", "install", "handoff", "repair", "wait")
_SYMBOLS = dict(zip(_ORDER, "!x!?-~+>*.", strict=True))
_STOPPED = {"hold": "held", "conflict": "in conflict", "error": "in error", "unknown": "unknown", "wait": "waiting"}
_PLANNED = {action: f"to {action}" for action in ("install", "upgrade", "uninstall", "repair")} | {
    "handoff": "to hand off"
}
_DONE = {
    "install": "installed", "upgrade": "upgraded", "uninstall": "uninstalled", "repair": "repaired",
    "handoff": "handed off", "failed": "failed",
}  # fmt: skip
_UNSEEN = ("cluster-unreachable", "duplicate-cluster")
_RANKS = {
    "hold": Rank.HOLD, "error": Rank.ERROR, "conflict": Rank.ERROR, "unknown": Rank.ERROR, "uninstall": Rank.DELETION,
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Section:
    action: str
    release: str
    clusters: str
    rank: Rank
    head: list[Line]  # why, and what a person has to do
    blocks: list[Block]  # its changes

    @property
    def lines(self) -> list[Line]:
        return [*self.head, *(line for block in self.blocks for line in block.lines)]

    @property
    def dangerous(self) -> bool:
        return self.rank <= Rank.DELETION

    @property
    def symbol(self) -> str:
        return _SYMBOLS.get(self.action, "x")


def sections(plan: Json, *, verbose: bool = False) -> list[Section]:
    """The most important first. The steps of one release on one cluster stay together, in the order of their taking."""
    groups: dict[str, list[Json]] = {}
    of_key: dict[Key, list[str]] = {}
    for step in _steps(plan):
        groups.setdefault(identity := _identity(step), []).append(step)
        of_key.setdefault(key_in(step), []).append(identity)
    found = {identity: _section(plan, steps, verbose) for identity, steps in groups.items()}
    places = {identity: (_place_of(found[identity], steps[0]), 0) for identity, steps in groups.items()}
    for sequence in (sequence for sequence in of_key.values() if len(sequence) > 1):
        first = min(places[identity][0] for identity in sequence)
        places |= {identity: (first, number) for number, identity in enumerate(sequence)}
    return [found[identity] for identity in sorted(found, key=places.__getitem__)]


def problems(plan: Json) -> list[tuple[str, str]]:
    return [
        (level, printable(": ".join(filter(None, (_place(problem), problem["message"])))))
        for level in ("error", "warning")
        for problem in (_other_errors(plan) if level == "error" else plan["warnings"])
    ]


def total(plan: Json) -> str:
    applied = plan["kind"] == "sync"
    tally = Counter(map(_shown_action, _steps(plan)))
    words = (_DONE if applied else _PLANNED) | _STOPPED
    parts = ", ".join(f"{tally[action]} {word}" for action, word in words.items() if tally[action])
    title, errors = "Sync" if applied else "Plan", len(_other_errors(plan))
    if plan["commit"] is None:
        return f"{title} failed: {count(errors, 'error')}. Nothing is known about the releases."
    if errors:
        title, parts = f"{title} is incomplete", ", ".join(filter(None, (count(errors, "error"), parts)))
    return f"{title}: {parts or 'no changes'}. {plan['unchanged']} unchanged."


def _steps(plan: Json) -> list[Json]:
    """The plan's steps, each failure merged with its place in the fleet's files and the rollback that undid it."""
    places = {problem["message"]: _place(problem) for problem in plan["errors"]}
    steps: list[Json] = []
    for step in plan["steps"]:
        failed = steps[-1] if steps and steps[-1].get("error") and key_in(steps[-1]) == key_in(step) else None
        if failed and step["code"] == "rollback" and step.get("result") == "done" and "undone" not in failed:
            failed["undone"] = "rolled " + step["reason"].partition("; ")[2]
            failed["changes"] = step["changes"]
        elif step.get("error"):
            steps.append(step | {"place": places.get(_as_an_error(step))})
        elif failed and step["code"] == "retries-exhausted":
            steps.append(step | {"reason": step["reason"].rpartition("; ")[2]})
        else:
            steps.append(step)
    return steps


def _other_errors(plan: Json) -> list[Json]:
    """Without those of failed steps."""
    told = {_as_an_error(step) for step in plan.get("steps", ()) if step.get("error")}
    return [problem for problem in plan["errors"] if problem["message"] not in told]


def _as_an_error(step: Json) -> str:
    return f"{key_in(step)}: {step['error']}"


def _place(problem: Json) -> str:
    return ":".join(str(problem[part]) for part in ("file", "line") if problem[part])


def _action(step: Json) -> str:
    return "unknown" if step["code"] in _UNSEEN else str(step["action"])


def _shown_action(step: Json) -> str:
    return "failed" if step.get("result") == "failed" else _action(step)


def _reason(step: Json) -> str:
    return str(step["reason"]).partition(HOW_TO_APPROVE)[0]


def _identity(step: Json) -> str:
    if step["code"] in (*_UNSEEN, "wrong-cluster", "lease-held"):  # these are about the cluster
        return f"{step['cluster']} {step['code']}"
    approval = {**step.get("allowDelete", {}), "release": None}
    return json.dumps(
        step | {"cluster": None, "why": None, "reason": _reason(step), "allowDelete": approval}, sort_keys=True
    )


def _place_of(section: Section, step: Json) -> tuple[Any, ...]:
    order = _ORDER.index(_action(step))
    return section.rank, order, step["namespace"], step["name"], step.get("wave", 0), step["cluster"]


def _section(plan: Json, steps: list[Json], verbose: bool) -> Section:
    step = steps[0]
    clusters = list(dict.fromkeys(step["cluster"] for step in steps))
    releases = {(step["namespace"], step["name"]) for step in steps}
    reason = _reason(step)
    if step["previousProfile"] and step["action"] != "handoff":
        reason += f"; owner {step['previousProfile']} -> {step['profile']}"
    if step["code"] == "another-profile":
        reason = f'"{step["profile"]}" loses: {reason}'
    lines = [Line(1, reason, prose=True)]
    if step.get("error"):
        lines = [Line(1, step["error"], prose=True)]
        lines += [Line(1, f"wanted at {step['place']}")] if step["place"] else []
        lines += [Line(1, f"its events and last log lines: {step['why']}")] if step.get("why") else []
    if step.get("after"):
        lines.append(Line(1, f"not yet: {step['after']}", prose=True))
    if "allowDelete" in step:
        lines += [Line(1, "to approve, add to fleet.yaml:", prose=True), Line(2, "allowDelete:")]
        lines += [Line(2, row) for held in steps for row in approval_lines(held["allowDelete"])]
    if step.get("needsPromotion"):
        lines.append(Line(1, "after that it needs approval, by `gitsync promote`", prose=True))
    if step.get("verified") == "render" and step["changes"]:
        lines.append(Line(1, "not fully checked by the server; see the notes", prose=True))
    shown = [change for change in step["changes"] if verbose or plan["kind"] == "plan" or change["op"] == "delete"]
    found = list(blocks(shown, verbose=verbose))
    action = _shown_action(step)
    own_rank = Rank.ERROR if action == "failed" else _RANKS.get(action, Rank.OTHER)
    where = "   ".join(filter(None, (_clusters(clusters, plan["clusters"], verbose), step.get("undone"))))
    return Section(
        action,
        count(len(releases), "release") if len(releases) > 1 else printable(release_in(step)),
        printable(f"wave {step['wave']}: {where}" if "wave" in step else where),
        min([own_rank, *(block.rank for block in found)]),
        lines,
        found,
    )


def _clusters(names: list[str], fleet: Json, verbose: bool) -> str:
    if len(names) <= 3 or verbose:
        return ", ".join(names)
    if len(names) == len(fleet):
        return f"all {len(names)} clusters"
    for key, value in fleet[names[0]]["labels"].items():
        if {name for name, cluster in fleet.items() if cluster["labels"].get(key) == value} == set(names):
            return f"{len(names)} clusters ({key}={value})"
    return f"{len(names)} clusters ({listing(names, 3)})"
