"""Flux's post-build substitution: `${NAME}`, with the forms of the shell that it knows. Pure."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from gitsync.importers.drafts import Unconvertible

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
