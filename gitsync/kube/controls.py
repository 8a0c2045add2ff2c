"""The ConfigMap that holds a cluster's controls. Whoever may write to it may give them."""

import contextlib
import hashlib
import secrets
import threading
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache

from gitsync.base.errors import GitsyncError
from gitsync.base.text import listing
from gitsync.kube.api import Api, KubeError
from gitsync.kube.config_maps import ConfigMap
from gitsync.model.control import AllControls, Control, Given
from gitsync.model.manifests import Json

VERSION = "1"
_TRIES = 8  # of a write, while others are writing too
_FETCH = "fetch"  # any new value asks the Lease's holder to fetch
_JOURNAL = "journal"  # a daemon that keeps one sets this, which asks commands for their word
_GIVEN = "given-"  # before a `Given.id`
_MOST_GIVEN = 200_000  # bytes; beyond that, the journal learns of a control only while it stands
_decode = lru_cache(maxsize=16384)(Control.decode)  # they are read at each heartbeat; no ConfigMap holds more


class StoredControls:
    """Safe across threads. `on_change` hears of the controls that have come or gone, and whether `unreadable` has
    changed. `on_news` hears of any write by another, who may know of a newer commit.
    """

    def __init__(
        self,
        api: Api,
        namespace: str,
        fleet: str,
        on_change: Callable[[set[Control], bool], None],
        on_news: Callable[[], None],
    ) -> None:
        # These three are replaced, never changed, so they can be read without the lock.
        self.given = AllControls()
        self.unreadable: str | None = None  # why there may be a control that is not among them, and the cure
        self._as_last_read: tuple[AllControls, Json] = self.given, {}  # with the ConfigMap's data
        self._api = api
        self._stored = ConfigMap(api, namespace, f"gitsync-{fleet}.controls")
        self._on_change = on_change
        self._on_news = on_news
        self._lock = threading.Lock()  # guards the field below, and is held while the ConfigMap is read or written
        self._seen: Json | None = None

    def load(self) -> None:
        with self._lock:
            was_unreadable, is_news, changed = self.unreadable, False, set[Control]()
            try:
                found = self._read()
            except _Unreadable as error:
                self.unreadable = str(error)
            else:
                is_news = self._seen is not None and _version(found) != _version(self._seen)
                changed = self._use(found)
        if is_news:
            self._on_news()
        self._on_change(changed, self.unreadable != was_unreadable)

    def store(
        self, added: Iterable[Control] = (), removed: Iterable[Control] = (), given: Iterable[Given] = ()
    ) -> None:
        """Adds and removes controls, and drops expired pauses. A new one replaces any that has its `slot`."""
        added, removed, given = list(added), list(removed), list(given)
        with self._lock:
            for tries_left in reversed(range(_TRIES)):
                found = self._read()
                changes = _changes(_decoded(self._seen or {}), _decoded(found), added, removed, self._api.now())
                changes |= _for_the_journal(found.get("data") or {}, given)
                try:
                    changed = self._use(self._stored.update(changes | {"version": VERSION}, _version(found)))
                    break
                except KubeError as error:
                    if error.status != 409 or not tries_left:
                        raise
        self._on_change(changed, False)

    def discard(self, spent: list[Control]) -> None:
        """Removes controls, unless someone has written since they were read. They do no harm meanwhile."""
        changed: set[Control] = set()
        with self._lock, contextlib.suppress(GitsyncError):
            if self._seen and set(spent) <= set(self.given):
                keys = (key for key, control in _decoded(self._seen).items() if control in spent)
                changed = self._use(self._stored.update(dict.fromkeys(keys), _version(self._seen)))
        self._on_change(changed, False)

    def with_what_was_given(self) -> tuple[AllControls, tuple[Given, ...]]:
        """The controls, and what commands have left for the journal, as of one read."""
        controls, data = self._as_last_read
        texts = (text for key, text in sorted(data.items()) if key.startswith(_GIVEN))
        return controls, tuple(filter(None, map(_decode_given, texts)))

    def clear_away(self, given: Collection[Given]) -> None:
        """Removes the notes that the journal has got. It also lets commands know that there is a journal."""
        changed: set[Control] = set()
        with self._lock:
            if given or _JOURNAL not in self._as_last_read[1]:
                going: Json = {_GIVEN + one.id: None for one in given}
                changed = self._use(self._stored.update(going | {"version": VERSION, _JOURNAL: "true"}))
        self._on_change(changed, False)

    def ask_to_fetch(self) -> None:
        self._stored.update({"version": VERSION, _FETCH: secrets.token_hex(4)})

    def _read(self) -> Json:
        try:
            found = self._stored.read()
        except KubeError as error:
            if error.status != 403:
                raise
            raise _Unreadable(
                f"may not read {self._stored}, which holds pauses and rollbacks; grant get on it"
            ) from None
        if (version := (found.get("data") or {}).get("version", VERSION)) != VERSION:
            raise _Unreadable(f"{self._stored}, which holds pauses, has format {version}; upgrade this gitsync")
        return found

    def _use(self, found: Json) -> set[Control]:
        now, decoded = self._api.now(), _decoded(found)
        given = tuple(sorted((one for one in decoded.values() if not one.has_ended(now)), key=lambda one: one.at))
        changed, self._seen = set(given) ^ set(self.given), found
        if changed:
            self.given = AllControls(given)
        self._as_last_read = self.given, found.get("data") or {}
        cure = "upgrade this gitsync if a newer one has written it, or else remove that key"
        keys = listing(sorted(_texts(found).keys() - decoded.keys()))
        self.unreadable = f"{keys} in {self._stored} cannot be read, and may be a pause; {cure}" if keys else None
        return changed


class _Unreadable(GitsyncError):
    """None of the controls can be read, although the cluster answers."""


def _changes(
    seen: dict[str, Control], stored: dict[str, Control], added: list[Control], removed: list[Control], now: float
) -> Json:
    """The keys to write and to remove. What someone has given since the controls were `seen` stands."""
    going = {(control.slot, control.at) for control in removed}
    changes: Json = {key: None for key, old in stored.items() if old.has_ended(now) or (old.slot, old.at) in going}
    for control in added:
        key = next((key for key, old in seen.items() if (old.slot, old.at) == (control.slot, control.at)), None)
        if key is None:
            changes[_key(control)] = control.encode()
        elif key in stored and stored[key].at == control.at:  # an edit, such as a pause that one release resumes from
            changes[key] = Control.joined([stored[key], control])[0].encode()
    return changes


def _for_the_journal(data: Json, given: list[Given]) -> Json:
    new = {_GIVEN + one.id: one.model_dump_json(by_alias=True, exclude_none=True) for one in given}
    size = sum(len(text) for key, text in (data | new).items() if key.startswith(_GIVEN))
    return new if _JOURNAL in data and size <= _MOST_GIVEN else {}


def _decode_given(text: str) -> Given | None:
    with contextlib.suppress(ValueError):
        return Given.model_validate_json(text)
    return None


def _texts(found: Json) -> dict[str, str]:
    return {key: text for key, text in (found.get("data") or {}).items() if "." in key}


def _decoded(found: Json) -> dict[str, Control]:
    return {key: control for key, text in _texts(found).items() if (control := _decode(text))}


def _version(found: Json) -> str | None:
    version: str | None = found.get("metadata", {}).get("resourceVersion")
    return version


def _key(control: Control) -> str:
    """A key for each slot, so that two people's writes do not undo each other. A key cannot hold a glob."""
    end = f".{control.until:.0f}" if control.until else ""
    return f"{control.kind}.{hashlib.sha256(control.release.encode()).hexdigest()[:16]}{end}"
