"""What a person has ordered for some releases of one cluster. A stored format: add fields, never change one.

The ConfigMap has `version`, and each control as JSON under `<kind>.<hash of release>`, with `.<until>` after that for
a pause that ends. Any write has the daemon fetch, which is what the key `fetch` is for. Once a daemon has set the key
`journal`, each command also leaves a `Given` under `given-<id>`.
"""

import hashlib
import json
from collections.abc import Iterable
from enum import StrEnum, auto
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field, ValidationError

from gitsync.base.lazy import lazy
from gitsync.base.text import timestamp
from gitsync.model.candidate import Candidate
from gitsync.model.snapshot import ReleaseId
from gitsync.model.stored import Stored

Moment = Annotated[float, Field(ge=0, lt=1e11)]  # Unix seconds; a larger number is no date


class ControlKind(StrEnum):
    PAUSE = auto()
    ROLLBACK = auto()
    RETRY = auto()
    PROMOTE = auto()


_DONE = {
    ControlKind.PAUSE: "paused",
    ControlKind.ROLLBACK: "rolled back",
    ControlKind.RETRY: "retried",
    ControlKind.PROMOTE: "promoted",
}


class Control(Stored):
    kind: ControlKind
    release: str  # namespace/name; a pause may have globs, and so covers releases that come later
    by: str
    at: Moment  # it also tells this control from an earlier one of its kind
    reason: str = ""
    # A pause:
    until: Moment | None = None
    resumed: tuple[str, ...] = ()  # the releases, or globs, that it no longer covers
    # The others are about the release as it was when they were given:
    commit: str = ""
    after: int = 0  # its newest revision
    digests: tuple[str, ...] = ()  # what is rolled back from, or promoted; "uninstall" for its removal
    revision: int | None = None  # to roll back to
    force: bool = False  # a retry that pulls the charts again, and upgrades even a release that is in sync
    despite: tuple[int, ...] = ()  # the waves, counted from 1, whose trouble a promotion overrides
    windows: tuple[str, ...] = ()  # the gates whose closed windows it passes
    candidate: Candidate | None = None  # what it promotes, whatever is pushed later
    goes_back: bool = False  # that is older than the one which the release runs

    @classmethod
    def decode(cls, text: str) -> "Control | None":
        """None for one that a later release has written, or that cannot be read."""
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            return None

    @staticmethod
    def joined(controls: Iterable["Control"]) -> list["Control"]:
        """One for each slot. Copies of a pause that different releases have resumed from become one."""
        found: dict[object, Control] = {}
        for control in controls:
            first = found.setdefault(control.slot, control)
            resumed = tuple(dict.fromkeys(first.resumed + control.resumed))
            found[control.slot] = first.model_copy(update={"resumed": resumed})
        return list(found.values())

    @property
    def slot(self) -> object:
        """A new control replaces one with the same. Pauses that end at different times stand side by side."""
        return self.kind, self.release, self.until

    def encode(self) -> str:
        return json.dumps(self.model_dump(by_alias=True, exclude_defaults=True), separators=(",", ":"))

    def covers(self, release: ReleaseId) -> bool:
        return fnmatchcase("/".join(release), self.release) and not self.was_resumed_for(release)

    def was_resumed_for(self, release: ReleaseId) -> bool:
        return any(fnmatchcase("/".join(release), glob) for glob in self.resumed)

    @property
    def only_release(self) -> ReleaseId | None:
        """None if it has a glob."""
        namespace, _, name = self.release.partition("/")
        return None if set(self.release) & set("*?[") else (namespace, name)

    def has_ended(self, now: float) -> bool:
        return self.until is not None and now >= self.until

    def __str__(self) -> str:
        """Who, why and until when."""
        target = f" to revision {self.revision}" if self.revision else ""
        target = f" to {self.candidate.name}" if self.candidate else target
        end = f", until {timestamp(self.until)}" if self.until else ""
        why = f': "{self.reason}"' if self.reason else ""
        return f"{_DONE[self.kind]}{target} by {self.by} at {timestamp(self.at)}{end}{why}"


class AllControls(tuple[Control, ...]):
    """Those of one cluster, oldest first."""

    def on(self, release: ReleaseId) -> list[Control]:
        """It tries only those that name the release, or have a glob."""
        numbers = sorted((*self._numbers.get(release, ()), *self._numbers.get(None, ())))
        return [self[number] for number in numbers if self[number].covers(release)]

    @lazy
    def _numbers(self) -> dict[ReleaseId | None, list[int]]:
        numbers: dict[ReleaseId | None, list[int]] = {}
        for number, control in enumerate(self):
            numbers.setdefault(control.only_release, []).append(number)
        return numbers


class Given(Stored):
    """A note that a control or a resumption was given. It stays until the journal has it, even if the control goes."""

    verb: str
    release: str
    by: str
    at: Moment
    message: str
    candidate: str | None = None
    revision: int | None = None

    @classmethod
    def of(cls, control: Control) -> "Given":
        return cls(
            verb=control.kind,
            release=control.release,
            by=control.by,
            at=control.at,
            message=str(control),
            candidate=control.candidate.name if control.candidate else None,
            revision=control.revision,
        )

    @property
    def id(self) -> str:
        return hashlib.sha256(f"{self.verb} {self.release} {self.at}".encode()).hexdigest()[:12]
