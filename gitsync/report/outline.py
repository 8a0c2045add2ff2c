"""A plan's JSON as an outline for people: equal changes folded, the dangerous ones first."""

import difflib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gitsync.base.text import count, listing, printable
from gitsync.report.plan import Json
from gitsync.rules.steps import HOW_TO_APPROVE

_ORDER = ("hold", "uninstall", "conflict", "error", "unknown", "upgrade", "install", "handoff", "repair", "wait")
_SYMBOLS = dict(zip(_ORDER, "!-!x?~+>*.", strict=True)) | {"create": "+", "update": "~", "delete": "-"}
_STOPPED = {"hold": "held", "conflict": "in conflict", "error": "in error", "unknown": "unknown", "wait": "waiting"}
_PLANNED = {action: f"to {action}" for action in ("install", "upgrade", "uninstall", "repair")} | {
    "handoff": "to hand off"
}
_DONE = {
    "install": "installed", "upgrade": "upgraded", "uninstall": "uninstalled", "repair": "repaired",
    "handoff": "handed off", "failed": "failed",
}  # fmt: skip
_UNSEEN = ("cluster-unreachable", "duplicate-cluster")
_FITS_A_LINE = 66
_MOST_LINES = 40
_MOST_FIELDS = 30


@dataclass(frozen=True, slots=True)
class Line:
    depth: int
    text: str
    symbol: str = ""
    prose: bool = False  # may be wrapped; the rest must stay as it is, to be read or copied


@dataclass(frozen=True, slots=True)
class Section:
    action: str
    release: str
    clusters: str
    lines: list[Line]
    dangerous: bool

    @property
    def symbol(self) -> str:
        return _SYMBOLS.get(self.action, "x")


def sections(plan: Json, *, verbose: bool = False) -> list[Section]:
    groups: dict[str, list[Json]] = {}
    for step in plan["steps"]:
        groups.setdefault(_identity(step), []).append(step)
    found = [(_rank(steps[0]), _section(plan, steps, verbose)) for steps in groups.values()]
    return [section for _, section in sorted(found, key=lambda pair: pair[0])]


def problems(plan: Json) -> list[tuple[str, str]]:
    return [
        (level, printable(": ".join(filter(None, (_place(problem), problem["message"])))))
        for level in ("error", "warning")
        for problem in plan[f"{level}s"]
    ]


def total(plan: Json) -> str:
    applied = plan["kind"] == "sync"
    tally = Counter("failed" if step.get("result") == "failed" else _action(step) for step in plan["steps"])
    words = (_DONE if applied else _PLANNED) | _STOPPED
    parts = ", ".join(f"{tally[action]} {word}" for action, word in words.items() if tally[action])
    title, errors = "Sync" if applied else "Plan", len(plan["errors"])
    if plan["commit"] is None:
        return f"{title} failed: {count(errors, 'error')}. Nothing is known about the releases."
    if errors:
        title, parts = f"{title} is incomplete", ", ".join(filter(None, (count(errors, "error"), parts)))
    return f"{title}: {parts or 'no changes'}. {plan['unchanged']} unchanged."


def _place(problem: Json) -> str:
    return ":".join(str(problem[part]) for part in ("file", "line") if problem[part])


def _action(step: Json) -> str:
    return "unknown" if step["code"] in _UNSEEN else str(step["action"])


def _reason(step: Json) -> str:
    return str(step["reason"]).partition(HOW_TO_APPROVE)[0]


def _identity(step: Json) -> str:
    if step["code"] in (*_UNSEEN, "wrong-cluster", "lease-held"):  # these are about the cluster
        return f"{step['cluster']} {step['code']}"
    approval = {**step.get("allowDelete", {}), "release": None}
    return json.dumps(step | {"cluster": None, "reason": _reason(step), "allowDelete": approval}, sort_keys=True)


def _deletes(step: Json) -> bool:
    return any(change["op"] == "delete" for change in step["changes"])


def _rank(step: Json) -> tuple[Any, ...]:
    order = _ORDER.index(_action(step))
    if step["action"] == "upgrade" and _deletes(step):
        order = _ORDER.index("uninstall")
    return order, step["namespace"], step["name"], step.get("wave", 0), step["cluster"]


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
        lines = [Line(1, f"{step['action']} failed; see the error above", prose=True)]
    if step.get("after"):
        lines.append(Line(1, f"not yet: {step['after']}", prose=True))
    if "allowDelete" in step:
        lines += [Line(1, "to approve, add to fleet.yaml:", prose=True), Line(2, "allowDelete:")]
        lines += [Line(2, row) for held in steps for row in _approval(held["allowDelete"])]
    for change in step["changes"]:
        if verbose or plan["kind"] == "plan" or change["op"] == "delete":
            lines += _change(change, verbose)
    where = _clusters(clusters, plan["clusters"], verbose)
    return Section(
        "failed" if step.get("result") == "failed" else _action(step),
        count(len(releases), "release") if len(releases) > 1 else printable(f"{step['namespace']}/{step['name']}"),
        printable(f"wave {step['wave']}: {where}" if "wave" in step else where),
        [Line(line.depth, printable(line.text), line.symbol, line.prose) for line in lines],
        dangerous=step["action"] in ("hold", "uninstall", "conflict", "error") or _deletes(step),
    )


def _approval(entry: Json) -> list[str]:
    """In block style, which still fits a terminal when the names are long."""
    release = json.dumps(entry["release"])
    more = []
    for field, value in entry.items():
        if isinstance(value, list):
            more += [f"    {field}:", *(f"      - {name}" for name in value)]
        elif field != "release":
            more.append(f"    {field}: {'true' if value is True else value}")
    return [f"  - release: {release}", *more] if more else [f"  - {release}"]


def _clusters(names: list[str], fleet: Json, verbose: bool) -> str:
    if len(names) <= 3 or verbose:
        return ", ".join(names)
    if len(names) == len(fleet):
        return f"all {len(names)} clusters"
    for key, value in fleet[names[0]]["labels"].items():
        if {name for name, cluster in fleet.items() if cluster["labels"].get(key) == value} == set(names):
            return f"{len(names)} clusters ({key}={value})"
    return f"{len(names)} clusters ({listing(names, 3)})"


def _change(change: Json, verbose: bool) -> Iterator[Line]:
    source = {"hook": " (hook)", "crds": " (crds/)"}.get(change.get("source", ""), "")
    yield Line(1, f"{change['kind']}/{change['name']}{source}", _SYMBOLS[change["op"]])
    fields = change["fields"]
    if change["op"] == "create" and not verbose:
        fields = [field for field in fields if field.get("volatile")]
    for field in fields if verbose else fields[:_MOST_FIELDS]:
        yield from _field(field, verbose)
    if len(fields) > _MOST_FIELDS and not verbose:
        yield Line(2, f"... {count(len(fields) - _MOST_FIELDS, 'more field')}; see --verbose")


def _field(field: Json, verbose: bool) -> Iterator[Line]:
    path, before, after = field["path"], field["before"], field["after"]
    if field.get("volatile") or field.get("hidden"):
        yield Line(2, f"{path}: ({'differs on every render' if field.get('volatile') else 'value hidden'})")
        return
    texts = ["(unset)" if value is None else json.dumps(value, ensure_ascii=False) for value in (before, after)]
    if len(path) + sum(map(len, texts)) <= _FITS_A_LINE and not any(
        isinstance(v, str) and "\n" in v for v in (before, after)
    ):
        yield Line(2, f"{path}: {texts[0]} -> {texts[1]}")
        return
    yield Line(2, f"{path}:")
    old, new = (_as_lines(value, other) for value, other in ((before, after), (after, before)))
    rows = list(difflib.unified_diff(old, new, n=2, lineterm=""))[3:]
    for row in rows if verbose else rows[:_MOST_LINES]:
        yield Line(3, "...", " ") if row.startswith("@@") else Line(3, row[1:].expandtabs(4), row[0])
    if len(rows) > _MOST_LINES and not verbose:
        yield Line(3, f"... {count(len(rows) - _MOST_LINES, 'more line')}; see --verbose", " ")


def _as_lines(value: Any, other: Any) -> list[str]:
    if value is None:
        return []
    if isinstance(value, str) and isinstance(other, str | None):
        both_end_a_line = value.endswith("\n") and (other is None or other.endswith("\n"))
        return (value[:-1] if both_end_a_line else value).split("\n")
    if isinstance(value, list) and value:
        return [json.dumps(item, ensure_ascii=False) for item in value]
    return [json.dumps(value, ensure_ascii=False)]
