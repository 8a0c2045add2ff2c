"""What the Lease's holder reports of a cluster's releases, and what another replica makes of that.

The records, the ledger and Git are the same for all replicas. Only the holder knows what it has decided and found.
"""

import json
from collections import Counter
from collections.abc import Iterable
from operator import itemgetter
from typing import cast

from gitsync.base.sharing import shared
from gitsync.base.text import timestamp
from gitsync.engine.clusters import Clusters
from gitsync.model.manifests import Json
from gitsync.objects.health import HealthState
from gitsync.status.plan import release_in
from gitsync.status.rows import ARRIVED, RANK, State, StatusRow

_FINE: Json = {
    "state": State.SYNCED,
    "health": HealthState.HEALTHY,
    **dict.fromkeys(("code", "reason", "until", "healthReason", "allowDelete", "command", "why")),
}
_MOST_BYTES = 600_000  # of a ConfigMap's 1 MiB; the releases that are best off are left out
_MOST_EVENTS = 40  # in one report
_MOST_EVENTS_IN_ALL = 500


def report_of(rows: list[StatusRow], events: Iterable[Json]) -> Json:
    """The report on one cluster's rows. It has only what differs from a release that is fine."""
    times = Counter(row["checkedAt"] for row in rows)
    fine = _FINE | {"checkedAt": times.most_common(1)[0][0] if times else None}
    releases, size = {}, 0
    for row in sorted(rows, key=lambda row: RANK[row["state"]]):
        if differences := {field: value for field, value in row.items() if value != fine.get(field, value)}:
            if (size := size + len(json.dumps(differences)) + 200) > _MOST_BYTES:
                break
            releases[shared(release_in(row))] = differences | {"wantedCommit": row["wantedCommit"]}
    return {"checkedAt": fine["checkedAt"], "releases": releases, "events": list(events)[:_MOST_EVENTS]}


def of_the_holder(clusters: Clusters, cluster: str) -> Json:
    """The report of the other process that holds the cluster's Lease. Empty if there is none; `sync` writes none."""
    if heard := clusters.second_hand.heard(cluster):
        return heard.state.report
    watch = clusters.connected.get(cluster)
    if not watch or watch.trouble or not (holder := watch.access.other_holder):
        return {}
    report = watch.fleet_state.report.content
    return report if report.get("holder") == holder else {}


def recent_events(clusters: Clusters, names: Iterable[str], own: Iterable[Json]) -> list[Json]:
    """Newest first: those in the clusters' reports, which an earlier holder may have left, and this process's own.

    What this process has seen of a cluster while another held it does not count.
    """
    events: list[Json] = []
    ours_from: dict[str, str] = {}
    for name in names:
        watch = clusters.connected.get(name)
        if theirs := of_the_holder(clusters, name):
            events += theirs.get("events", ())
            ours_from[name] = "never"  # it sorts after every time
        elif watch and (reported := watch.fleet_state.report.content.get("events")):
            events += reported
            ours_from[name] = timestamp(watch.fleet_state.lease.other_seen_at)
    events[:0] = (event for event in own if event["time"] >= ours_from.get(event["cluster"], ""))
    distinct = {frozenset(event.items()): event for event in events}.values()
    # Times are in seconds, so the cluster breaks a tie, and every replica has the same order.
    return sorted(distinct, key=itemgetter("time", "cluster"), reverse=True)[:_MOST_EVENTS_IN_ALL]


def as_reported(rows: list[StatusRow], report: Json) -> list[StatusRow]:
    """Lays the holder's report over our rows, except where the two have different commits, as just after a push."""
    if not report:
        return rows
    fine, releases = _FINE | {"checkedAt": report.get("checkedAt")}, report.get("releases", {})
    images = report.get("images", {})  # only in a heartbeat, as a replica reads them itself

    def reported(row: StatusRow) -> StatusRow:
        if (told := releases.get(release_in(row))) is None:
            told, applies = {}, row["state"] in ARRIVED
        else:
            applies = told.get("wantedCommit") == row["wantedCommit"] and told.get("state", State.SYNCED) in RANK
        row = cast(StatusRow, row | {"images": images[release_in(row)]}) if release_in(row) in images else row
        return cast(StatusRow, row | {field: told.get(field, fine[field]) for field in fine}) if applies else row

    return list(map(reported, rows))
