"""`gitsync status`, with no daemon to ask."""

from concurrent.futures import ThreadPoolExecutor

from gitsync.kube.config import write_kubeconfig
from tests.support.cluster import REFUSED
from tests.support.gateway import gateway
from tests.support.waiting import eventually


def test_status_shows_version_commit_state_and_reason_and_filters(fleet, dev):
    fleet.profile(fleet.release("fine"), fleet.release("paused"))
    first = fleet.sync().json["commit"]
    fleet.profile(fleet.release("fine"), fleet.release("paused", "new", suspend=True), fleet.release("new"))
    fleet.push()
    rows = fleet.gitsync("status", "--repo", fleet.url, "-o", "json", expect=3).json["releases"]
    assert [(row["name"], row["state"], row["chartVersion"], row["commit"]) for row in rows] == [
        ("fine", "synced", "1.0.0", first),
        ("new", "progressing", None, None),
        ("paused", "suspended", "1.0.0", first),
    ]
    text = fleet.gitsync("status", "--problems", expect=3).out
    assert "remove suspend: true" in text and "/fine" not in text
    assert fleet.gitsync("status", "d*/*/fine").out.splitlines()[1].split() == [
        "dev",
        f"{fleet.name}/fine",
        "1.0.0",
        first[:7],
        "synced",
    ]
    assert 'no cluster matches "prod"' in fleet.gitsync("status", "prod", expect=1).out
    assert "no release matches" in fleet.gitsync("status", "dev/misspelt", "--wait", expect=1).out


def test_pipeline_can_wait_for_its_push(fleet, dev):
    fleet.profile(fleet.release())
    fleet.sync()
    fleet.profile(fleet.release(greeting="new"))
    fleet.git("commit", "-qam", "not pushed yet")
    wait = ("status", "--repo", fleet.url, "--wait", "--commit", fleet.git("rev-parse", "HEAD"))
    assert "not in the fleet's branch yet" in fleet.gitsync(*wait, "--timeout=0s", expect=3).out
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(lambda: (fleet.gitsync(*wait), dev.greeting()))
        fleet.push()  # a later commit that holds it counts
        fleet.daemon()
        assert waiting.result()[1] == "new"

    fleet.profile(fleet.release(chart="charts/none"))
    assert "does not exist" in fleet.gitsync(*wait[:-1], fleet.push(), expect=1).out


def test_failed_release_stays_failed_while_it_is_tried_again(fleet, dev):
    fleet.profile(fleet.release(values={"objects": [REFUSED], "hooks": "pre-install,pre-upgrade"}))
    with fleet.hooks_finishing(dev):
        fleet.sync(expect=1)
    dev.end_backoff()
    daemon = fleet.daemon()
    daemon.until(dev.held_hook)
    for status in (daemon.status(), fleet.gitsync("status", "-o", "json", expect=1).json):
        (row,) = status["releases"]
        assert (row["state"], row["code"]) == ("failed", "pending") and "Service/refused" in row["reason"]


def test_waiting_watches_the_records_and_lists_them_once(fleet, dev):
    fleet.profile(fleet.release("a"), fleet.release("b"))
    fleet.sync()
    fleet.profile(fleet.release("a", "new"), fleet.release("b"))
    fleet.push()
    with gateway(fleet.folder, dev.plane) as server, ThreadPoolExecutor() as pool:
        through = write_kubeconfig(fleet.folder / "through", {"dev": server.context})
        waiting = pool.submit(fleet.gitsync, "status", "--repo", fleet.url, "--wait", "--kubeconfig", through)
        eventually(lambda: sum("/leases/" in request.path for request in server.requests) > 2)  # some heartbeats
        lists = [r for r in server.requests if "/secrets?" in r.path and r.from_gitsync and not r.is_watch]
        fleet.sync(push=False)
        assert len(lists) <= 2 and "2 synced" in waiting.result().out
    assert sum(request.lists_all_records for request in server.requests) == 1
    assert {request.method for request in server.requests if "dryRun=All" not in request.path} == {"GET"}
