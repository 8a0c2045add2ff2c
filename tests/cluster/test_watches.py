"""The one thread that reads all watches, on a real API server."""

import contextlib
import threading
from queue import SimpleQueue

import pytest

from gitsync.kube import watches
from gitsync.kube.api import Api, KubeError
from gitsync.kube.watches import LastingWatch, Subject
from tests.support.gateway import gateway
from tests.support.waiting import eventually


@pytest.fixture
def follow(dev):
    """Starts a watch of the test's ConfigMaps, and returns the queue that gets their names, or its error."""
    dev.ensure_namespace()

    def start(api=dev.api, heard=lambda _: None, **how):
        told = SimpleQueue()
        subject = Subject(
            api, dev.path("configmaps"), {}, lambda e: heard(e) or told.put(e["object"]["metadata"]["name"]), **how
        )
        ending.callback(LastingWatch(subject, dev.api.list(subject.path, "")[1], told.put).stop)
        return told

    with contextlib.ExitStack() as ending:
        yield start


def test_many_watches_have_no_thread_each_and_get_an_event_of_any_size(dev, follow):
    queues = [follow() for _ in range(40)]
    dev.create("configmaps", "large", data={"text": "\N{SNOWMAN}" * 300_000})
    assert [told.get(timeout=60) for told in queues] == ["large"] * 40
    eventually(lambda: [thread.name for thread in threading.enumerate() if "watch" in thread.name] == ["watches"])


@pytest.mark.parametrize("plain", [False, True])
def test_watch_goes_on_where_the_last_one_ended_and_says_when_it_is_cut_off(dev, follow, tmp_path, monkeypatch, plain):
    monkeypatch.setattr(watches, "_SECONDS", (2, 2))
    with gateway(tmp_path, dev.plane, plain=plain) as server:
        server.intercept = lambda request: request.headers.add_header("Authorization", token) if plain else None
        token = f"Bearer {dev.plane.context['user']['token']}"
        told = follow(api := Api(server.context))
        for number in range(3):
            eventually(lambda number=number: sum(request.is_watch for request in server.requests) > number)
            dev.create("configmaps", f"map-{number}")
        assert [told.get(timeout=60) for _ in range(3)] == ["map-0", "map-1", "map-2"]
        server.intercept = lambda _: (500, {}, {})
        api.give_up()
        assert isinstance(told.get(timeout=60), KubeError)


def test_slow_listener_delays_no_other_watch(dev, follow):
    goes_on = threading.Event()
    slow, quick = follow(heard=lambda _: not goes_on.wait(60), is_slow=lambda _: True), follow()
    for name in ("first", "second"):
        dev.create("configmaps", name)
        assert quick.get(timeout=60) == name
    goes_on.set()
    assert [slow.get(timeout=60), slow.get(timeout=60)] == ["first", "second"]
