"""Finds what in a chart's values.schema.json would make helm read a file or call an address."""

import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from gitsync.base.text import one_line
from gitsync.sources.chart_archive import Files

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_KNOWN_DRAFT = re.compile(r"https?://json-schema\.org/(draft-0[467]/|draft/(2019-09|2020-12)/)?schema#?")


def outside_references(files: Files) -> Iterator[str]:
    """Names each reference that is not to a part of its own file, also in subcharts."""
    for name in (name for name in files if posixpath.basename(name) == "values.schema.json" and files[name].strip()):
        try:
            yield from (f"{name} refers to {one_line(target, 100)}" for target in _references(json.loads(files[name])))
        except (ValueError, RecursionError):
            yield f"{name} is not valid JSON"


def _references(value: Any) -> Iterator[str]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if not isinstance(item, str):
            yield from _references(item)
        elif (key in _REFERENCES and item[:1] not in ("#", "")) or (
            key == "$schema" and not _KNOWN_DRAFT.fullmatch(item)
        ):
            yield item
