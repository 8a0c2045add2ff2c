"""Notifications, through the real Apprise to a webhook on loopback."""

import pytest

from gitsync.rules.backoff import Schedule
from gitsync.sandbox.controlplane import free_port
from tests.support import forges
from tests.support.cluster import REFUSED, VOLUMES, volume
from tests.support.gateway import gateway


@pytest.fixture
def chat():
    with forges.stand_in() as server:
        yield server


@pytest.fixture
def start(fleet, chat):
    """Beside the chat there is a service that is down, with a password."""
    fleet.conditions.timers |= {"gitsync.status.notifier._QUIET": 1.5, "gitsync.status.notifier._BLIP": 1}
    file = fleet.folder / "notify"
    file.write_text(f"json://bot:hunter2@127.0.0.1:{free_port()}/\r\n{chat.url.replace('http', 'json')}/chat\r\n")
    return lambda *flags: fleet.daemon("--notify-file", file, "--public-url=https://gitsync.example.com", *flags)


def titles(chat):
    return [message["title"].partition(": ")[2] for message in chat.messages]


def test_one_message_for_a_failure_however_many_clusters_retries_and_replicas(fleet, planes, chat, start):
    clusters = [fleet.cluster(name, planes(n)) for n, name in enumerate(("eu", "us"))]
    fleet.sync_app()
    chat.faults.append((503,))
    daemons = [start()]
    daemons[0].settles()  # so one replica has both clusters, and sees them fail together
    daemons.append(start())
    fleet.profile(fleet.release(objects=[REFUSED]))
    bad = fleet.push("Ping <!channel> @here at https://evil.example.com/x", "Mallory")
    daemons[0].until(lambda: chat.messages)
    (message,) = chat.messages
    assert (titles(chat), message["type"]) == ([f"{fleet.name}/app failed on eu, us"], "failure")
    text, link = message["message"].rsplit("\n", 1)
    assert link == f"https://gitsync.example.com/#{fleet.key(cluster='eu')}" and bad[:7] in text and "Mallory" in text
    assert not any(active in text for active in ("<!", "@here", "://", "example.com"))

    fleet.control("retry", "*")
    daemons[0].until(lambda: all(len(cluster.history()) >= 5 for cluster in clusters))
    for daemon in daemons:
        daemon.stop()
    daemon = start()
    daemon.settles(states={"eu/app": "backoff", "us/app": "backoff"})
    fleet.profile(fleet.release())
    fleet.push()
    daemon.until(lambda: len(chat.messages) > 1)
    assert titles(chat)[1:] == [f"{fleet.name}/app has recovered on eu, us"]
    assert "is not delivered" in daemons[0].log and "hunter2" not in daemons[0].log


def test_message_that_was_not_delivered_when_the_daemon_stopped_is_sent_by_the_next(fleet, dev, chat, start):
    fleet.sync_app()
    fleet.sync_app(REFUSED, expect=1)
    chat.faults += [(503,)] * 100
    daemon = start()
    daemon.says("is not delivered", 2)
    daemon.stop()
    chat.faults.clear()
    start().until(lambda: titles(chat) == [f"{fleet.name}/app failed on dev"])


def test_message_that_is_never_taken_is_given_up(fleet, dev, chat, start):
    fleet.conditions.timers["gitsync.status.notifier._RETRY"] = Schedule(0.01, 0.01)
    fleet.sync_app(REFUSED, expect=1)
    chat.faults += [(503,)] * 100
    start().says(f"is given up: .*{fleet.name}/app failed", 2)
    assert len(chat.faults) == 100 - 8


def test_hold_drift_and_ill_health_are_told_and_so_is_their_end(fleet, dev, chat, start):
    others = fleet.release("drifts", values={"image": "web"}), fleet.release("ill", values={"image": "web"}, wait=False)
    fleet.profile(fleet.release(objects=[volume()], wait=False), *others)
    fleet.sync()
    dev.patch("data", {"status": {"phase": "Bound"}}, VOLUMES)
    fleet.profile(
        fleet.release(), others[0], fleet.release("ill", values={"image": "broken"}, wait=False, timeout="1s")
    )
    fleet.push()
    dev.patch("drifts", {"data": {"greeting": "edited"}})
    daemon = start("--resync=2s")
    told = {f"{fleet.name}/{what} on dev" for what in ("app is held", "drifts has drifted", "ill is unhealthy")}
    daemon.until(lambda: told <= set(titles(chat)))

    fleet.settings(allowDelete=[{"release": fleet.key(), "objects": ["PersistentVolumeClaim/data"]}])
    fleet.profile(fleet.release(), *others)
    fleet.push()
    dev.patch("drifts", {"data": {"greeting": "default"}})

    def recovered():
        return " ".join(message["message"] for message in chat.messages if message["type"] == "success")

    daemon.until(lambda: all(f"/{name} has recovered" in recovered() for name in ("app", "drifts", "ill")))


def test_only_cluster_going_down_is_told_and_so_is_its_return(fleet, dev, chat, start):
    fleet.sync_app()
    with gateway(fleet.folder, dev.plane) as server:
        fleet.connect("dev", server.context)
        daemon = start()
        daemon.settles()
        server.intercept = lambda request: (500, {}, {})
        daemon.until(lambda: titles(chat) == ["the cluster dev is down"])
        server.intercept = lambda request: None
        daemon.until(lambda: titles(chat)[1:] == ["the cluster dev has recovered"])


@pytest.mark.parametrize("begins_at", ["GET", "POST"], ids=["while it is planned", "while helm runs"])
def test_outage_that_breaks_a_step_is_told_as_an_outage_before_the_next_heartbeat(fleet, dev, chat, start, begins_at):
    fleet.conditions.timers["gitsync.engine.cluster_watch.RENEW_EVERY"] = 30
    fleet.sync_app()
    fleet.profile(fleet.release(values={"greeting": "new"}))
    fleet.push()
    with gateway(fleet.folder, dev.plane) as server:

        def go_down(request):
            if request.method == begins_at and f"/namespaces/{fleet.name}/secrets" in request.path:
                server.intercept = lambda request: (500, {}, {})
                return server.intercept(request)
            return None

        server.intercept = go_down
        fleet.connect("dev", server.context)
        start().until(lambda: chat.messages)
        assert titles(chat) == ["the cluster dev is down"]


@pytest.mark.parametrize(("content", "cause"), [("", "names no service"), ("slakc://hunter2", "cannot use")])
def test_configuration_that_apprise_cannot_use_is_refused_without_being_quoted(fleet, content, cause):
    (file := fleet.folder / "notify").write_text(content)
    result = fleet.gitsync("run", "--repo", fleet.url, "--notify-file", file, expect=1)
    assert cause in result.err and "hunter2" not in result.err
