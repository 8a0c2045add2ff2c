"""Reads a file into models, and turns each fault into a line and a sentence."""

import difflib
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gitsync.base import goyaml
from gitsync.base.errors import FileError, Problem
from gitsync.model.fields import Model
from gitsync.model.schema import Cluster, Fleet, Profile

M = TypeVar("M", bound=Model)

_EXPECTED = {
    "model_type": "a mapping (key: value)",
    "dict_type": "a mapping (key: value)",
    "tuple_type": "a list",
    "string_type": "text; put it in quotes if it starts with a brace",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
}
_IF_MISSING = {
    "selector": "add one, such as env=prod, or {} for every cluster",
    "releases": "list them, or write [] for none",
    "apiVersion": "add apiVersion: gitsync.dev/v1",
}


@dataclass(frozen=True, slots=True)
class Document(Generic[M]):
    model: M
    file: str
    line: int
    release_lines: tuple[int, ...] = ()
    field_lines: Mapping[str, list[int]] = field(default_factory=dict)  # of those at its top, each time it is there


@dataclass(frozen=True, slots=True)
class ParsedFile(Generic[M]):
    documents: tuple[Document[M], ...]
    problems: tuple[Problem, ...]
    names: tuple[str, ...] = ()  # only if it has problems: those that its documents may have


def read_documents(content: bytes, file: str, model: type[M]) -> ParsedFile[M]:
    try:
        nodes = goyaml.parse(content)
    except FileError as error:
        return ParsedFile((), (error.problem(file),), _names_in(content, file))
    documents: list[Document[M]] = []
    problems: list[Problem] = []
    for written in nodes:
        node = _with_approvals_joined(written) if model is Fleet else written
        try:
            data = goyaml.as_text(node, _is_values)
            if model in (Cluster, Profile) and isinstance(data, dict) and not data.get("name"):
                data["name"] = _stem(file)
            parsed = model.model_validate(data)
        except FileError as error:
            problems.append(error.problem(file))
        except ValidationError as error:
            problems += [
                Problem(file, goyaml.line_of(node, fault["loc"]), message)
                for fault, message in explain_faults(error, model, data)
            ]
        else:
            releases = range(len(getattr(parsed, "releases", ())))
            lines = tuple(goyaml.line_of(node, ("releases", index)) for index in releases)
            documents.append(Document(parsed, file, goyaml.line_of(node, ()), lines, _field_lines(written)))
    return ParsedFile(tuple(documents), tuple(problems), _names_in(content, file) if problems else ())


def _with_approvals_joined(node: goyaml.Node) -> goyaml.Node:
    """Makes one list of several `allowDelete`s. Each hold prints one, and people paste it at the end of the file."""
    if not (isinstance(node, goyaml.Collection) and node.is_mapping):
        return node
    joined, approvals = replace(node, children=[], lines=[]), goyaml.Collection(is_mapping=False, line=node.line)
    for key, value, line in node.entries():
        if key == "allowDelete" and isinstance(value, goyaml.Collection) and not value.is_mapping:
            approvals.children += value.children
            approvals.lines += value.lines
        elif key != "allowDelete" or not (isinstance(value, goyaml.Plain) and value in goyaml.NULLS):
            joined.children += (key, value)
            joined.lines += (line, line)
    if approvals.children:
        joined.children += ("allowDelete", approvals)
        joined.lines += (approvals.lines[0], approvals.lines[0])
    return joined


def _field_lines(node: goyaml.Node) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for key, _, line in node.entries() if isinstance(node, goyaml.Collection) else ():
        found.setdefault(str(key), []).append(line)
    return found


def _names_in(content: bytes, file: str) -> tuple[str, ...]:
    """By its text alone, since it may not parse."""
    written = re.findall(
        r"""\bname["']?\s*:\s*["']?([-a-z0-9]+)""", content.replace(b"\0", b"").decode(errors="replace")
    )
    return _stem(file), *written


def _stem(file: str) -> str:
    return posixpath.splitext(posixpath.basename(file))[0]


def _is_values(path: goyaml.Path) -> bool:
    """Whether it is read as Helm and Kubernetes do, and not as the text typed."""
    if path[:1] != ("releases",):
        return False
    inner = path[4:] if path[2:3] == ("overrides",) else path[2:]
    return inner == ("values",) or (len(inner) == 3 and inner[::2] == ("patches", "patch"))


def explain_faults(error: ValidationError, model: type[Model], data: Any) -> list[tuple[ErrorDetails, str]]:
    faults = error.errors()
    # A misspelt field is one fault, not also a missing one.
    meant = {(*f["loc"][:-1], _nearest(model, f["loc"])) for f in faults if f["type"] == "extra_forbidden"}
    return [
        (fault, _sentence(fault, model, data))
        for fault in faults
        if not (fault["type"] == "missing" and fault["loc"] in meant)
    ]


def _sentence(fault: ErrorDetails, model: type[Model], data: Any) -> str:
    path, where = fault["loc"], ""
    name = next((str(part) for part in reversed(path) if isinstance(part, str)), "the document")
    if len(path) > 2 and path[0] == "releases" and isinstance(data["releases"][path[1]], dict):
        where = f' in release "{data["releases"][path[1]].get("name", int(path[1]) + 1)}"'
    if len(path) == 2 and path[0] == "releases" and fault["type"] == "value_error":
        name = f'release "{data["releases"][path[1]]["name"]}"'
    if fault["type"] == "extra_forbidden":
        nearest = _nearest(model, path)
        cure = f'did you mean "{nearest}"?' if nearest else f"the fields are: {', '.join(_known(model, path))}"
        return f'unknown field "{name}"{where}; {cure}'
    if fault["type"] == "missing":
        return f'the field "{name}" is missing{where}; {_IF_MISSING.get(name, "add it")}'
    if fault["type"] in _EXPECTED:
        each = "each entry of " if path and isinstance(path[-1], int) else ""
        return f"{each}{name}{where} must be {_EXPECTED[fault['type']]}"
    return f"{name}{where}: " + re.sub("^Value error, |^Input ", "", fault["msg"])


def _nearest(model: type[Model], path: goyaml.Path) -> str | None:
    known = {name.lower(): name for name in _known(model, path)}
    return next((known[match] for match in difflib.get_close_matches(str(path[-1]).lower(), known, 1)), None)


def _known(model: type[Model], path: goyaml.Path) -> list[str]:
    """The fields that may stand beside the last part of the path."""
    for part in path[:-1]:
        if part in ("selector", "clusters"):
            return ["key", "operator", "values"] if "matchExpressions" in path else ["matchLabels", "matchExpressions"]
        for info in model.model_fields.values():
            if info.alias == part:
                model = _model_in(info.annotation) or model
    return [info.alias or name for name, info in model.model_fields.items()]


def _model_in(annotation: Any) -> type[Model] | None:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
