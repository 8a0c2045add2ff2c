"""The jobs of the person on call, on the page in a real browser."""

import time
from datetime import UTC, datetime

from selenium.webdriver import ActionChains, Keys

from gitsync.sandbox.controlplane import free_port
from gitsync.sandbox.node import CRASH_AFTER
from tests.support.browser import PHONE, Page
from tests.support.cluster import REFUSED, config_map, volume
from tests.support.hub import Hub
from tests.support.journal import Journal
from tests.support.workloads import annotate_pods, web

WAVES = [{"selector": "env=staging"}, {"selector": "env=prod"}]


def test_is_it_healthy_right_now(fleet, dev, browser):
    fleet.profile(fleet.release("a", objects=[web("a", "shop:1")]), fleet.release("b", objects=[web("b")]))
    fleet.sync()
    page = Page(browser, fleet.daemon(), f"#{fleet.key('a')}")
    page.until(lambda: page.each("#health li") == ["♥ 2 healthy"])
    assert "♥ healthy" in page.text("#detail") and "shop:1" in page.text("#detail")

    annotate_pods(dev, {CRASH_AFTER: "0s"}, "app=a")
    page.until(lambda: page.each("#health li") == ["♥ 1 unhealthy", "♥ 1 healthy"] and "exited" in page.text("#cause"))
    assert "pod a-" in page.text("#cause") and "pod a-" in page.text("#problems") and "1 unhealthy" in browser.title
    for health, name in (("healthy", "b"), ("unhealthy", "a")):
        page.find(f'#health [data-filter="{health}"]').click()
        assert page.each("#filter", "value") == [health] and page.each("thead th span") == [f"{fleet.name}/{name}"]


def test_why_is_this_not_ready(fleet, dev, browser):
    fleet.profile(fleet.release(objects=[web(image="broken")], failEarly=False))
    fleet.push()
    page = Page(browser, fleet.daemon())
    page.until(lambda: "not ready" in page.text("#problems .badge") and "cannot pull" in page.text("#problems"))
    page.find("#problems a").click()
    ((does, command),) = page.commands("#detail").items()
    assert "changes nothing" in does and "cannot pull the image broken" in fleet.gitsync(*command, expect=3).out


def test_paused_release_says_so_and_its_command_undoes_that(fleet, dev, browser):
    fleet.profile(fleet.release("a"), fleet.release("b"))
    fleet.sync()
    fleet.control("pause", "dev", "--reason", "a failover")
    page = Page(browser, fleet.daemon(), f"#{fleet.key('a')}")
    page.until(lambda: "It is paused by admin" in page.text("#detail") and page.each("#grid button") == ["‖ 1.0.0"] * 2)
    assert '"a failover"' in page.text("#detail") and "2 paused" in page.text("#totals")

    for part, left in (("#detail", "1 paused"), ("#controls", "")):
        ((does, command),) = page.commands(part).items()
        assert "whatever Git wants" in does
        fleet.gitsync(*command)
        page.until(lambda left=left: page.text('#totals [data-filter="paused"]').lstrip("‖ ") == left)
    assert page.each("#ordered", "hidden") == [True]


def test_folded_controls_say_only_what_is_true_of_each(fleet, dev, browser):
    fleet.profile(*map(fleet.release, "ab"))
    fleet.sync()
    fleet.profile(fleet.release("a"), fleet.release("b", "two"))
    fleet.sync()
    fleet.profile(fleet.release("a", "three"), fleet.release("b", "three"))
    fleet.sync()
    fleet.control("rollback", "dev", "--reason", "bad")
    fleet.control("pause", fleet.key("a"), "--reason", "wait", "--for", "1h")
    fleet.control("pause", fleet.key("b"), "--reason", "wait")
    page = Page(browser, fleet.daemon())
    page.until(lambda: len(page.each("#controls summary")) == 2)
    assert not any(word in page.text("#controls summary") for word in ("until", "revision"))
    for name, revision, ends in (("a", 1, True), ("b", 2, False)):
        rollback, pause = sorted((one for one in page.each("#controls details li") if f"/{name}:" in one), reverse=True)
        assert f"to revision {revision} " in rollback and ("until" in pause) == ends


def test_command_behind_a_failed_canary_says_that_it_overrides_the_failure(fleet, two, browser):
    fleet.sync_app(values={"image": "web:1"})
    fleet.profile(fleet.release(values={"image": "web:1"}, objects=[REFUSED]), rollout=WAVES)
    daemon = fleet.daemon()
    daemon.settles(fleet.push(), {"staging/app": "backoff", "prod/app": "rollout-stopped"})
    page = Page(browser, daemon, f"#{fleet.key(cluster='prod')}")
    ((does, command),) = page.commands("#detail").items()
    assert command[0] == "promote" and "overrides the failure" in does
    page.until(lambda: "web:1 · 1 failed" in page.each("#waves li")[0])
    page.find("#waves a").click()
    assert page.text("#chosen") == fleet.key(cluster="staging")


def test_approval_works_as_pasted_where_allow_delete_is_empty(fleet, dev, browser):
    settings = f"apiVersion: gitsync.dev/v1\nname: {fleet.name}\nallowDelete:\n"
    fleet.write("fleet.yaml", settings)
    fleet.sync_app(volume(), wait=False)
    fleet.profile()
    daemon = fleet.daemon()
    daemon.settles(fleet.push(), {"dev/app": "protected-objects"})
    fleet.write("fleet.yaml", settings + Page(browser, daemon).text("#approvals pre"))
    daemon.settles(fleet.push())
    assert dev.history() == []


def test_standby_that_takes_over_keeps_the_events_and_so_does_a_restart(fleet, dev, browser):
    fleet.push()
    leader = fleet.daemon()
    leader.until(dev.lease_holder)
    standby = fleet.daemon()
    fleet.profile(fleet.release())
    leader.settles(fleet.push("Add the app"))
    page = Page(browser, standby)
    page.until(lambda: "install done" in page.text("#events"))
    leader.stop()
    fleet.profile(fleet.release(greeting="two"))
    standby.settles(fleet.push())
    page.until(lambda: page.each("#events b") == ["upgrade done ", "install done "])

    report = f"gitsync-{fleet.name}.report"
    standby.until(lambda: "values changed" in str(dev.get(report, namespace="kube-system")))
    standby.stop()
    page = Page(browser, fleet.daemon())
    page.until(lambda: page.each("#events b") == ["upgrade done ", "install done "])


def test_choice_and_filter_are_in_the_address(fleet, dev, browser):
    fleet.profile(*map(fleet.release, ("cart", "shop")))
    fleet.sync()
    daemon = fleet.daemon()
    daemon.settles()
    browser.set_window_size(*PHONE)
    page = Page(browser, daemon)
    page.find("#filter").send_keys("env=dev shop")
    page.find("#grid button").click()
    shared = browser.current_url.removeprefix(f"{daemon.url}/")
    browser.back()
    page.until(lambda: not page.text("#chosen") and page.each("#filter", "value") == ["env=dev shop"])

    page = Page(browser, daemon, shared)
    assert page.text("#chosen") == fleet.key("shop") and page.each("thead th span") == [f"{fleet.name}/shop"]


def test_focus_is_never_under_a_heading_of_the_grid(fleet, browser):
    for number in range(40):
        fleet.connect(f"c{number}", {"cluster": {"server": f"https://127.0.0.1:{free_port()}"}, "user": {"token": "x"}})
        fleet.cluster(f"c{number}")
    fleet.profile(*(fleet.release(f"app-{number}") for number in range(25)))
    fleet.push()
    daemon = fleet.daemon()
    daemon.until(lambda: list(daemon.states().values()) == ["cluster-unreachable"] * 1000)
    browser.set_window_size(*PHONE)
    page = Page(browser, daemon)
    page.run("arguments[0].focus()", page.find(f'#grid [data-key="{fleet.key("app-24", "c39")}"]'))
    for key in (*[Keys.UP] * 39, *[Keys.LEFT] * 24, *[Keys.DOWN] * 39):
        ActionChains(browser, duration=0).send_keys(key).perform()
        assert page.is_uncovered(browser.switch_to.active_element), page.focus
    assert page.focus == fleet.key("app-0", "c39")


def test_long_revision_is_whole_and_long_names_wrap(fleet, planes, browser):
    cluster, name = "c" * 63, "r" * 53
    fleet.cluster(cluster, planes(0))
    for value in ("old", "new"):
        objects = [config_map("many") | {"data": {f"key{number}": value for number in range(60)}}]
        fleet.profile(fleet.release(name, objects=objects))
        fleet.sync()
    browser.set_window_size(*PHONE)
    page = Page(browser, fleet.daemon(), f"#{fleet.key(name, cluster)}")
    page.until(lambda: page.text("#history").count('"old" -> "new"') == 60)
    page.run("document.getElementById('fleet').append('f'.repeat(63))")
    assert page.fits_its_window() and page.is_on_screen("[data-close]")
    page.find("[data-close]").click()
    assert page.is_uncovered(page.find("#grid button"))


def test_windows_and_discovered_clusters_are_shown(fleet, planes, browser):
    def in_days(days):
        return datetime.fromtimestamp(time.time() + days * 86400, UTC).isoformat()

    hub = Hub(fleet, planes(0))
    hub.add("edge", planes(1).context, {"env": "prod"})
    hub.add("soon", None, {"env": "new"})
    gates = [
        {"name": "over", "closed": {"from": in_days(-2), "until": in_days(-1)}},
        {"name": "new-year", "releases": "shop/*", "closed": {"cron": "0 0 1 1 *", "for": "1s"}},
        {"name": "freeze", "clusters": "env=prod", "closed": {"from": in_days(-1), "until": in_days(1)}},
    ]
    fleet.settings(clustersFrom=[hub.entry], gates=gates)
    fleet.profile(fleet.release(), selector="env=prod")
    daemon = fleet.daemon()
    daemon.settles(fleet.push(), {"edge/app": "window-closed"})
    page = Page(browser, daemon, f"#{fleet.key(cluster='edge')}")
    closed, coming = page.each("#gates li")
    assert "freeze, for all releases on env=prod: changes wait until" in closed
    assert "new-year, for shop/* on all clusters: it closes at" in coming
    assert f"provisioning soon from Cluster {fleet.name}/soon on hub env=new" in page.each("#clusters li")
    assert f"env=prod; from Cluster {fleet.name}/edge on hub" in page.text("#detail")
    assert "although the window is closed" in page.text("#detail")


def test_journal_of_a_release_is_shown_also_once_that_is_gone(fleet, dev, browser):
    Journal(fleet)
    fleet.profile(fleet.release(), fleet.release("other"))
    fleet.push("Add <b>the app</b>", "Ada")
    fleet.sync(push=False)
    fleet.profile(fleet.release("other"))
    fleet.sync()
    daemon = fleet.daemon()
    page = Page(browser, daemon, f"#{fleet.key()}")
    page.until(lambda: len(page.each("#journal b")) == 3)
    steps = [headline for headline in page.each("#journal b") if headline != "labels"]
    assert steps == ["uninstall done, revision 1", "install done, revision 1"]
    assert "“Add <b>the app</b>” by Ada" in page.text("#journal")
    assert [daemon.http(f"/api/v1/journal/{key}").status for key in ("dev/*/*", "mars/a/b")] == [404, 404]
