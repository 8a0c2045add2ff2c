"""A fault that may pass loses nothing, leaves no trace, and is not the last word."""

import pytest

from gitsync.sandbox.controlplane import free_port
from tests.support.cluster import REFUSED, config_map
from tests.support.gateway import gateway

SERVER_ERROR = 500, {}, {"kind": "Status", "code": 500, "message": "etcd hiccup"}


def failing(is_meant, times=1):
    """For a gateway: answers so many of the requests that are meant with an error."""
    left = iter(range(times))
    return lambda request: SERVER_ERROR if is_meant(request) and next(left, None) is not None else None


def test_upgrade_that_fails_leaves_no_trace_of_having_kept_an_object(fleet, dev):
    shared = config_map("shared")
    fleet.profile(fleet.release("a", objects=[shared]))
    fleet.sync()
    fleet.profile(fleet.release("a", objects=[REFUSED], onFailure="keep"), fleet.release("b", objects=[shared]))
    fleet.sync(expect=1)
    assert (dev.history("a")[-1], dev.holder("shared")) == ("failed", "b")
    assert "helm.sh/resource-policy" not in dev.get("shared")["metadata"]["annotations"]
    fleet.profile(fleet.release("a"), fleet.release("b"))
    fleet.sync()
    assert dev.uid("shared") is None


def is_the_rollbacks(dev):
    """Its helm's first request, which is the first by a helm once a revision has failed."""
    return lambda request: not request.from_gitsync and "failure" in dev.ledger_entry()


@pytest.mark.parametrize("ordered", [False, True])
def test_rollback_is_tried_again_after_a_request_has_failed(fleet, dev, ordered):
    fleet.sync_app(greeting="good")
    with gateway(fleet.folder, dev.plane, failing(is_the_rollbacks(dev))) as server:
        fleet.connect("dev", server.context)
        if ordered:
            fleet.sync_app(greeting="bad")
            result = fleet.control("rollback", fleet.key(), "--reason=bad", expect=1)
        else:
            result = fleet.sync_app(REFUSED, greeting="bad", expect=1)
        assert "the rollback failed" in result.out and len(dev.history()) == 2
        assert "repair rollback app" in fleet.sync(expect=3).steps
    assert (dev.greeting(), dev.history()[2:]) == ("good", ["deployed"])


def test_rollback_that_can_never_start_makes_way_for_a_newer_change(fleet, dev):
    fleet.sync_app(greeting="good")
    with gateway(fleet.folder, dev.plane, failing(is_the_rollbacks(dev), times=4)) as server:
        fleet.connect("dev", server.context)
        fleet.sync_app(REFUSED, expect=1)
        for _ in range(3):
            assert "the rollback failed" in fleet.sync_app(greeting="mended", expect=1).errors
        fleet.sync()
    assert (dev.greeting(), dev.history()[1:]) == ("mended", ["failed", "deployed"])


def test_deletion_waits_while_a_neighbours_render_fails_for_a_passing_reason(fleet, dev):
    fleet.conditions.timers["gitsync.rules.deletion_guards._LOOK_AGAIN"] = 0.2
    fleet.profile(fleet.release("a", objects=[config_map("moved")]))
    fleet.sync()
    uid, out_of_memory = dev.uid("moved"), fleet.folder / "out-of-memory"
    out_of_memory.touch()
    helm = fleet.folder / "flaky-helm"
    helm.write_text(f"""#!/bin/bash
[[ -e {out_of_memory} && "$*" = *"-- b "* ]] && kill -9 $$
exec {fleet.env["GITSYNC_HELM"]} "$@"
""")
    helm.chmod(0o755)
    fleet.profile(fleet.release("a"), fleet.release("b", objects=[config_map("moved")]))
    commit, daemon = fleet.push(), fleet.daemon("--helm", helm)
    daemon.settles(commit, {"dev/a": "neighbour-unknown", "dev/b": "failed"})
    daemon.says(f"waits to delete ConfigMap/moved until it is known what {fleet.name}/b needs: helm .* was killed")
    out_of_memory.unlink()
    daemon.settles(commit)
    assert (dev.uid("moved"), dev.holder("moved")) == (uid, "b")


@pytest.mark.parametrize("away", ["chart", "values"])
def test_deletion_waits_while_a_neighbours_input_is_away_unless_that_is_paused(fleet, dev, away):
    fleet.sync_app(config_map("moved"))
    with gateway(fleet.folder, dev.plane, failing(lambda request: "/private" in request.path, times=99)) as server:
        fleet.connect("dev", server.context)
        chart = {"repo": f"http://127.0.0.1:{free_port()}", "name": "app", "version": "1.0.0"}
        inputs = {"chart": chart} if away == "chart" else {"valuesFrom": [{"secret": "private"}]}
        fleet.profile(fleet.release(), fleet.release("taker", **inputs))
        assert "wait neighbour-unknown app" in fleet.sync(expect=1).steps and dev.uid("moved")
        fleet.control("pause", fleet.key("taker"), "--reason=it can wait", expect=None)
        assert "upgrade values-changed app" in fleet.sync(expect=None).steps


def test_deletions_wait_for_a_record_that_cannot_be_decoded_and_name_it(fleet, dev):
    others = fleet.release("damaged"), fleet.release("unrelated")
    fleet.profile(fleet.release(objects=[config_map("dropped")]), fleet.release("leaves"), *others)
    fleet.sync()
    record = "sh.helm.release.v1.damaged.v1"
    whole = dev.get(record, "secrets")["data"]
    dev.patch(record, {"data": {"release": "AAAA"}}, "secrets")
    fleet.profile(fleet.release(), others[0], fleet.release("unrelated", "goes on"))
    named = f"Secret/{record} cannot be decoded"
    delayed = {step["name"]: step["verified"] for step in fleet.plan().json["steps"] if named in step.get("after", "")}
    assert delayed == {"app": "render", "leaves": "render"}
    waits = [step for step in fleet.sync(expect=3).json["steps"] if step["code"] == "neighbour-unknown"]
    assert [step["name"] for step in waits if named in step["reason"]] == ["app", "leaves"]
    assert dev.uid("dropped") and dev.uid("leaves") and dev.greeting("unrelated") == "goes on"
    dev.patch(record, {"data": whole}, "secrets")
    fleet.sync()
    assert not (dev.uid("dropped") or dev.uid("leaves"))


@pytest.mark.parametrize("greeting", ["good", "mended"])
def test_what_a_rollback_leaves_in_doubt_is_deleted_once_that_is_over(fleet, dev, greeting):
    fleet.profile(fleet.release(greeting="good"), damaged := fleet.release("damaged"))
    fleet.sync()
    record = "sh.helm.release.v1.damaged.v1"
    whole = dev.get(record, "secrets")["data"]
    dev.patch(record, {"data": {"release": "AAAA"}}, "secrets")
    fleet.profile(fleet.release(greeting="bad", objects=[config_map("added"), REFUSED]), damaged)
    assert "repair rollback app" in fleet.sync(expect=1).steps and dev.greeting() == "good"
    fleet.profile(fleet.release(greeting=greeting), damaged)
    assert fleet.sync(expect=3).steps == ["wait neighbour-unknown app"] and dev.uid("added")
    dev.patch(record, {"data": whole}, "secrets")
    fleet.sync()
    assert (dev.greeting(), dev.uid("added")) == (greeting, None)


def test_deletion_does_not_wait_for_a_neighbour_whose_chart_is_at_fault(fleet, dev):
    fleet.sync_app(config_map("dropped"))
    nameless = config_map("") | {"metadata": {"labels": {"a": "b"}}}
    fleet.profile(fleet.release(), fleet.release("bad", objects=[nameless]))
    assert "upgrade values-changed app" in fleet.sync(expect=1).steps and dev.uid("dropped") is None


def test_drift_repair_stops_when_the_lease_is_lost(fleet, dev):
    names = "first", "second", "third"
    fleet.sync_app(*(config_map(name, a="git") for name in names), drift="correct")
    for name in names:
        dev.patch(name, {"data": {"a": "edited"}})

    def lose_the_lease_at_the_first_write(request):
        if (
            "force=true" in request.path
            and request.path.partition("?")[0].endswith(names)
            and "dryRun" not in request.path
        ):
            spec = {"holderIdentity": "another", "leaseDurationSeconds": 3600}
            dev.patch(f"gitsync-{fleet.name}", {"spec": spec}, "leases", "kube-system")
            daemon.says("standing by")

    with gateway(fleet.folder, dev.plane, lose_the_lease_at_the_first_write) as server:
        fleet.connect("dev", server.context)
        daemon = fleet.daemon()
        daemon.says("Lease was lost")
    assert sorted(dev.get(name)["data"]["a"] for name in names) == ["edited", "edited", "git"]


def test_pause_stands_that_is_given_while_another_command_clears_the_expired_one(fleet, dev):
    fleet.profile(fleet.release(), fleet.release("other"))
    fleet.sync()
    fleet.control("pause", fleet.key(), "--reason=old", "--for=1h")
    stored = dev.get(name := f"gitsync-{fleet.name}.controls", namespace="kube-system")["data"]
    expired = {key: text.replace('"until":', '"until":1,"was":') for key, text in stored.items()}
    dev.patch(name, {"data": expired}, namespace="kube-system")
    direct = {"KUBECONFIG": str(fleet.folder / "direct")}
    (fleet.folder / "direct").write_text(fleet.kubeconfig.read_text())

    def pause_again_just_before_the_write(request):
        if request.method == "PATCH" and name in request.path and dev.controls()[0]["reason"] == "old":
            fleet.control("pause", fleet.key(), "--reason=new", **direct)

    with gateway(fleet.folder, dev.plane, pause_again_just_before_the_write) as server:
        fleet.connect("dev", server.context)
        fleet.control("pause", fleet.key("other"), "--reason=another")
    assert sorted(control["reason"] for control in dev.controls()) == ["another", "new"]
