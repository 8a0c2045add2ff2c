"""The whole engine on a real cluster, with a clock that we move. Whatever wakes a key, its back-off holds."""

import time

import psutil
import pytest

from gitsync.engine.engine import Engine
from gitsync.kube.config import Kubeconfig
from gitsync.release import helm
from gitsync.sandbox.node import HOLD
from gitsync.settings import load_settings
from tests.support.clock import ManualClock
from tests.support.cluster import REFUSED, job
from tests.support.waiting import eventually


class SteppedEngine:
    def __init__(self, fleet):
        flags = {"repo": fleet.url, "cache_dir": fleet.cache, "helm": fleet.env["GITSYNC_HELM"], "resync": "24h"}
        self.clock, self._fleet = ManualClock(time.time() - 60), fleet  # behind, so that each real fetch is fresh
        self.engine = Engine(load_settings(None, flags), Kubeconfig(str(fleet.kubeconfig)), clock=self.clock)
        self.engine.start()

    def writes_after(self, seconds):
        """Moves the clock, wakes the key as its own watch events would, and returns the helm runs that followed."""
        self.clock.now += seconds
        self.engine.scheduler.cluster_changed("dev", (self._fleet.name, "app"))
        eventually(self.engine.quiet)
        return self._fleet.helm_writes()


@pytest.fixture
def start(fleet):
    started = []
    yield lambda: started.append(SteppedEngine(fleet)) or started[0]
    for stepped in started:
        stepped.engine.stop()


def test_uninstall_whose_hook_fails_is_tried_after_2_4_and_8_seconds(fleet, dev, start):
    hook = REFUSED | {"metadata": {"name": "hook", "annotations": {"helm.sh/hook": "pre-delete"}}}
    fleet.profile(fleet.release(values={"objects": [hook]}))
    fleet.sync()
    fleet.profile()
    fleet.push()
    fleet.helm_writes()
    stepped = start()
    assert stepped.writes_after(0) == ["uninstall app"]
    for delay in (2, 4, 8):
        assert stepped.writes_after(delay - 0.5) == []
        assert stepped.writes_after(0.5) == ["uninstall app"]
    assert dev.uid()


def test_upgrade_whose_helm_is_killed_is_rolled_back_and_backs_off(fleet, dev, start):
    fleet.profile(fleet.release(greeting="good"))
    fleet.sync()
    fleet.profile(fleet.release(greeting="new", values={"hooks": "post-upgrade"}))
    fleet.push()
    fleet.helm_writes()
    stepped = start()
    eventually(dev.held_hook)
    (helm,) = (child for child in psutil.Process().children() if child.name() == "helm")
    helm.kill()
    assert stepped.writes_after(0) == ["rollback app", "upgrade app"]
    assert (dev.greeting(), dev.history()) == ("good", ["superseded", "failed", "deployed"])
    assert "was killed" in dev.ledger_entry()["failure"]["message"]
    assert stepped.writes_after(29) == []
    with fleet.hooks_finishing(dev):
        assert stepped.writes_after(1) == ["upgrade app"]
    assert dev.greeting() == "new"


def test_helm_has_time_for_each_of_many_hooks(fleet, dev, start, monkeypatch):
    """Each hook is well within `timeout`, and together they outlast what helm gets for a chart without any."""
    monkeypatch.setattr(helm, "_TO_SPARE", -3 * 60 + 3)
    names = [f"h{number}" for number in range(14)]
    held = {"helm.sh/hook": "pre-install", HOLD: "true"}
    pods = [{"apiVersion": "v1", "kind": "Pod", "spec": job("")["spec"]["template"]["spec"]} for _ in names]
    hooks = [
        pod | {"metadata": {"name": f"{name}-hook", "annotations": held}} for name, pod in zip(names, pods, strict=True)
    ]
    fleet.profile(fleet.release(objects=hooks, timeout="60s"))
    fleet.push()
    stepped = start()
    eventually(lambda: dev.held_hook("h0"))
    time.sleep(3.5)
    with fleet.hooks_finishing(dev, names=names):
        assert stepped.writes_after(0) == ["install app"]
    assert dev.history() == ["deployed"]
