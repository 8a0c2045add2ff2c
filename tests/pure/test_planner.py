"""The planner's rules as a table, and above all their order."""

from dataclasses import replace

import pytest

from gitsync import planner
from gitsync.fleet.schema import Cluster, Fleet, Options, Profile
from gitsync.fleet.snapshot import Chart, Key, Snapshot, SourceState, Wanted
from gitsync.objects.manifests import Ref
from gitsync.rules.ledger_entry import NO_ENTRY
from gitsync.rules.situation import Access, Inspection, LiveObject, Observed, Preview, Record, Situation
from gitsync.rules.steps import Need

KEY, NOW = Key("dev", "ns", "app"), 100_000.0
MAP, VOLUME = Ref("", "ConfigMap", "ns", "app"), Ref("", "PersistentVolumeClaim", "ns", "data")
IN_SYNC = Record(2, "deployed", NOW, fleet="us", profile="a", digest="old", revision=2, marked=2, chart_id="c")
REMOVED = NO_ENTRY.but(removed_at=NOW - 5)
FAILED = NO_ENTRY.after_failure("new 300 100", "no", NOW, revision=2, good=1)


class View:
    def __init__(self, uninstalls):
        self.uninstalls = lambda _: uninstalls

    def digest(self, key, wanted):
        return wanted.digest

    def installed_dependants(self, key):
        return ()


def situation(
    wants="old",
    record=(),
    entry=NO_ENTRY,
    objects=(MAP,),
    annotation="us/a",
    profile="a",
    chart="app",
    cluster=(),
    fleet=(),
    unreadable=(),
    fetched=NOW,
    uninstalls=1,
    **more,
):
    wanted = Wanted(profile, 0, Options(), (), (), wants or "", chart=Chart("c", chart, "1", bytes))
    snapshot = Snapshot(
        "commit",
        Fleet.model_validate({"apiVersion": "gitsync.dev/v1", "name": "us", **dict(fleet)}),
        {"dev": Cluster.model_validate({"name": "dev", **dict(cluster)})},
        {profile: Profile.model_validate({"selector": {}, "releases": []})},
        {KEY.release: ({"dev": wanted},)} if wants else {},
        {},
        {},
        unreadable_profiles=unreadable,
        profile_sources=("repo",),
        sources={"repo": SourceState(fetched)},
    )
    history = () if record is None else (replace(IN_SYNC, version=1), replace(IN_SYNC, **dict(record)))
    live = tuple(LiveObject(ref, annotation) for ref in objects)
    facts = {"inspection": Inspection("app", live, live) if history else None, "access": Access(writing_since=1)}
    facts["preview"] = None if history else Preview()
    return Situation(KEY, snapshot, Observed(history, entry), View(uninstalls), NOW, **facts | more)


GONE = {"wants": None, "entry": REMOVED}
PENDING = {"version": 3, "status": "pending-upgrade"}
CASES = [
    (None, {}),
    (None, {"inspection": None}),  # one metadata list is enough to see that
    (None, {"wants": None, "record": None}),
    (None, {"cluster": {"deleting": True}, "record": None}),
    (None, {"cluster": {"suspend": True}}),
    (None, {"wants": None, "record": {"fleet": "them"}}),
    (Need.INSPECTION, {"wants": "new", "inspection": None}),
    (Need.PREVIEW, {"wants": "new", "objects": [VOLUME]}),
    (Need.DRIFT, {"check_drift": {"warn"}}),
    ("install not-installed", {"record": None}),
    ("install not-installed", {"record": {"status": "uninstalled"}, "objects": (), "preview": Preview()}),
    ("upgrade values-changed", {"wants": "new"}),
    ("upgrade chart-changed", {"wants": "new", "record": {"chart_id": "other"}}),
    ("upgrade put-back", {"record": {"version": 3}}),
    ("upgrade adopt", {"record": {"fleet": None, "revision": None}, "annotation": None}),
    ("upgrade retry", {"record": {"status": "failed"}}),
    ("upgrade values-changed", {"wants": "new", "objects": [VOLUME], "preview": Preview(frozenset([VOLUME]))}),
    ("handoff owner-changed", {"profile": "b"}),
    ("handoff owner-changed", {"profile": "b", "annotation": "us/b"}),  # cut short between the marks
    ("repair marks-missing", {"record": {"marked": 1}}),
    ("repair stale-lock", {"record": {"status": "pending-upgrade"}}),
    ("repair stale-lock", {"record": PENDING | {"changed": NOW - 901}}),
    ("repair stale-lock", {"record": PENDING | {"status": "pending-rollback"}, "entry": NO_ENTRY.but(rollback=3)}),
    ("wait pending", {"record": PENDING, "entry": NO_ENTRY.but(rollback=3)}),  # another took the number
    ("repair rollback", {"wants": "newer", "record": {"status": "failed"}, "entry": FAILED, "objects": ()}),
    ("repair orphan", GONE | {"fleet": {"orphan": ["*"]}, "objects": [VOLUME]}),
    ("uninstall not-wanted", GONE),
    ("uninstall not-wanted", GONE | {"uninstalls": 5}),
    ("uninstall not-wanted", GONE | {"uninstalls": 6, "record": {"status": "uninstalling"}}),
    ("uninstall not-wanted", GONE | {"uninstalls": 6, "fleet": {"allowDelete": ["dev/*"]}}),
    ("wait pending", {"record": PENDING | {"changed": NOW - 899}}),
    ("wait pending", {"record": {"status": "uninstalling"}}),  # someone else's
    ("wait backoff", {"wants": "new", "record": {"version": 3}, "entry": FAILED}),
    ("wait lease-held", {"wants": "new", "access": Access(other_holder="x")}),
    ("wait fetching", {"wants": "new", "access": Access(writing_since=NOW + 1)}),
    ("wait fetching", GONE | {"fetched": NOW - 6}),
    ("wait fetching", GONE | {"fetched": NOW - 3, "fleet": {"uninstallDelay": "4s"}}),
    ("wait uninstall-delay", GONE | {"fleet": {"uninstallDelay": "1m"}}),
    ("wait counting", GONE | {"uninstalls": None}),
    ("wait profile-unreadable", {"profile": "b", "unreadable": ("a.yaml",)}),
    ("hold too-many-uninstalls", GONE | {"uninstalls": 6}),
    ("hold too-many-uninstalls", GONE | {"entry": REMOVED.but(held=True)}),
    ("hold too-many-uninstalls", GONE | {"uninstalls": 6, "fleet": {"allowDelete": [{"release": "*", "chart": "x"}]}}),
    ("hold protected-objects", {"wants": "new", "objects": [VOLUME], "preview": Preview()}),
    ("hold chart-replaced", {"wants": "new", "chart": "other"}),
]
# Each rule in turn wins over all of those after it.
ORDER = [
    ("hold suspended", {"cluster": {"suspend": True, "deleting": True}}),
    ("conflict another-fleet", {"annotation": "them/x"}),
    ("wait pending", {"record": PENDING}),
    ("uninstall cluster-deleting", {"cluster": {"deleting": True}}),
    ("wait profile-unreadable", {"unreadable": ("b.yaml",)}),
    ("hold protected-objects", {"objects": [VOLUME]}),
    ("wait uninstall-delay", {"fleet": {"uninstallDelay": "1m"}}),
]
CASES += [
    (expected, GONE | {name: value for _, facts in reversed(ORDER[first:]) for name, value in facts.items()})
    for first, (expected, _) in enumerate(ORDER)
]


@pytest.mark.parametrize(("expected", "facts"), CASES)
def test_rule(expected, facts):
    answer = planner.plan(situation(**facts))
    assert (answer if answer is None or isinstance(answer, Need) else f"{answer.action} {answer.code}") == expected


def test_backoff_doubles_from_half_a_minute_to_an_hour_and_starts_again_for_a_new_attempt():
    entry, delays = NO_ENTRY, []
    for attempt in "aaaaaaaaab":
        entry = entry.after_failure(attempt, "no", 0, revision=1)
        delays.append(entry.failure.retry_at)
    assert delays == [30, 60, 120, 240, 480, 960, 1920, 3600, 3600, 30]
