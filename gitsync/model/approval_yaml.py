"""Writes an entry of allowDelete as YAML, for people to copy into fleet.yaml."""

import json
import re
from collections.abc import Mapping
from typing import Any

from gitsync.base.goyaml import NULLS
from gitsync.model.schema import Approval

HOW_TO_APPROVE = "; to approve, add to allowDelete in fleet.yaml: "


def approval_json(approval: Approval) -> dict[str, Any]:
    """The fields that are set, under the names that they have in fleet.yaml."""
    return approval.model_dump(mode="json", by_alias=True, exclude_defaults=True)


def approval_text(approval: Approval) -> str:
    """The entry on one line, for a message."""
    release, fields = _parts(approval_json(approval))
    more = (
        f"{name}: [{', '.join(value)}]" if isinstance(value, list) else f"{name}: {value}"
        for name, value in fields.items()
    )
    return f"{{release: {release}, {', '.join(more)}}}" if fields else release


def approval_lines(entry: Mapping[str, Any]) -> list[str]:
    """An `approval_json` in block style, which still fits a terminal when the names are long."""
    release, fields = _parts(entry)
    lines = [f"  - release: {release}" if fields else f"  - {release}"]
    for name, value in fields.items():
        if isinstance(value, list):
            lines += [f"    {name}:", *(f"      - {item}" for item in value)]
        else:
            lines.append(f"    {name}: {value}")
    return lines


def _parts(entry: Mapping[str, Any]) -> tuple[str, dict[str, str | list[str]]]:
    """The release, in quotes since a glob may start with *, and the other fields."""
    fields: dict[str, str | list[str]] = {
        name: list(map(_scalar, value)) if isinstance(value, list) else _scalar(value)
        for name, value in entry.items()
        if name != "release"
    }
    return json.dumps(entry["release"]), fields


def _scalar(value: str | bool) -> str:
    """The name of a role may hold any character, and a commit may look like a number."""
    is_plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z]([-\w./:]*[\w*])?", value) and value not in NULLS
    return value if isinstance(value, str) and is_plain else json.dumps(value)
