"""The journal's entries that Git has yet to take, kept in the cluster that they are about. A stored format.

Beside them is what has been noted so far. One write changes both, and only if nobody else has written meanwhile. So
neither a restart nor another replica notes anything twice.
"""

import contextlib
import hashlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gitsync.base.errors import GitsyncError
from gitsync.kube.api import Api, KubeError
from gitsync.kube.config_maps import ConfigMap
from gitsync.model.journal import Entry, Noted
from gitsync.model.manifests import Json

VERSION = "1"
_MOST_BYTES = 300_000  # of entries, in one ConfigMap; beyond that the oldest move to one of their own
_TRIES = 3


@dataclass(frozen=True, slots=True)
class Batch:
    lines: tuple[str, ...]
    part: str | None = None  # unless they are the newest


class Outbox:
    """Safe across threads."""

    def __init__(self, api: Api, namespace: str, fleet: str) -> None:
        self._stored = ConfigMap(api, namespace, f"gitsync-{fleet}.journal")
        self._lock = threading.Lock()  # guards the fields below, and is held while the ConfigMap is read or written
        self._found: Json | None = None
        self.noted = Noted()  # these three are replaced, never changed, so they can be read without the lock
        self.lines: tuple[str, ...] = ()
        self.parts: tuple[str, ...] = ()

    def add(self, news: Callable[[Noted], tuple[Sequence[Entry], Noted]]) -> None:
        """`news` gives the entries that follow what has been noted, and what is noted after them."""

        def changes() -> Json:
            entries, noted = news(self.noted)
            if not entries and noted == self.noted:
                return {}
            lines, parts = list(dict.fromkeys((*self.lines, *(entry.encode() for entry in entries)))), [*self.parts]
            while (fitting := _how_many_fit(lines)) < len(lines):
                parts.append(self._move_out(lines[:fitting]))
                del lines[:fitting]
            return {"noted": noted.encode(), "entries": "\n".join(lines), "parts": " ".join(parts)}

        self._update(changes)

    def oldest(self) -> Batch:
        if not (parts := self.parts):
            return Batch(self.lines)
        return Batch(_lines(self._part(parts[0]).read()), parts[0])

    def remove(self, batch: Batch) -> None:
        """Removes entries that Git has taken."""
        taken = set(batch.lines)
        self._update(
            lambda: {
                "entries": "\n".join(line for line in self.lines if line not in taken),
                "parts": " ".join(part for part in self.parts if part != batch.part),
            }
        )
        if batch.part:
            with contextlib.suppress(GitsyncError):  # nothing names it any more
                self._part(batch.part).delete()

    def _update(self, changes: Callable[[], Json]) -> None:
        with self._lock:
            for tries_left in reversed(range(_TRIES)):
                found = self._use(self._stored.read()) if self._found is None else self._found
                if not (data := changes()):
                    return
                self._found = None  # unless the answer comes, it is not known what is stored
                try:
                    self._use(self._stored.replace(found, (found.get("data") or {}) | data | {"version": VERSION}))
                    return
                except KubeError as error:
                    if error.status not in (404, 409) or not tries_left:
                        raise

    def _use(self, found: Json) -> Json:
        data = found.get("data") or {}
        if data.get("version", VERSION) != VERSION:
            raise GitsyncError(f"{self._stored} has format {data['version']}; upgrade this gitsync")
        self.noted, self.lines = Noted.decode(data.get("noted", "{}")), _lines(found)
        self.parts, self._found = tuple(data.get("parts", "").split()), found
        return found

    def _move_out(self, lines: list[str]) -> str:
        text = "\n".join(lines)
        name = hashlib.sha256(text.encode()).hexdigest()[:12]
        self._part(name).update({"version": VERSION, "entries": text})
        return name

    def _part(self, name: str) -> ConfigMap:
        return ConfigMap(self._stored.api, self._stored.namespace, f"{self._stored.name}.{name}")


def _lines(found: Json) -> tuple[str, ...]:
    return tuple(filter(None, (found.get("data") or {}).get("entries", "").split("\n")))


def _how_many_fit(lines: list[str]) -> int:
    size = 0
    for number, line in enumerate(lines):
        if (size := size + len(line.encode()) + 1) > _MOST_BYTES and number:
            return number
    return len(lines)
