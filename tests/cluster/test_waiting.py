"""Waiting for readiness: it holds no worker, ends as helm's own would, and survives a crash."""

import pytest

from gitsync.sandbox.node import HOLD
from tests.support.cluster import VOLUMES, config_map, hook, job, rule, volume
from tests.support.gateway import gateway
from tests.support.waiting import eventually
from tests.support.workloads import annotate_pods, held, pods, web, widget_with_status

WAITS = {"dev/app": "not-ready"}


def marked(cluster, name="app"):
    last = cluster.records(name)[-1]
    return last.get("gitsync.dev/marked") == last["version"]


def test_release_is_marked_and_opens_gates_only_once_it_is_ready(fleet, dev):
    fleet.profile(fleet.release(objects=[held(web())]), fleet.release("user", dependsOn=[f"{fleet.name}/app"]))
    commit, daemon = fleet.push(), fleet.daemon()
    daemon.settles(commit, WAITS | {"dev/user": "dependency"})
    assert (dev.history(), marked(dev), dev.owner(), dev.history("user")) == (["deployed"], False, None, [])
    assert "--wait" not in (fleet.folder / "command-lines").read_text()
    for status in (daemon.status(), fleet.gitsync("status", "-o", "json", expect=3).json):
        row = status["releases"][0]
        assert (row["state"], row["code"], row["health"]) == ("progressing", "not-ready", "progressing")
        assert "Deployment/web" in row["reason"] and "0 of 1 pods" in row["healthReason"]
    assert "install done" not in daemon.log

    annotate_pods(dev, {HOLD: None})
    daemon.settles(commit)
    assert marked(dev) and dev.owner() and daemon.status()["releases"][0]["health"] == "healthy"
    assert len(daemon.says("install done", 2)) == 2 and "repair" not in daemon.log


def test_releases_that_never_get_ready_hold_up_neither_another_nor_their_revert(fleet, dev):
    names = [f"r{number}" for number in range(8)]

    def releases(image):
        return [fleet.release(name, objects=[web(name, image)]) for name in names]

    fleet.profile(*releases("good"))
    commit, daemon = fleet.push(), fleet.daemon("--workers", "2")
    daemon.settles(commit)
    fleet.profile(*releases("broken"))
    daemon.settles(fleet.push(), stuck := {f"dev/{name}": "not-ready" for name in names})
    fleet.profile(*releases("broken"), fleet.release("ninth"))
    daemon.settles(fleet.push(), stuck)
    fleet.profile(*releases("good"), fleet.release("ninth"))
    daemon.settles(fleet.push())
    assert [dev.history(name) for name in names] == [["superseded", "failed", "deployed"]] * 8
    assert not any(dev.ledger_entry(name) for name in names) and "ERROR" not in daemon.log.upper()


def test_revision_that_never_gets_ready_leaves_the_history_that_helms_own_wait_leaves(fleet, dev):
    chart, flags = fleet.work / "charts/app", ("--wait", "--timeout=2s")
    dev.ensure_namespace()
    for image in ("broken", "broken-too", "good", "broken"):
        fleet.profile(
            fleet.release(values={"image": image}, timeout="2s" if "broken" in image else "1m", onFailure="keep")
        )
        result = fleet.sync(expect=int("broken" in image))
        timeout = [] if "broken" in image else ["--timeout=1m"]
        dev.start_helm("upgrade", "--install", "bare", chart, f"--set=image={image}", *flags, *timeout).communicate()
        assert dev.history() == dev.history("bare")
    assert result.steps == ["upgrade values-changed app failed"]
    assert "container app: cannot pull the image broken" in result.step["error"]
    assert fleet.gitsync("status", "-o", "json", expect=1).json["releases"][0]["health"] == "unhealthy"


def test_wait_goes_on_after_a_crash_and_still_ends_in_a_rollback(fleet, dev):
    fleet.sync_app(web())
    fleet.profile(fleet.release(objects=[held(web(image="next"))]))
    commit, daemon = fleet.push(), fleet.daemon()
    daemon.settles(commit, WAITS)
    daemon.kill()
    fleet.helm_calls()
    daemon = fleet.daemon()
    daemon.settles(commit, WAITS)
    assert not marked(dev)
    annotate_pods(dev, {HOLD: None})
    daemon.settles(commit)
    assert (marked(dev), fleet.helm_calls()) == (True, [])

    fleet.profile(fleet.release(objects=[web(image="broken")]))
    daemon.settles(fleet.push(), WAITS)
    daemon.kill()
    result = fleet.sync_app(web(image="broken"), timeout="1s", expect=1)
    assert sorted(result.steps) == ["repair never-ready app failed", "repair rollback app"]
    assert dev.history() == ["superseded", "superseded", "failed", "deployed"]


def test_rollback_that_git_wants_again_is_marked_only_once_it_is_ready(fleet, dev):
    good = held(web(strategy={"type": "Recreate"}))
    fleet.profile(fleet.release(objects=[good]))
    commit, daemon = fleet.push(), fleet.daemon()
    annotate_pods(dev, {HOLD: None})
    daemon.settles(commit)
    fleet.profile(fleet.release(objects=[web(image="broken", strategy={"type": "Recreate"})], timeout="3s"))
    daemon.settles(fleet.push(), {"dev/app": "backoff"})
    fleet.profile(fleet.release(objects=[good]))
    daemon.settles(commit := fleet.push(), WAITS)
    eventually(lambda: any(HOLD in pod["metadata"].get("annotations", {}) for pod in pods(dev)))
    annotate_pods(dev, {HOLD: None})
    daemon.settles(commit)
    assert (len(dev.history()), marked(dev)) == (3, True)


def test_revision_is_seen_through_while_the_next_change_is_gated(fleet, dev):
    fleet.profile(fleet.release(objects=[held(web())]))
    commit, daemon = fleet.push(), fleet.daemon()
    daemon.settles(commit, WAITS)
    newer = fleet.release(greeting="new", objects=[held(web())], dependsOn=[f"{fleet.name}/base"])
    fleet.profile(newer, fleet.release("base", suspend=True))
    daemon.settles(commit := fleet.push(), WAITS | {"dev/base": "suspended"})
    annotate_pods(dev, {HOLD: None})
    daemon.settles(commit, {"dev/app": "dependency", "dev/base": "suspended"})
    assert (dev.history(), marked(dev)) == (["deployed"], True)


def test_job_is_waited_for_unless_that_is_turned_off_or_it_is_suspended(fleet, dev):
    suspended = job("later")
    suspended["spec"]["suspend"] = True
    others = fleet.release(objects=[held(job("a"))], waitForJobs=False), fleet.release("later", objects=[suspended])
    fleet.profile(*others, fleet.release("b", objects=[held(job("b"))]))
    commit, daemon = fleet.push(), fleet.daemon()
    daemon.settles(commit, {"dev/b": "not-ready"})
    annotate_pods(dev, {HOLD: None}, "job-name=b")
    daemon.settles(commit)
    daemon.stop()
    fleet.profile(*others, fleet.release("b", objects=[job("c", "broken")]))
    error = fleet.sync(expect=1).json["steps"][0]["error"]  # long before 5m
    assert error.startswith("Job/c has failed: 0 of 1 pods, pod c-") and error.endswith("container job: exited with 1")


def test_custom_resource_is_judged_by_its_ready_condition(fleet, dev):
    widget = widget_with_status(fleet, {"conditions": [{"type": "Ready", "status": "False", "reason": "NoQuorum"}]})
    assert "Widget/one is not ready: NoQuorum" in fleet.sync_app(widget, timeout="1s", expect=1).errors


def test_terminal_state_fails_at_once(fleet, dev):
    widget = widget_with_status(fleet, {"conditions": [{"type": "Stalled", "status": "True", "reason": "BadSpec"}]})
    assert fleet.sync_app(widget, held(web()), expect=1).step["error"].startswith("Widget/one has failed: BadSpec")


def test_health_decides_when_a_custom_resource_is_ready_or_has_failed(fleet, dev):
    health = [{"kind": "Widget", "ready": "status.phase == 'Up'", "failed": "status.phase == 'Lost'"}]
    widget, path = widget_with_status(fleet, None), dev.widgets(fleet.group)
    fleet.profile(fleet.release(objects=[widget], health=health))
    commit, daemon = fleet.push(), fleet.daemon()
    daemon.settles(commit, WAITS)
    assert "health's `ready` cannot be worked out" in daemon.status()["releases"][0]["healthReason"]
    dev.patch("one", {"status": {"phase": "Up"}}, path)
    daemon.settles(commit)

    dev.patch("one", {"status": {"phase": "Starting"}}, path)
    fleet.profile(fleet.release(greeting="two", objects=[widget], health=health))
    daemon.settles(commit := fleet.push(), WAITS)
    dev.patch("one", {"status": {"phase": "Lost"}}, path)
    daemon.settles(commit, {"dev/app": "backoff"})
    assert "Widget/one has failed: health's `failed` is true" in daemon.log and dev.greeting() != "two"


def test_what_a_controller_says_is_withheld_where_it_could_quote_a_secret(fleet, dev, encrypt):
    encrypt("greeting: hunter2")
    said = {"type": "Ready", "status": "False", "reason": "bad login hunter2", "message": "cannot use hunter2"}
    widget = widget_with_status(fleet, {"conditions": [said]})
    result = fleet.sync_app(widget, valuesFiles=["secret.yaml"], timeout="1s", expect=1)
    assert "Widget/one is not ready" in result.errors
    assert "hunter2" not in result.out + result.err + fleet.gitsync("status", expect=1).out + str(dev.ledger())


def test_chart_with_a_post_hook_waits_inside_helm_and_outside_the_workers(fleet, dev):
    def with_a_hook(name):
        return fleet.release(name, objects=[held(web(name)), hook(config_map(f"after-{name}"), "post-install")])

    fleet.profile(*map(with_a_hook, "abc"))
    fleet.push()
    daemon = fleet.daemon("--workers", "1", "--max-waiting", "2")
    daemon.until(lambda: "max-waiting" in daemon.states().values() and len(pods(dev)) == 2)
    first, second, last = sorted("abc", key=lambda name: daemon.states()[f"dev/{name}"] == "max-waiting")
    fleet.profile(*map(with_a_hook, "abc"), fleet.release("plain"))
    commit = fleet.push()
    daemon.until(lambda: daemon.states().get("dev/plain") == "synced")
    assert (dev.history(first), dev.history(last), dev.get(f"after-{first}")) == (["pending-install"], [], None)
    for name in (first, last, second):
        annotate_pods(dev, {HOLD: None}, f"app={name}")
    daemon.settles(commit)
    assert all(dev.get(f"after-{name}") for name in "abc")


def test_post_hook_that_only_the_real_render_shows_is_waited_for_too(fleet, dev):
    fleet.write("charts/app/templates/late.yaml", LATE_HOOK)
    fleet.sync_app(web(image="broken"), timeout="1s", expect=1)
    assert (dev.history(), dev.get("late")) == (["failed"], None)


LATE_HOOK = """apiVersion: v1
kind: ConfigMap
metadata: {name: late, annotations: {helm.sh/hook: {{ print "post" "-install" }}}}
"""


def test_waiting_costs_no_request_and_one_watch_for_a_kind(fleet, dev, tmp_path):
    with gateway(tmp_path, dev.plane) as server:
        fleet.connect("dev", server.context)
        fleet.profile(*(fleet.release(name, objects=[held(web(name))]) for name in "abc"))
        commit, daemon = fleet.push(), fleet.daemon()
        daemon.settles(commit, {f"dev/{name}": "not-ready" for name in "abc"})
        assert sum(r.is_watch and "/deployments" in r.path for r in server.requests) == 1
        seen = len(server.requests)
        eventually(lambda: sum("/leases/" in r.path for r in server.requests[seen:]) >= 2)
        of_the_heartbeat = ("/leases/", ".controls", ".report")
        assert [r.path for r in server.requests[seen:] if not any(part in r.path for part in of_the_heartbeat)] == []


def test_objects_that_may_not_be_watched_are_polled(fleet, dev):
    fleet.connect("dev", dev.account(rule("get list create update patch delete"), rule("watch", "secrets", "")))
    fleet.profile(fleet.release(objects=[held(web())]))
    commit, daemon = fleet.push(), fleet.daemon()
    daemon.settles(commit, WAITS)
    annotate_pods(dev, {HOLD: None})
    daemon.settles(commit)
    assert marked(dev)


def test_release_that_waits_can_be_uninstalled(fleet, dev):
    fleet.profile(fleet.release(objects=[held(web())]), fleet.release("other"))
    commit, daemon = fleet.push(), fleet.daemon()
    daemon.settles(commit, WAITS)
    fleet.profile(fleet.release("other"))
    daemon.settles(fleet.push())
    assert (dev.history(), dev.get("web", "deployments")) == ([], None)


@pytest.mark.parametrize("obstacle", ["template", "volume"])
def test_newer_change_that_cannot_start_leaves_the_wait_and_its_rollback_alone(fleet, dev, obstacle):
    fleet.sync_app(web(), volume())
    fleet.profile(fleet.release(objects=[web(image="broken"), volume()]))
    commit, daemon = fleet.push(), fleet.daemon()
    daemon.settles(commit, WAITS)
    objects = [web(), volume(), config_map("{{ fail `no` }}")] if obstacle == "template" else [web()]
    fleet.profile(fleet.release(objects=objects))
    daemon.settles(fleet.push(), WAITS)
    daemon.says("the next change cannot start yet")
    assert dev.history() == ["superseded", "deployed"]
    fleet.profile(fleet.release(objects=objects, timeout="1s"))
    fleet.push()
    daemon.until(lambda: dev.history() == ["superseded", "failed", "deployed"])


def test_revert_ends_a_wait_at_once_even_if_the_change_brought_a_volume(fleet, dev):
    fleet.sync_app(web())
    fleet.profile(fleet.release(objects=[web(image="broken"), volume()]))
    commit, daemon = fleet.push(), fleet.daemon()
    daemon.settles(commit, WAITS)
    fleet.profile(fleet.release(objects=[web()]))
    daemon.settles(fleet.push())
    assert dev.history() == ["superseded", "failed", "deployed"] and dev.uid("data", VOLUMES)


def test_job_that_fails_and_removes_itself_has_failed(fleet, dev):
    failing = held(job("migrate", "broken"))
    failing["spec"]["ttlSecondsAfterFinished"] = 0
    fleet.profile(fleet.release(objects=[failing, held(web())]))
    commit, daemon = fleet.push(), fleet.daemon()
    daemon.settles(commit, WAITS)
    annotate_pods(dev, {HOLD: None}, "job-name=migrate")
    daemon.settles(commit, {"dev/app": "backoff"})
    assert "Job/migrate has failed" in daemon.log


@pytest.mark.parametrize("event", ["pre-install", "test", "pre-delete", "finalizer"])
def test_helm_that_hangs_holds_no_worker(fleet, dev, event):
    if event == "finalizer":
        stuck = fleet.release(objects=[config_map("stuck") | {"metadata": {"name": "stuck", "finalizers": ["a.io/b"]}}])
    else:
        stuck = fleet.release(values={"hooks": event}, test=event == "test")
    fleet.profile(stuck)
    if leaves := event in ("pre-delete", "finalizer"):
        fleet.sync()
        fleet.profile()
    fleet.push()
    daemon = fleet.daemon("--workers", "1")
    daemon.until(lambda: dev.held_hook() or (event == "finalizer" and not dev.uid("stuck")))
    fleet.profile(*([] if leaves else [stuck]), fleet.release("other"))
    fleet.push()
    daemon.until(lambda: daemon.states().get("dev/other") == "synced")
    assert daemon.states()["dev/app"] != "synced"
