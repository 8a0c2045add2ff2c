"""Flux's post-build variables: substituted as Flux does it, and written in gitsync's form."""

import base64
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from gitsync.base import goyaml
from gitsync.importers.differences import escaped
from gitsync.importers.drafts import Unconvertible
from gitsync.model.manifests import Json
from gitsync.model.schema import Cluster
from gitsync.model.values import UNAMBIGUOUS, substitute
from gitsync.objects import diff

# What a reference becomes, given the variable's name, and what the reference makes of a value.
Resolve = Callable[[str, Callable[[str], str]], str]

_REFERENCE = re.compile(r"\$\$|\$\{((?:[^{}]|\{[^{}]*\})*)\}")
_CASES: dict[str, Callable[[str], str]] = {
    "": str,
    "^^": str.upper,
    ",,": str.lower,
    "^": lambda value: value[:1].upper() + value[1:],
    ",": lambda value: value[:1].lower() + value[1:],
}


def substituted(text: str, resolve: Resolve) -> str:
    def replacement(found: re.Match[str]) -> str:
        if found[1] is None:
            return "$"
        if not (parts := re.fullmatch(r"(#?)(\w+)(.*)", found[1], re.DOTALL)):
            raise Unconvertible(f"Flux cannot substitute {found[0][:40]} either; write $${{ to keep such text")
        if parts[1]:
            return resolve(parts[2], lambda value: str(len(value)))
        return resolve(parts[2], _CASES.get(parts[3]) or _function(substituted(parts[3], resolve), found[0]))

    return _REFERENCE.sub(replacement, text)


def names_in(text: str) -> set[str]:
    return {name for found in _REFERENCE.finditer(text) for name in re.findall(r"^\w+", found[1] or "")}


def _function(form: str, reference: str) -> Callable[[str], str]:
    if default := re.fullmatch(r"(?::[-=?+]|[-=])(.*)", form, re.DOTALL):
        return lambda value: value or default[1]
    if part := re.fullmatch(r":(\d+)(?::(\d+))?", form):
        return lambda value: value[int(part[1]) :][: int(part[2]) if part[2] else None]
    if swap := re.fullmatch(r"/([/#%]?)([^/]*)/?(.*)", form):
        pattern = {"#": "^{}", "%": r"{}\Z"}.get(swap[1], "{}").format(re.escape(swap[2]))
        return lambda value: re.sub(pattern, lambda _: swap[3], value, count=swap[1] != "/")
    if trim := re.fullmatch(r"(##?|%%?)(.*)", form):
        return lambda value: _trimmed(value, trim[1], trim[2])
    raise Unconvertible(f"the form of {reference[:40]} is not known; write its value")


def _trimmed(value: str, sign: str, pattern: str) -> str:
    lengths = range(len(value), -1, -1) if len(sign) == 2 else range(len(value) + 1)
    if sign[0] == "#":
        return next((value[length:] for length in lengths if fnmatchcase(value[:length], pattern)), value)
    ends = (len(value) - length for length in lengths)
    return next((value[:end] for end in ends if fnmatchcase(value[end:], pattern)), value)


@dataclass
class Variables:
    values: dict[str, str] = field(default_factory=dict)
    encrypted: dict[str, tuple[str, str]] = field(default_factory=dict)  # the namespace and name of each one's Secret
    unseen: list[str] = field(default_factory=list)  # the sources that are not in the repository
    always: bool = False

    def __bool__(self) -> bool:
        """Whether Flux substitutes at all."""
        return bool(self.values or self.encrypted or self.unseen or self.always)

    def read(self, source: Json) -> None:
        """Adds those of a ConfigMap or Secret. A later source wins."""
        metadata, is_secret = source["metadata"], source["kind"] == "Secret"
        for field_name in ("data", "stringData"):
            for name, stored in (source.get(field_name) or {}).items():
                text = as_text(stored)
                if text.startswith("ENC["):
                    self.encrypted[name] = metadata.get("namespace", ""), metadata["name"]
                    self.values.pop(name, None)
                else:
                    self.set(name, base64.b64decode(text).decode() if is_secret and field_name == "data" else text)

    def set(self, name: str, text: str) -> None:
        self.values[name] = text.replace("\n", "")  # as Flux does
        self.encrypted.pop(name, None)

    def where(self, name: str) -> str | None:
        """Where Flux reads a variable whose value the repository does not tell."""
        if name in self.encrypted:
            return f"the encrypted Secret {'/'.join(self.encrypted[name])}"
        return " or ".join(self.unseen) or None if name not in self.values else None

    def applied(self, text: str) -> str:
        """As Flux applies it; but a variable that is not known is gitsync's reference to it."""
        return self.with_references(text, ())

    def with_references(self, text: str, names: Collection[str]) -> str:
        """With gitsync's references for these variables too, wherever they stand for their plain value."""

        def resolve(name: str, of: Callable[[str], str]) -> str:
            value = self.values.get(name, "")
            is_kept = self.where(name) or (name in names and name in self.values and of(value) == value)
            return f"${{cluster.vars.{name}}}" if is_kept else of(value)

        return substituted(text, resolve) if self else text


def as_text(value: Any) -> str:
    return str(value) if isinstance(value, str) else goyaml.to_json(value)


def reconciled(referring: Any, applied: Any, values: dict[str, str]) -> Any:
    """Returns `referring`, but with the `applied` value wherever gitsync's substitution would not give that.

    Flux substitutes in the text, so there a variable can be a list, or a number such as 0.5.
    """
    if isinstance(referring, dict) and isinstance(applied, dict) and list(referring) == list(applied):
        return {key: reconciled(referring[key], value, values) for key, value in applied.items()}
    if isinstance(referring, list) and isinstance(applied, list) and len(referring) == len(applied):
        return [reconciled(*pair, values) for pair in zip(referring, applied, strict=True)]
    if isinstance(referring, str) and (names := references_in(referring)):
        known = {name: goyaml.Plain(text) if UNAMBIGUOUS.fullmatch(text) else text for name, text in values.items()}
        cluster = Cluster.model_construct(vars={name: known.get(name, f"${{cluster.vars.{name}}}") for name in names})
        for form in (referring, str(referring), goyaml.Plain(referring)):
            if diff.same(substitute(form := escaped(form, _A_VARIABLE), cluster), applied):
                return form
    return escaped(applied, _A_VARIABLE)


_A_VARIABLE = r"vars\.\w+\}"


def references_in(value: Any) -> set[str]:
    return set(re.findall(r"\$\{cluster\.vars\.(\w+)\}", goyaml.to_json(value)))
