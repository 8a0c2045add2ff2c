"""Reads the journal for `gitsync audit` and for the page.

It fetches only the tips of the branches that are asked about, opens only the months that are, and parses only the lines
that may match. An entry stays the text that it is until it is shown.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache

from pydantic_core import from_json

from gitsync.base.errors import GitsyncError, Problem
from gitsync.model import journal
from gitsync.model.filters import Filters
from gitsync.model.manifests import Json
from gitsync.model.snapshot import Key
from gitsync.settings import Settings
from gitsync.sources.journal_repo import JournalRepo

_BRANCH = re.compile(r"[-a-z0-9]+/([-a-z0-9]+)")
_MONTH = re.compile(r"\d{4}-\d\d\.jsonl")
_GLOB = re.compile(r"[*?\[]")
_NOT_OF_ONE_RELEASE = (b'"kind":"control"', b'"kind":"labels"')
_IN_EVERY_ENTRY = {"time", "cluster", "kind", "message"}
_NO_ENTRY = "this line is no entry, and is left out; see `git log` for who wrote it"


@dataclass
class Audit:
    lines: list[tuple[str, bytes]] = field(default_factory=list)  # each with its time, oldest first
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


def read_audit(settings: Settings, filters: Filters, since: str = "", until: str = "~") -> Audit:
    """`since` and `until` are times as the journal writes them."""
    repo, found = JournalRepo(settings, "audit"), Audit()
    globs = filters.globs or [Key("*", "*", "*")]
    with repo.opened() as remote:
        clusters = {name: match[1] for name in remote if (match := _BRANCH.fullmatch(name))}
        if remote and not clusters:
            found.warnings.append(Problem(None, None, f"{repo.name} has only other branches; check the journal's URL"))
        for glob in filters.globs:
            if not any(fnmatchcase(cluster, glob.cluster) for cluster in clusters.values()):
                cure = "a filter is CLUSTER[/NAMESPACE[/NAME]], with globs"
                raise GitsyncError(f'{repo.name} has no cluster that matches "{glob.cluster}"; {cure}')
        asked = {
            name: [one for one in globs if fnmatchcase(cluster, one.cluster)] for name, cluster in clusters.items()
        }
        for branch, tip in repo.fetch([name for name, own in asked.items() if own]).items():
            wanted = _Wanted(asked[branch], since, until)
            for path, blob in sorted(repo.files(tip).items()):
                if _MONTH.fullmatch(path) and since[:7] <= path[:7] <= until[:7]:
                    found.lines += wanted.among(repo.read(blob), f"{branch}:{path}", found.errors.append)
    found.lines.sort(key=lambda pair: pair[0])
    return found


def headline(entry: Json) -> str:
    """What kind of thing has happened, in a few words."""
    if entry["kind"] == "step":
        revision = f", revision {entry['revision']}" if entry.get("revision") else ""
        return f"{entry.get('action')} {entry.get('result')}{revision}"
    if entry["kind"] == "hold":
        return f"{entry.get('action')} ({entry.get('code')})"
    return str(entry.get("action") or entry.get("result") or entry["kind"])


class _Wanted:
    def __init__(self, globs: list[Key], since: str, until: str) -> None:
        self._globs = globs
        self._since = since
        self._until = until
        self._covers = cache(self._covers_afresh)
        needles = [_needle(glob) for glob in globs]
        self._needles = (
            re.compile(b"|".join(map(re.escape, (*needles, *_NOT_OF_ONE_RELEASE)))) if all(needles) else None
        )

    def among(self, content: bytes, file: str, complain: Callable[[Problem], None]) -> Iterator[tuple[str, bytes]]:
        for number, line in self._that_may_match(content):
            try:
                entry = from_json(line)  # it takes half of the time of `json.loads`
                if entry["version"] != journal.VERSION:
                    complain(Problem(file, number, f"this entry has format {entry['version']}; upgrade this gitsync"))
                elif not entry.keys() >= _IN_EVERY_ENTRY:
                    complain(Problem(file, number, _NO_ENTRY))
                elif self._since <= entry["time"] < self._until and self._covers(
                    entry.get("namespace"), entry.get("name")
                ):
                    yield entry["time"], line
            except (LookupError, TypeError, ValueError):
                complain(Problem(file, number, _NO_ENTRY))

    def _that_may_match(self, content: bytes) -> Iterator[tuple[int, bytes]]:
        """Each line with its number."""
        lines = enumerate(content.splitlines(), 1)
        return ((number, line) for number, line in lines if line and (not self._needles or self._needles.search(line)))

    def _covers_afresh(self, namespace: str | None, name: str | None) -> bool:
        """An entry about the whole cluster bears on each of its releases, and a pause on all that its glob covers."""
        if namespace is None or name is None:
            return True
        return any(_overlap(glob.namespace, namespace) and _overlap(glob.name, name) for glob in self._globs)


def _overlap(asked: str, written: str) -> bool:
    return fnmatchcase(written, asked) or bool(
        _GLOB.search(written) and (_GLOB.search(asked) or fnmatchcase(asked, written))
    )


def _needle(glob: Key) -> bytes:
    """Text that each entry of a matching release has. Empty if there is none to go by."""
    starts = {part: _GLOB.split(getattr(glob, part))[0] for part in ("name", "namespace")}
    part = max(starts, key=lambda part: len(starts[part]))
    end = '"' if starts[part] == getattr(glob, part) else ""
    return f'"{part}":"{starts[part]}{end}'.encode() if starts[part] else b""
