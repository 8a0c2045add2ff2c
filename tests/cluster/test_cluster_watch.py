"""One cluster's heartbeat and watch on a real API server, run round by round, with a clock that we move."""

import pytest

from gitsync.engine.cluster_watch import CONNECTING, ClusterWatch, Role
from gitsync.model.codes import Code
from gitsync.model.schema import Cluster, Fleet
from tests.support.clock import ManualClock
from tests.support.gateway import TOO_MANY, gateway

DOWN = 503, {}, {}


class Neighbours:
    def __init__(self):
        self.changes, self.said, self.busy, self.connected = [], [], False, 1

    def identified(self, watch):
        pass

    def count(self):
        return self.connected

    def twin_of(self, watch):
        return None

    def expected_absence(self, name, was_read):
        return None

    def in_use(self, watch):
        return self.busy

    def changed(self, cluster, release):
        self.changes.append(release)

    def fetch_wanted(self):
        pass

    def notify(self, notice):
        self.said.append(notice.message)


@pytest.fixture
def server(fleet, dev):
    """It refuses every watch, so that `follow` runs only when a test calls it."""
    with gateway(fleet.folder, dev.plane, lambda request: TOO_MANY if request.is_watch else None) as running:
        yield running


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def neighbours():
    return Neighbours()


@pytest.fixture
def watch(fleet, server, neighbours, clock):
    settings = Fleet.model_validate({"apiVersion": "gitsync.dev/v1", "name": fleet.name})
    made = ClusterWatch(Cluster(name="dev"), server.context, settings, neighbours, Role.DAEMON, clock)
    made.configure(made.cluster, wants_lease=True)
    yield made
    made.stop()


@pytest.mark.parametrize("order", [("beat", "follow"), ("follow", "beat")])
def test_cluster_is_known_only_once_both_have_had_an_answer(watch, neighbours, order):
    getattr(watch, order[0])()
    assert (watch.trouble, watch.settled) == (CONNECTING, False)
    neighbours.changes.clear()
    getattr(watch, order[1])()
    assert (watch.trouble, watch.settled, neighbours.changes) == (None, True, [None])


def test_cluster_that_comes_back_is_not_trusted_until_its_records_are_listed_again(watch, server, neighbours):
    watch.beat()
    watch.follow()
    working, server.intercept = server.intercept, lambda _: DOWN
    watch.beat()
    assert watch.trouble.code is Code.CLUSTER_UNREACHABLE
    server.intercept = working
    watch.beat()
    assert watch.trouble.code is Code.CLUSTER_UNREACHABLE
    watch.follow()
    assert watch.trouble is None and neighbours.said[-1] == "the cluster is back"


@pytest.mark.parametrize(("refusal", "reason"), [(TOO_MANY, "429"), ((403, {}, {}), "RBAC"), ((200, {}, {}), "answer")])
def test_refused_watch_backs_off_says_so_once_and_still_sees_changes(
    fleet, dev, watch, server, neighbours, clock, refusal, reason
):
    server.intercept = lambda request: refusal if request.is_watch else None
    watch.beat()
    assert [watch.follow() for _ in range(8)] == [0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30]
    (warning,) = neighbours.said
    assert "cannot watch" in warning and reason in warning and (watch.trouble, watch.warning) == (None, warning)
    assert sum(request.lists_all_records for request in server.requests) == 8

    dev.helm("install", "app", fleet.work / "charts/app", "--create-namespace")
    watch.follow()
    assert (fleet.name, "app") in neighbours.changes

    server.intercept = lambda _: None
    assert watch.follow() is None
    clock.now += 10
    watch.beat()
    assert (watch.warning, neighbours.said[-1]) == (None, "Helm's records are being watched again")


def test_edit_of_our_lease_is_kept_and_does_not_end_our_hold_on_it(fleet, dev, watch):
    watch.beat()
    before = watch.access
    edit = {"labels": {"backup": "yes"}, "annotations": {"owner": "platform"}}
    dev.patch(f"gitsync-{fleet.name}", {"metadata": edit}, "leases", "kube-system")
    watch.beat()
    assert before.writing_since and watch.access == before
    renewed = dev.get(f"gitsync-{fleet.name}", "leases", "kube-system")["metadata"]
    assert (renewed["labels"]["backup"], renewed["annotations"]["owner"]) == ("yes", "platform")


def test_retired_watch_keeps_its_lease_until_its_step_has_ended(dev, watch, neighbours):
    watch.beat()
    neighbours.busy = True
    watch.retire()
    watch.beat()
    assert dev.lease_holder() and not watch.stopped
    neighbours.busy = False
    watch.beat()
    assert not dev.lease_holder() and watch.stopped


@pytest.mark.parametrize(("clusters", "longest_pause", "lasts"), [(1, 3, 15), (400, 10, 22)])
def test_lease_is_renewed_less_often_and_lasts_longer_among_many_clusters(
    fleet, dev, watch, neighbours, clusters, longest_pause, lasts
):
    neighbours.connected = clusters
    assert 0.8 * longest_pause <= watch.beat() <= longest_pause
    lease = dev.api.get(f"/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/gitsync-{fleet.name}")
    assert lease["spec"]["leaseDurationSeconds"] == lasts
