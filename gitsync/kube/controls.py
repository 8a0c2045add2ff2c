"""The ConfigMap that holds a cluster's controls. Whoever may write to it may give them."""

import contextlib
import hashlib
import secrets
import threading
from collections.abc import Callable, Iterable

from gitsync.base.errors import GitsyncError
from gitsync.kube.api import Api, KubeError
from gitsync.kube.config_maps import ConfigMap
from gitsync.model.control import Control
from gitsync.model.manifests import Json

VERSION = "1"
_TRIES = 8  # of a write, while others are writing too
_FETCH = "fetch"  # any new value asks the Lease's holder to fetch


class StoredControls:
    """Safe across threads. `on_change` hears of the controls that have come or gone, and `on_news` of any write by
    another, who may know of a newer commit.
    """

    def __init__(
        self,
        api: Api,
        namespace: str,
        fleet: str,
        on_change: Callable[[set[Control]], None],
        on_news: Callable[[], None],
    ) -> None:
        self.given: tuple[Control, ...] = ()  # replaced, never changed, so it can be read without the lock
        self._api = api
        self._stored = ConfigMap(api, namespace, f"gitsync-{fleet}.controls")
        self._on_change = on_change
        self._on_news = on_news
        self._lock = threading.Lock()  # guards the fields below, and is held while the ConfigMap is read or written
        self._seen: Json | None = None

    def load(self) -> None:
        with self._lock:
            found = self._read()
            is_news = self._seen is not None and _version(found) != _version(self._seen)
            changed = self._use(found)
        if is_news:
            self._on_news()
        self._on_change(changed)

    def store(self, added: Iterable[Control] = (), removed: Iterable[Control] = ()) -> None:
        """Adds and removes controls, and drops expired pauses. A new one replaces any of its kind and glob."""
        added, removed = list(added), list(removed)
        with self._lock:
            for tries_left in reversed(range(_TRIES)):
                found = self._read()
                _require_our_format(self._stored, found)
                changes = _changes(_decoded(self._seen or {}), _decoded(found), added, removed, self._api.now())
                try:
                    changed = self._use(self._stored.update(changes | {"version": VERSION}, _version(found)))
                    break
                except KubeError as error:
                    if error.status != 409 or not tries_left:
                        raise
        self._on_change(changed)

    def discard(self, spent: list[Control]) -> None:
        """Removes controls, unless someone has written since they were read. They do no harm meanwhile."""
        changed: set[Control] = set()
        with self._lock, contextlib.suppress(GitsyncError):
            if self._seen and set(spent) <= set(self.given):
                changed = self._use(self._stored.update(dict.fromkeys(map(_key, spent)), _version(self._seen)))
        self._on_change(changed)

    def ask_to_fetch(self) -> None:
        self._stored.update({"version": VERSION, _FETCH: secrets.token_hex(4)})

    def _read(self) -> Json:
        try:
            return self._stored.read()
        except KubeError as error:
            if error.status != 403:
                raise
            raise GitsyncError(
                f"may not read {self._stored}, which holds pauses and rollbacks; grant get on it"
            ) from None

    def _use(self, found: Json) -> set[Control]:
        _require_our_format(self._stored, found)
        now = self._api.now()
        is_same = self._seen is not None and _version(found) == _version(self._seen)
        given = tuple(c for c in (self.given if is_same else _decoded(found)) if not c.has_ended(now))
        changed, self._seen = set(given) ^ set(self.given), found
        if changed:
            self.given = given
        return changed


def _changes(
    seen: list[Control], present: list[Control], added: list[Control], removed: list[Control], now: float
) -> Json:
    """The keys to write and to remove. What someone has given since the controls were `seen` stands."""
    stored = {_key(control): control for control in present}
    going = {(_key(control), control.at) for control in removed}
    changes: Json = {key: None for key, old in stored.items() if old.has_ended(now) or (key, old.at) in going}
    for control in added:
        old = stored.get(key := _key(control))
        if not any((_key(known), known.at) == (key, control.at) for known in seen):
            changes[key] = control.encode()
        elif old and old.at == control.at:  # it is an edit, such as a pause that one release resumes from
            changes[key] = Control.joined([old, control])[0].encode()
    return changes


def _require_our_format(stored: ConfigMap, found: Json) -> None:
    if (version := (found.get("data") or {}).get("version", VERSION)) != VERSION:
        raise GitsyncError(f"{stored} has format {version}; upgrade this gitsync")


def _decoded(found: Json) -> list[Control]:
    texts = (text for key, text in (found.get("data") or {}).items() if "." in key)
    return sorted(filter(None, map(Control.decode, texts)), key=lambda control: control.at)


def _version(found: Json) -> str | None:
    version: str | None = found.get("metadata", {}).get("resourceVersion")
    return version


def _key(control: Control) -> str:
    """A key for each control, so that two people's writes do not undo each other. A key cannot hold a glob."""
    return f"{control.kind}.{hashlib.sha256(control.release.encode()).hexdigest()[:16]}"
