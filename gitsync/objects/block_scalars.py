"""Gives a document's last text the ending that plain helm gives it. Pure.

Plain helm ends each document with a newline, which belongs to a `|` block that stands last. For a post-renderer it
reads each document without that newline, and writes it again. What comes out cannot be told from a block that was
written `|-`, so only a plain render says which it was.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from gitsync.base import goyaml, yamltext
from gitsync.model import manifests, marks
from gitsync.model.manifests import Json
from gitsync.objects import parsing

_Place = tuple[str, str, int]  # a template, a kind, and which of its objects of that kind
# A block without a last newline; or what is written in place of one that has odd characters or ends with a space.
_MAY_BE_CUT = re.compile(r'[|>]\d?-\d?( +#.*)?$|\\| "$', re.MULTILINE)


def restored(post_rendered: str, plain_render: Callable[[], str], *, keeps_blank_lines: bool) -> str:
    """The render with its endings put right. `plain_render` is called only if any is in doubt.

    A `|+` block is a newline short however it ends, so with `keeps_blank_lines` every block is in doubt.
    """
    if not (keeps_blank_lines or _MAY_BE_CUT.search(post_rendered)):
        return post_rendered
    parts, plain = parsing.SEPARATOR.split(post_rendered), None
    for number, place, document in list(_documents(parts)):
        path = _path_to_the_last(document)
        if not _is_in_doubt(cut := _at(document, path), parts[number], keeps_blank_lines):
            continue
        if plain is None:
            plain = {place: found for _, place, found in _documents(parsing.SEPARATOR.split(plain_render()))}
        # Only its ending, as the rest may be random, or come from a `lookup`.
        if isinstance(whole := _at(plain.get(place), path), str) and whole.endswith("\n"):
            _at(document, path[:-1])[path[-1]] = cut.rstrip() + whole[len(whole.rstrip()) :]
            parts[number] = f"\n{yamltext.dump(document)}"
    return "---".join(parts)


def _documents(parts: list[str]) -> Iterator[tuple[int, _Place, Json]]:
    """All but hooks, whose text plain helm cuts too."""
    seen = Counter[tuple[str, str]]()
    for number, part in enumerate(parts):
        for document in parsing.documents(part):
            if not manifests.is_hook(document):
                comment = re.search(r"^# Source: (.+)", part, re.MULTILINE)
                template = manifests.annotations(document).get(marks.HELM_TEMPLATE) or (comment[1] if comment else "")
                seen[group := (template, str(document.get("kind")))] += 1
                yield number, (*group, seen[group]), document


def _path_to_the_last(value: Any) -> tuple[Any, ...]:
    """The keys to the last scalar that the template wrote."""
    if isinstance(value, list) and value:
        return len(value) - 1, *_path_to_the_last(value[-1])
    if isinstance(value, dict):
        for key, item in reversed(value.items()):
            if key != marks.HELM_TEMPLATE and not (isinstance(item, dict) and item.keys() == {marks.HELM_TEMPLATE}):
                return key, *_path_to_the_last(item)
    return ()


def _is_in_doubt(value: Any, text: str, keeps_blank_lines: bool) -> bool:
    if not isinstance(value, str) or type(value) is goyaml.Plain or not value.strip():
        return False
    if value.endswith("\n"):
        return keeps_blank_lines
    is_a_block = f"{value.split()[-1]}\n" in f"{text}\n"  # any other text has its closing quote there
    return is_a_block or value.endswith(" ") or not (value.isascii() and value.isprintable())


def _at(value: Any, path: tuple[Any, ...]) -> Any:
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value
