"""Takes out of a change what may be secret, and leaves the rest. Pure."""

import base64
import json
import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from gitsync.model.manifests import Json, Rendered
from gitsync.objects import diff
from gitsync.objects.diff import Field

_ITEM = re.compile(r"\[(\w+=.*|\d+)\]", re.DOTALL)
_NAMED_ITEM = re.compile(r"\[\w+=.*\]", re.DOTALL)
_WITH_ANY_KEYS = re.compile(r"\.?(data|stringData|binaryData|labels|annotations|matchLabels|nodeSelector)")
_SHORTEST_SECRET = 4  # a shorter text is part of too many others


def masked_path(path: str, public_words: Container[str] = ()) -> str:
    """The path without the names of list items, or any key of a ConfigMap or a label that could be a secret."""
    keyed = re.fullmatch(rf'((?:.*\.)?{_WITH_ANY_KEYS.pattern})(\.[-\w]+|\[".*"\])', path, re.DOTALL)
    if keyed and keyed[3].strip('.["]') not in public_words:
        path = f"{keyed[1]}[*]"
    return _NAMED_ITEM.sub("[*]", path)


@dataclass
class Public:
    """The values that renders with stand-ins give. A chart can encode a secret anyhow, so only these are shown."""

    words: set[str] = field(default_factory=set)
    knows_the_past: bool = False  # one of the renders is of what runs now
    _values: set[tuple[str, str, str]] = field(default_factory=set)  # each with its kind and path
    _steps: set[str] = field(default_factory=set)

    def add(self, rendered: Rendered) -> None:
        for ref, obj in (rendered.objects | rendered.hooks).items():
            self._values |= {(ref.kind, path, value) for path, value in _leaves(obj, ())}
            self._steps.update(_steps_in(obj))

    def shown(self, kind: str, changed: Field) -> Field:
        path = tuple("[*]" if _ITEM.fullmatch(step) else step for step in changed.steps if step != diff.ORDER)
        if changed.path.endswith(diff.ORDER):
            names = (*changed.after, *changed.before) if changed.after else ()
            old = new = all(any(step.endswith(f"={name}]") for step in self._steps) for name in names)
        else:
            old, new = (self._has(kind, path, value) for value in (changed.before, changed.after))
        changed = changed.moved(self._masked(changed.steps)) if changed.steps else changed
        if old and new:
            return changed
        if new and changed.after is not None and (changed.reset or not self.knows_the_past):
            return replace(changed, before=None, before_hidden=True)
        return changed.without_values()

    def _has(self, kind: str, steps: tuple[str, ...], value: Any) -> bool:
        return value is None or all((kind, *leaf) in self._values for leaf in _leaves(value, steps))

    def _masked(self, steps: tuple[str, ...]) -> Iterator[str]:
        """Masks the steps of a path that could be secret: names of list items, and keys of data or labels."""
        for parent, step in zip(("", *steps), steps, strict=False):
            is_key = _WITH_ANY_KEYS.fullmatch(parent) and step.strip('.["]') not in self.words
            yield "[*]" if (is_key or _NAMED_ITEM.fullmatch(step)) and step not in self._steps else step


@dataclass(frozen=True)
class Texts:
    """Texts that must not be shown, whole, in base64, or in part."""

    texts: frozenset[str]

    @classmethod
    def only_in(cls, values: Iterable[Json], known: Iterable[Any]) -> "Texts":
        found, public = ({text for value in side for text in _texts_in(value)} for side in (values, known))
        encoded = {base64.b64encode(text.encode()).decode().rstrip("=") for text in found - public}
        return cls(frozenset(text.casefold() for text in (found - public) | encoded))

    def shown(self, changed: Field) -> Field:
        """The field, with its values and names hidden if they hold one of the texts.

        `before` is also hidden if it is a part of one. `after` is not, since it comes from Git, except in a rollback.
        """
        if self._holds_one(changed.before, or_part=True) or self._holds_one(changed.after, or_part=False):
            changed = changed.without_values()
        names = ("[*]" if self._holds_one(_name_in(step), or_part=False) else step for step in changed.steps)
        return changed.moved(names) if changed.steps else changed

    def _holds_one(self, value: Any, *, or_part: bool) -> bool:
        for shown in (text.casefold() for text in _texts_in(value)):
            for text in self.texts:
                whole = text == shown or (len(text) >= _SHORTEST_SECRET and text in shown)
                if whole or (or_part and len(shown) >= _SHORTEST_SECRET and shown in text):
                    return True
        return False


def _name_in(step: str) -> str:
    return step[1:-1].partition("=")[2] if _NAMED_ITEM.fullmatch(step) else step.strip('.["]')


def _texts_in(value: Any) -> Iterator[str]:
    """Yields the texts in a value, and long numbers too, since those can be a PIN or an account."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)
    elif (isinstance(value, str) and value) or (type(value) is int and value > 99_999):
        yield str(value)


def _leaves(value: Any, steps: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, diff.deeper(steps, key))
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, (*steps, "[*]"))
    else:
        yield "".join(steps), json.dumps(value)


def _steps_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield diff.deeper(("",), key)[-1]
            yield from _steps_in(item) if isinstance(item, dict | list) else [f"[{key}={item}]"]
    elif isinstance(value, list):
        for item in value:
            yield from _steps_in(item)
