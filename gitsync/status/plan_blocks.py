"""A step's changes as blocks of lines, ranked by how much they matter to a reviewer."""

import contextlib
import difflib
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any

from gitsync.base.text import count, listing, printable, shortened
from gitsync.model.manifests import Json
from gitsync.objects import diff

_SYMBOLS = {"create": "+", "update": "~", "delete": "-"}
_SOURCES = {"hook": "hook", "crds": "crds/"}
_RBAC_KINDS = ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "ServiceAccount")
_IMAGE = re.compile(r"(^|\.)(image|imageName|\w+Image)(\.\w+)?$")
_VERSION_LABEL = re.compile(r'metadata\.(labels|annotations)(\.|\["[-\w.]+/)(version|chart)("\])?')
_SCHEMA = re.compile(r"spec\.versions\[[^]]*\]\.schema\.openAPIV3Schema")
_FITS_A_LINE = 66
_MOST_LINES = 40
_MOST_FIELDS = 30
_MOST_WITHIN_JSON, _LONGEST_WITHIN_JSON = 4, 160


class Rank(IntEnum):
    """What comes first is shown first, and is cut last."""

    HOLD = auto()
    ERROR = auto()
    DELETION = auto()
    IMAGE = auto()
    RESTART = auto()
    RBAC = auto()
    OTHER = auto()
    DETAIL = auto()  # the fields of other objects
    LONG_TEXT = auto()


@dataclass(frozen=True, slots=True)
class Line:
    depth: int
    text: str
    symbol: str = ""
    prose: bool = False  # may be wrapped; the rest must stay as it is, to be read or copied

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", printable(self.text))


@dataclass(frozen=True, slots=True)
class Block:
    """Lines that are shown or cut together. An object's title ranks at least as high as any of its fields."""

    rank: Rank
    lines: list[Line]


def blocks(changes: list[Json], *, verbose: bool) -> Iterator[Block]:
    """Unless `verbose`, version labels are folded into one line, and the schemas of CRDs are summed up."""
    relabelled = [change for change in changes if not verbose and _has_only_new_versions(change)]
    shown = [list(_object(change, verbose)) for change in changes if verbose or not _has_only_new_versions(change)]
    if rolling := [_name(change) for change in changes if change.get("rolls")]:
        rank = max(min(found[0].rank for found in shown), Rank.IMAGE)
        yield Block(rank, [Line(1, f"restarts the pods of {listing(rolling, 10)}", prose=True)])
    for found in sorted(shown, key=lambda found: found[0].rank):
        yield from found
    if relabelled:
        differ = "differs" if len(relabelled) == 1 else "differ"
        what = _name(relabelled[0]) if len(relabelled) == 1 else count(len(relabelled), "object")
        pairs = Counter(_pair(field) for change in relabelled for field in change["fields"] if not field.get("hidden"))
        examples = f": {listing((pair for pair, _ in pairs.most_common()), 2)}" if pairs else ""
        yield Block(Rank.OTHER, [Line(1, f"{what} {differ} only in version labels{examples}", "~")])


def _name(change: Json) -> str:
    return f"{change['kind']}/{change['name']}"


def _is_version_label(field: Json) -> bool:
    return bool(_VERSION_LABEL.fullmatch(field["path"])) and not field.get("reset")


def _has_only_new_versions(change: Json) -> bool:
    return change["op"] == "update" and bool(change["fields"]) and all(map(_is_version_label, change["fields"]))


def _object(change: Json, verbose: bool) -> Iterator[Block]:
    fields, summary = change["fields"], []
    if not verbose:
        fields = [field for field in fields if not _is_version_label(field)]
        if change["op"] == "create":
            fields = [*(field for field in fields if field.get("volatile")), *_images_of_new(fields)]
        elif change["kind"] == "CustomResourceDefinition":
            summary, fields = _schemas(fields), [field for field in fields if not _is_of_a_schema(field)]
    ranked = sorted((_field(change, field, verbose) for field in fields), key=lambda block: block.rank)
    if len(ranked) > _MOST_FIELDS and not verbose:
        more = Line(2, f"... {count(len(ranked) - _MOST_FIELDS, 'more field')}; see --verbose")
        ranked[_MOST_FIELDS:] = [Block(ranked[_MOST_FIELDS - 1].rank, [more])]
    remarks = [_SOURCES.get(change.get("source", "")), "restarts its pods" if change.get("rolls") else None]
    title = _name(change) + "".join(f" ({remark})" for remark in remarks if remark)
    rank = Rank.DELETION if change["op"] == "delete" else Rank.RBAC if change["kind"] in _RBAC_KINDS else Rank.OTHER
    yield Block(min([rank, *(block.rank for block in ranked)]), [Line(1, title, _SYMBOLS[change["op"]]), *summary])
    yield from ranked


def _images_of_new(fields: list[Json]) -> Iterator[Json]:
    """Of a new object only the images are shown. A container is one field, with the image inside."""
    for field in (field for field in fields if not field.get("volatile")):
        if _IMAGE.search(field["path"]):
            yield field
        elif isinstance(field["after"], dict) and "image" in field["after"]:
            yield {"path": f"{field['path']}.image", "before": None, "after": field["after"]["image"]}


def _is_of_a_schema(field: Json) -> bool:
    return bool(_SCHEMA.match(field["path"]) or re.fullmatch(r"spec\.versions\[[^]]*\]", field["path"]))


def _schemas(fields: list[Json]) -> list[Line]:
    """Counts by property. One that comes or goes does so with its type, and takes its own properties along."""
    lines, by_property = [], dict[str, list[Json]]()
    for field in filter(_is_of_a_schema, fields):
        if not (found := _SCHEMA.match(field["path"])):
            lines.append(Line(2, f"{field['path']}: {'added' if field['before'] is None else 'removed'}"))
            continue
        rest = field["path"][found.end() :]
        names = re.findall(r'\.properties(?:\.([-\w]+)|\["(.*?)"\])', rest)
        by_property.setdefault(".".join(plain or quoted for plain, quoted in names), []).append(field | {"path": rest})
    added, removed = (_whole_properties(by_property, side) for side in ("before", "after"))
    rest_of = [found for name, found in by_property.items() if not _within(name, added | removed)]
    reworded = sum(all(field["path"].endswith(".description") for field in found) for found in rest_of)
    parts = [
        removed and f"{count(len(removed), 'field')} removed ({listing(sorted(removed), 3)})",
        added and f"{count(len(added), 'field')} added",
        len(rest_of) - reworded and f"{count(len(rest_of) - reworded, 'field')} changed",
        reworded and f"{count(reworded, 'description')} reworded",
    ]
    return [*lines, Line(2, f"schema: {', '.join(str(part) for part in parts if part)}")] if by_property else lines


def _whole_properties(by_property: dict[str, list[Json]], missing: str) -> set[str]:
    def is_whole(name: str, field: Json) -> bool:
        own = re.search(
            rf'\.properties(\.{re.escape(name)}|\[".*"\])\.(type|x-kubernetes-[-\w]+|anyOf)$', field["path"]
        )
        return bool(own) and not field["path"].endswith(("-type", "-keys", "-validations"))

    found = {
        name
        for name, fields in by_property.items()
        if all(field[missing] is None and not field.get("hidden") for field in fields)
        and any(is_whole(name.rpartition(".")[2], field) for field in fields)
    }
    return {name for name in found if not _within(name.rpartition(".")[0], found)}


def _within(name: str, others: set[str]) -> bool:
    parts = name.split(".")
    return any(".".join(parts[:length]) in others for length in range(1, len(parts) + 1))


def _field(change: Json, field: Json, verbose: bool) -> Block:
    lines = list(_lines(field, verbose))
    has_an_image = any(isinstance(side, dict) and "image" in side for side in (field["before"], field["after"]))
    if (_IMAGE.search(field["path"]) or has_an_image) and change["kind"] != "CustomResourceDefinition":
        return Block(Rank.IMAGE, lines)
    if change.get("rolls") and field["path"].startswith("spec.template"):
        return Block(Rank.RESTART, lines)
    if change["kind"] in _RBAC_KINDS:
        return Block(Rank.RBAC, lines)
    return Block(Rank.DETAIL if len(lines) <= 3 else Rank.LONG_TEXT, lines)


def _pair(field: Json) -> str:
    texts = [json.dumps(field[side], ensure_ascii=False) for side in ("before", "after")]
    before, after = ("(unset)" if text == "null" else text for text in texts)
    return f"{'(hidden)' if field.get('beforeHidden') else before} -> {after}"


def _lines(field: Json, verbose: bool) -> Iterator[Line]:
    path, before, after = field["path"], field["before"], field["after"]
    remark = " (resets an edit in the cluster)" if field.get("reset") else ""
    if field.get("volatile") or field.get("hidden"):
        yield Line(2, f"{path}: ({'differs on every render' if field.get('volatile') else 'value hidden'}){remark}")
        return
    has_lines = any(isinstance(value, str) and "\n" in value for value in (before, after))
    if len(f"{path}{_pair(field)}") <= _FITS_A_LINE + len(" -> ") and not has_lines:
        yield Line(2, f"{path}: {_pair(field)}{remark}")
        return
    yield Line(2, f"{path}:{remark}")
    if not verbose and (inner := _within_json(before, after)):
        for found in inner[:_MOST_WITHIN_JSON]:
            pair = _pair({"before": found.before, "after": found.after})
            yield Line(3, shortened(f"{found.path}: {pair}", _LONGEST_WITHIN_JSON), " ")
        if len(inner) > _MOST_WITHIN_JSON:
            yield Line(3, f"... {count(len(inner) - _MOST_WITHIN_JSON, 'more field')}; see --verbose", " ")
        return
    old, new = (_as_lines(value, other) for value, other in ((before, after), (after, before)))
    rows = list(difflib.unified_diff(["(hidden)"] if field.get("beforeHidden") else old, new, n=2, lineterm=""))[3:]
    for row in rows if verbose else rows[:_MOST_LINES]:
        yield Line(3, "...", " ") if row.startswith("@@") else Line(3, row[1:].expandtabs(4), row[0])
    if len(rows) > _MOST_LINES and not verbose:
        yield Line(3, f"... {count(len(rows) - _MOST_LINES, 'more line')}; see --verbose", " ")


def _within_json(before: Any, after: Any) -> list[diff.Field]:
    """The fields that differ, if each side is a JSON object on one line, as dashboards often are."""
    if all(isinstance(side, str) and side.startswith("{") and "\n" not in side.strip() for side in (before, after)):
        with contextlib.suppress(ValueError, RecursionError):
            return list(diff.fields(json.loads(before), json.loads(after)))
    return []


def _as_lines(value: Any, other: Any) -> list[str]:
    if value is None:
        return []
    if isinstance(value, str) and isinstance(other, str | None):
        both_end_a_line = value.endswith("\n") and (other is None or other.endswith("\n"))
        return (value[:-1] if both_end_a_line else value).split("\n")
    if isinstance(value, list) and value:
        return [json.dumps(item, ensure_ascii=False) for item in value]
    return [json.dumps(value, ensure_ascii=False)]
