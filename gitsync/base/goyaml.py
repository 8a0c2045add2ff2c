"""YAML as Helm reads it, with line numbers and limits.

No Python library has Helm's dialect (go-yaml v2), and their composers crash on deep nesting. So only libyaml's
events are used, of which go-yaml is a port: `parse` builds nodes, and `typed` or `as_text` reads them.
"""

import base64
import json
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from yaml import CBaseLoader, MarkedYAMLError, YAMLError, events

from gitsync.base.errors import FileError

MAX_DEPTH = 100
MAX_NODES = 1_000_000
MAX_MANIFEST_NODES = 20 * MAX_NODES  # a bundle of CRDs is far larger than any file of values
NULLS = frozenset({"", "~", "null", "Null", "NULL"})

_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(NULLS),
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]+)|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
# Helm or kubectl accept "it\'s", "\ud83d\ude00" and [fe80::], and libyaml does not. So those backslashes and colons
# pass through it as noncharacters. The pattern also takes each escaped backslash, to leave that as it is.
_BEYOND_LIBYAML = re.compile(r"""\\\\|\\'|\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|(?<!["']):[,?\]}]""")
_HIDE, _SHOW = str.maketrans("\\:", "\ufdd0\ufdd1"), str.maketrans("\ufdd0\ufdd1", "\\:")
_HIDDEN_PAIR = re.compile("\ufdd0u([0-9a-fA-F]{4})\ufdd0u([0-9a-fA-F]{4})")
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep; flatten it"
_NOT_TEXT = "not readable as text; save it as UTF-8, without control characters"
# Legal in JSON, but line breaks or errors to the YAML parser that helm reads JSON with.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class Plain(str):
    """A scalar written without quotes, whose type depends on who reads it."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"Plain({super().__repr__()})"


@dataclass(slots=True)
class Collection:
    """A sequence, or a mapping whose children alternate between key and value."""

    is_mapping: bool
    line: int
    children: list["Node"] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    weight: int = 1  # nodes, once aliases are expanded
    depth: int = 1

    def entries(self) -> "zip[tuple[Node, Node, int]]":
        return zip(self.children[::2], self.children[1::2], self.lines[::2], strict=True)


Node: TypeAlias = Collection | str
Path: TypeAlias = tuple[str | int, ...]


def decoded(content: bytes) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark. YAML and JSON share their rules for that."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeError:
        raise FileError(_NOT_TEXT) from None


def parse(source: bytes | str, max_nodes: int = MAX_NODES, *, only_first: bool = False) -> list[Node]:
    """The documents that are not empty.

    With `only_first`, whatever follows the first document is not read, and so need not be valid.
    """
    text = source if isinstance(source, str) else decoded(source)
    hidden = _BEYOND_LIBYAML.sub(lambda found: found[0] if found[0] == "\\\\" else found[0].translate(_HIDE), text)
    try:
        parsed = iter(CBaseLoader(hidden).get_event, None)
        documents = _compose(parsed if hidden == text else map(_with_nothing_hidden, parsed), max_nodes, only_first)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, and so meets its own limit first
            raise FileError(_TOO_DEEP, line) from None
        what = f"{error.problem} {error.context or ''}".strip()
        cure = "check indentation (no tabs) and quotes"
        if "\xa0" in text:
            cure += ", and replace the file's no-break spaces (U+00A0)"
        raise FileError(f"not valid YAML: {what}; {cure}", line) from None
    except (YAMLError, UnicodeError):
        raise FileError(_NOT_TEXT) from None
    return [node for node in documents if not (isinstance(node, Plain) and node in NULLS)]


def _with_nothing_hidden(event: Any) -> Any:
    if type(event) is events.ScalarEvent and not event.value.isascii():
        if event.style == '"':  # only there is a backslash an escape
            unescaped = event.value.replace("\ufdd0'", "'")
            event.value = _HIDDEN_PAIR.sub(lambda pair: bytes.fromhex(pair[1] + pair[2]).decode("utf-16-be"), unescaped)
        event.value = event.value.translate(_SHOW)
    return event


def _compose(parsed: Iterable[Any], max_nodes: int, only_first: bool) -> list[Node]:
    stream = Collection(is_mapping=False, line=1)
    stack: list[tuple[Collection, str | None]] = [(stream, None)]
    anchors: dict[str, Node] = {}
    node: Node
    aliased = 0
    for event in parsed:
        kind, line, anchor = type(event), event.start_mark.line + 1 if event.start_mark else 1, None
        if kind is events.ScalarEvent:
            node, anchor = _scalar(event, line), event.anchor
        elif kind is events.MappingStartEvent or kind is events.SequenceStartEvent:
            stack.append((Collection(kind is events.MappingStartEvent, line), event.anchor))
            _check_depth(len(stack), line)
            continue
        elif kind is events.MappingEndEvent or kind is events.SequenceEndEvent:
            node, anchor = stack.pop()
            line = node.line
        elif kind is events.AliasEvent:
            if event.anchor not in anchors:
                raise FileError(f"*{event.anchor} names no anchor that ends before it; define it above", line)
            node = anchors[event.anchor]
            if (aliased := aliased + _weight(node)) > MAX_NODES:  # a large file may be parsed, but not a small bomb
                raise FileError(f"expands to more than {MAX_NODES:,} values; use fewer nested aliases", line)
        elif only_first and kind is events.DocumentEndEvent:
            break
        else:
            continue
        if anchor:
            anchors[anchor] = node
        parent = stack[-1][0]
        parent.children.append(node)
        parent.lines.append(line)
        parent.weight += _weight(node)
        if isinstance(node, Collection):
            parent.depth = max(parent.depth, node.depth + 1)
            _check_depth(parent.depth, line)
        if parent.weight > max_nodes:
            raise FileError(f"expands to more than {max_nodes:,} values; use fewer nested aliases", line)
    return stream.children


def _weight(node: Node) -> int:
    return node.weight if isinstance(node, Collection) else 1 + len(node) // 32


def limit_aliases(text: str) -> None:
    """Raises if aliases expand past the limit, for a text that another program is to read."""
    if re.search(r"(?<![^\s\[{,])\*\w", text) and "&" in text:
        parse(text, MAX_MANIFEST_NODES)


def _check_depth(depth: int, line: int) -> None:
    if depth > MAX_DEPTH + 1:
        raise FileError(_TOO_DEEP, line)


def _scalar(event: Any, line: int) -> str:
    if event.implicit[0] or event.tag in _TYPED_TAGS:
        return Plain(event.value)
    if event.tag == "tag:yaml.org,2002:binary":
        try:
            return base64.b64decode(event.value).decode(errors="replace")
        except ValueError:
            raise FileError("!!binary is not followed by base64; fix or untag it", line) from None
    return str(event.value)


def resolve(text: Plain, line: int | None = None) -> Any:
    """What Helm makes of an unquoted scalar. Text stays `Plain`."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text if text[0] == "." else text.replace("_", "")
    if len(digits) < 70 and (match := _INTEGER.fullmatch(digits)):
        integer = int(digits, 8 if match["octal"] else 0)
        if -(2**63) <= integer < 2**64:
            return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    if _NOT_FINITE.fullmatch(text):
        raise FileError(f"helm cannot read {text} as a value; put it in quotes", line)
    return text


def typed(node: Node, line: int | None = None) -> Any:
    """The value as `helm -f` reads it: the last of two keys wins, and so does a later `<<`."""
    if not isinstance(node, Collection):
        return resolve(node, line) if type(node) is Plain else node
    if not node.is_mapping:
        return [typed(child, at) for child, at in zip(node.children, node.lines, strict=True)]
    result: dict[str, Any] = {}
    for key, value, at in node.entries():
        if _is_merge(key):
            for source in reversed(_merge_sources(value, at)):
                result.update(typed(source))
            continue
        name = typed(key, at)
        if name is None or isinstance(key, Collection):
            raise FileError("a key must be text; put it in quotes (a value that starts with {{ too)", at)
        result[str(name) if isinstance(name, str) else json.dumps(name)] = typed(value, at)
    return result


def as_text(node: Node, is_values: Callable[[Path], bool] = lambda _: False, path: Path = ()) -> Any:
    """Reads a node with every scalar left as text, except at the paths for which `is_values` is true."""
    if is_values(path):
        return typed(node)
    if not isinstance(node, Collection):
        return node
    if not node.is_mapping:
        return [as_text(child, is_values, (*path, index)) for index, child in enumerate(node.children)]
    own: dict[str, Any] = {}
    merged: dict[str, Any] = {}
    for key, value, at in node.entries():
        if _is_merge(key):
            for source in reversed(_merge_sources(value, at)):
                merged.update(as_text(source, is_values, path))
        elif isinstance(key, Collection):
            raise FileError("a key must be text; put it in quotes", at)
        elif key in own:
            raise FileError(f'"{key}" is set twice; merge the two, or separate documents with ---', at)
        else:
            own[str(key)] = as_text(value, is_values, (*path, str(key)))
    return merged | own


def _is_merge(key: Node) -> bool:
    return type(key) is Plain and key == "<<"


def _merge_sources(node: Node, line: int) -> list[Node]:
    sources = node.children if isinstance(node, Collection) and not node.is_mapping else [node]
    if not all(isinstance(source, Collection) and source.is_mapping for source in sources):
        raise FileError("<< takes a mapping or a list of mappings", line)
    return sources


def line_of(node: Node, path: Path) -> int:
    """The line of the deepest part of the path that exists."""
    line = node.line if isinstance(node, Collection) else 1
    for part in path:
        if not isinstance(node, Collection):
            break
        if node.is_mapping:
            found = [(value, at) for key, value, at in node.entries() if key == part]
        else:
            found = [(node.children[part], node.lines[part])] if isinstance(part, int) else []
        if not found:
            break
        node, line = found[-1]
    return line


def to_json(value: Any) -> str:
    """Canonical JSON that helm's YAML parser reads back unchanged."""
    text = json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    return _NOT_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
