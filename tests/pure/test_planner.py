"""The planner's rules as a table, and above all their order."""

from dataclasses import replace

import pytest

from gitsync import planner
from gitsync.model.cluster_state import Access, ClusterState, Record, RecordStatus
from gitsync.model.codes import Code
from gitsync.model.ledger_entry import NO_ENTRY
from gitsync.model.manifests import Ref
from gitsync.model.release_input import Chart, ReleaseInput
from gitsync.model.schema import Cluster, Fleet, Options, Profile
from gitsync.model.snapshot import Key, Snapshot, SourceState, Wanted
from gitsync.rules import backoff
from gitsync.rules.changes import ChangeSet, CompareStored, CompareWanted, Verb
from gitsync.rules.facts import Examination, Examined, Inspection, LiveObject
from gitsync.rules.findings import Finding
from gitsync.rules.needs import CountUninstalls, Examine, Inspect, Missing, ReadNeighbours
from gitsync.rules.situation import Mode, Situation
from tests.pure.simulation import writing

KEY, NOW = Key("dev", "ns", "app"), 100_000.0
MAP, VOLUME = Ref("", "ConfigMap", "ns", "app"), Ref("", "PersistentVolumeClaim", "ns", "data")
IN_SYNC = Record(
    2,
    RecordStatus.DEPLOYED,
    NOW,
    fleet="us",
    profile="a",
    digest="old",
    revision=2,
    marked=2,
    chart_id="c",
    values_id="v",
)
REMOVED = NO_ENTRY.but(removed_at=NOW - 5)
FAILED = backoff.after_failure(NO_ENTRY, "new 300 100", "no", NOW, revision=2, good=1)
DUE = backoff.after_failure(NO_ENTRY, "new 300 100", "no", NOW - 30, revision=2, good=1)
WRITING = Access(writing_since=1)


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
    inspected=True,
    renders=(MAP,),
    access=WRITING,
    **mode,
):
    wanted = Wanted(
        profile, 0, Options(), (), (), ReleaseInput(wants, "", Chart("c", chart, "1", bytes), (), "upgrade")
    )
    snapshot = Snapshot(
        "commit",
        Fleet.model_validate({"apiVersion": "gitsync.dev/v1", "name": "us", **dict(fleet)}),
        {"dev": Cluster.model_validate({"name": "dev", **dict(cluster)})},
        {profile: Profile.model_validate({"selector": {}, "releases": []})},
        {KEY.release: ({"dev": wanted},)} if wants else {},
        {profile: ("dev",)},
        {},
        unreadable_profiles=unreadable,
        profile_sources=("repo",),
        sources={"repo": SourceState(fetched)},
    )
    newest = replace(IN_SYNC, **dict(record or ()))
    history = (
        () if record is None else (replace(IN_SYNC, version=1), replace(newest, status=RecordStatus(newest.status)))
    )
    live = tuple(LiveObject(ref, annotation, api_version="v1") for ref in objects)
    facts = {CountUninstalls(): uninstalls and frozenset([KEY, *(KEY.on(str(n)) for n in range(1, uninstalls))])}
    if history and inspected:
        facts[Inspect(KEY)] = Inspection("app", live, live)
    if renders is not None:
        facts[CompareWanted(KEY)] = writing(Verb.UPGRADE, renders)
    facts |= {CompareStored(KEY, verb): ChangeSet(verb) for verb in (Verb.ROLLBACK, Verb.DELETE)}
    facts[ReadNeighbours(KEY, 0, everyone=False)] = ()
    for going in (live, live[1:]):
        facts[Examine(KEY, going, (snapshot.fleet.protect, ()))] = Examination(tuple(map(Examined, going)))
    state = ClusterState({KEY.release: history}, {KEY.release: entry}, access=access)
    return Situation(KEY, snapshot, state, NOW, Mode(**mode), facts=facts)


def answer(s):
    try:
        step = planner.plan(s)
    except Missing as missing:
        return f"needs {type(missing.need).__name__}"
    return step and f"{step.action} {step.code}"


GONE = {"wants": None, "entry": REMOVED}
PENDING = {"version": 3, "status": "pending-upgrade"}
CASES = [
    (None, {}),
    (None, {"inspected": False}),  # one metadata list is enough to see that
    (None, {"wants": None, "record": None}),
    (None, {"cluster": {"deleting": True}, "record": None}),
    (None, {"cluster": {"suspend": True}}),
    (None, {"wants": None, "record": {"fleet": "them"}}),
    ("needs Inspect", {"wants": "new", "inspected": False}),
    ("needs CompareWanted", {"wants": "new", "renders": None}),
    ("needs CompareStored", {"check_drift": {"warn"}}),
    ("install not-installed", {"record": None}),
    ("install not-installed", {"record": {"status": "uninstalled"}, "objects": ()}),
    ("upgrade values-changed", {"wants": "new"}),
    ("upgrade chart-changed", {"wants": "new", "record": {"chart_id": "other"}}),
    ("upgrade put-back", {"record": {"version": 3}}),
    ("upgrade adopt", {"record": {"fleet": None, "revision": None}, "annotation": None}),
    ("upgrade retry", {"record": {"status": "failed"}}),
    ("upgrade values-changed", {"wants": "new", "objects": [VOLUME], "renders": [VOLUME]}),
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
    ("upgrade retry", {"wants": "new", "record": {"version": 3, "revision": 3}, "entry": DUE}),
    ("wait backoff", {"wants": "new", "record": {"version": 3}, "entry": DUE, "retries_until": NOW - 60}),
    ("hold too-many-uninstalls", GONE | {"entry": REMOVED.but(held=True), "uninstalls": None}),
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
    ("hold protected-objects", {"wants": "new", "objects": [VOLUME]}),
    ("hold chart-replaced", {"wants": "new", "chart": "other"}),
]
# Each rule in turn wins over all of those after it.
ORDER = [
    ("hold suspended", {"cluster": {"suspend": True, "deleting": True}}),
    ("conflict another-fleet", {"annotation": "them/x"}),
    ("wait pending", {"record": PENDING}),
    ("uninstall cluster-deleting", {"cluster": {"deleting": "dev"}}),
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
    assert answer(situation(**facts)) == expected


def test_backoff_doubles_from_half_a_minute_to_an_hour_and_starts_again_for_a_new_attempt():
    entry, delays = NO_ENTRY, []
    for attempt in "aaaaaaaaab":
        entry = backoff.after_failure(entry, attempt, "no", 0, revision=1)
        delays.append(entry.failure.retry_at)
    assert delays == [30, 60, 120, 240, 480, 960, 1920, 3600, 3600, 30]


def after_an_error(s):
    return replace(s, last_error=backoff.after_error(s, s.blocked(Finding.error(Code.FAILED, "no")), s.history, s.now))


def test_error_that_made_no_revision_backs_off_from_two_seconds_to_five_minutes():
    s, delays = situation(**GONE), []
    for _ in range(10):
        s = after_an_error(s)
        delays.append(s.last_error.failure.retry_at - s.now)
        assert answer(replace(s, now=s.last_error.failure.retry_at - 0.1)) == "error failed"
        s = replace(s, now=s.last_error.failure.retry_at)
        assert answer(s) == "uninstall not-wanted"
    assert delays == [2, 4, 8, 16, 32, 64, 128, 256, 300, 300]


@pytest.mark.parametrize("change", [{"wants": "newer"}, {"wants": "new", "record": {"resource_version": 9}}])
def test_backoff_after_an_error_ends_when_git_or_someone_else_changes_the_release(change):
    error = after_an_error(situation(wants="new")).last_error
    assert answer(replace(situation(**change), last_error=error)) == "upgrade values-changed"
