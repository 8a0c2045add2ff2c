"""Reads a release's history from Helm's records: what each revision was, and what it changed. It changes nothing."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gitsync.base.errors import GitsyncError
from gitsync.base.parallel import side_by_side
from gitsync.fleet.snapshot import Key
from gitsync.git.log import Commit
from gitsync.helm import messages
from gitsync.kube.client import Client
from gitsync.kube.records import Records
from gitsync.objects import diff, parsing
from gitsync.objects.hiding import masked_path
from gitsync.objects.manifests import Json, Rendered
from gitsync.rules.cluster_state import History, Record, RecordStatus
from gitsync.sources.blame import Blame

_CLOCKS_DIFFER = 5  # seconds, at most, between a forge and an API server


@dataclass(frozen=True, slots=True)
class LoggedRevision:
    record: Record
    chart: str  # its name and version
    is_a_rollback: bool
    rolled_back_to: int | None  # the record of one that has failed does not say
    failure: str | None
    commit: Commit | None  # that last changed what it was made from
    changes: list[diff.Change] | None  # None if the revision before it is gone, or a record cannot be read

    @property
    def by_hand(self) -> bool:
        return not (self.record.by_gitsync or self.is_a_rollback)


def read_log(key: Key, history: History, client: Client, records: Records, blame: Blame) -> list[LoggedRevision]:
    """Newest first."""

    def payload_of(record: Record) -> Json:
        try:
            return records.payload(key.release, record.version)
        except GitsyncError:  # pruned meanwhile, or not to be decoded
            return {}

    payloads = side_by_side(payload_of, history)
    return list(_revisions(key, history, payloads, client, blame))[::-1]


def _revisions(
    key: Key, history: History, payloads: list[Json], client: Client, blame: Blame
) -> Iterator[LoggedRevision]:
    ran: Rendered | None = Rendered() if history and history[0].version == 1 else None  # the last that succeeded
    previous, was_private = ran, False
    from_git: set[int] = set()  # the revisions that gitsync made, and the rollbacks that lead to one
    for record, payload in zip(history, payloads, strict=True):
        said = (payload.get("info") or {}).get("description", "")
        metadata = (payload.get("chart") or {}).get("metadata")
        rollback = re.match(r"Rollback (?:to (\d+)$)?", said)
        target = int(rollback[1]) if rollback and rollback[1] else None
        if target in from_git or (not target and record.by_gitsync):
            from_git.add(record.version)
        # What was given by hand may hold anything, and a chart can encode a secret anyhow.
        is_private = record.has_secrets or record.version not in from_git
        rendered = replace(parsing.of_release(payload, key.namespace, client.objects.is_namespaced), hooks={})
        before = previous if rollback else ran
        changes = diff.of_release(before, rendered, frozenset(before.kept)) if before and payload else None
        is_ours = record.commit and (record.by_gitsync or target)
        yield LoggedRevision(
            record,
            f"{metadata.get('name')} {metadata.get('version')}" if metadata else "",
            bool(rollback),
            target,
            messages.cause(said, is_private) if record.status is RecordStatus.FAILED else None,
            _blamed(key, record, history, blame) if is_ours else None,
            list(map(_only_paths, changes)) if changes and (is_private or was_private) else changes,
        )
        previous = rendered if payload else None
        ran, was_private = (previous, is_private) if record.succeeded else (ran, was_private or is_private)


def _blamed(key: Key, record: Record, history: History, blame: Blame) -> Commit | None:
    """A rollback has the labels of the revision that it copies."""
    made_at = min(old.created for old in history if (old.commit, old.digest) == (record.commit, record.digest))
    return blame.of([key], record.commit or "", before=made_at + _CLOCKS_DIFFER).get(key)


def _only_paths(change: diff.Change) -> diff.Change:
    hidden = (replace(field.without_values(), path=masked_path(field.path)) for field in change.fields)
    return replace(change, fields=tuple(dict.fromkeys(hidden)))
