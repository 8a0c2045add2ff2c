"""A release that another helm is working on is left alone."""

import pytest

from tests.support.waiting import eventually


@pytest.mark.parametrize("verb", ["install", "upgrade"])
def test_release_pending_in_another_process_is_neither_upgraded_nor_uninstalled(fleet, dev, verb):
    fleet.profile(fleet.release())
    if verb == "upgrade":
        fleet.sync()
    dev.ensure_namespace()
    manual = dev.start_helm(verb, "app", fleet.work / "charts/app", "--set", f"hooks=pre-{verb}")
    eventually(dev.held_hook)
    fleet.helm_calls()

    fleet.profile(fleet.release(greeting="new"))
    assert fleet.sync(expect=3).steps == ["wait pending app"]
    fleet.profile()
    assert fleet.sync(expect=None).steps == (["wait pending app"] if verb == "upgrade" else [])
    assert (fleet.helm_calls(), dev.history()[-1]) == ([], f"pending-{verb}")

    dev.finish_hook()
    assert manual.wait() == 0


def test_abandoned_lock_is_lifted_only_after_both_timeouts(fleet, dev):
    manual = dev.start_helm(
        "install", "app", fleet.work / "charts/app", "--create-namespace", "--set", "hooks=post-install"
    )
    eventually(dev.held_hook)
    manual.kill()
    uid = dev.uid()
    fleet.profile(fleet.release(greeting="git"))
    assert fleet.sync("--pending-timeout", "0s", expect=3).steps == ["wait pending app"]
    fleet.profile(fleet.release(greeting="git", timeout="1s", wait=False))
    assert fleet.sync(expect=3).steps == ["wait pending app"]

    expected = ["repair stale-lock app", "install retry app"]
    eventually(lambda: fleet.plan("--pending-timeout", "0s").steps == expected)
    assert fleet.sync("--pending-timeout", "0s").steps == expected
    assert (dev.uid(), dev.greeting(), dev.history()[-1]) == (uid, "git", "deployed")
