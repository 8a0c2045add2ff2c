"""The page, in a real browser."""

import operator
import os
import re

from selenium.webdriver import ActionChains, Keys

from gitsync.base import goyaml
from gitsync.sandbox.controlplane import free_port
from tests.support.browser import PHONE, Page
from tests.support.cluster import REFUSED
from tests.support.waiting import eventually

SOAKING = [{"selector": "env=staging", "soak": "1h"}, {"selector": "env=prod"}]


def test_page_says_which_candidate_each_wave_runs_and_its_command_names_one(fleet, two, browser):
    def push(image):
        rollout = [{"selector": "env=staging"}, {"selector": "env=prod", "approve": True}]
        fleet.profile(fleet.release(values={"image": image}), rollout=rollout)
        daemon.settles(commit := fleet.push(), {"prod/app": "needs-promotion"})
        return commit[:7]

    fleet.push()
    daemon = fleet.daemon()
    first, second, third = push("web:1"), push("web:2"), push("web:3")
    fleet.control("promote", "prod", "--commit", first)
    page = Page(browser, daemon)
    page.until(lambda: f"wave 1 runs {third}; wave 2 runs {first}, awaits {third}, {second}" in page.text("#rollouts"))
    page.find("#grid button").click()
    page.until(
        lambda: all(
            text in page.text("#detail") for text in ("web:1", f"promote --commit {third}", f"{second} (passed)")
        )
    )


def test_page_puts_problems_first_keeps_text_as_text_and_updates_itself(fleet, dev, browser):
    markup = "<img src=x onerror=alert(1)>"
    fleet.profile(fleet.release("a-fine"), fleet.release("z-broken", chart=f"charts/{markup}"))
    (token := fleet.folder / "token").write_text("letmein")
    fleet.push(markup)
    daemon = fleet.daemon("--token-file", token)
    page = Page(browser, daemon, login="anyone:letmein@")
    page.until(lambda: page.each("#grid button", "className") == ["failed", "synced"])
    page.find("#grid button").click()
    page.until(lambda: all(markup in page.text(part) for part in ("#detail", "#problems", "#events")))
    assert page.each("img") == [] and len(page.each("#problems > li")) == 1

    fleet.profile(fleet.release("a-fine"), fleet.release("z-broken"))
    fleet.push()
    page.until(lambda: page.each("#grid button", "className") == ["synced", "synced"])
    page.until(lambda: page.each("#attention", "hidden") == [True] and "install done" in page.text("#events"))


def test_standby_shows_what_the_leader_shows_and_the_history_outlasts_a_restart(fleet, two, browser):
    fleet.sync_app(greeting="before")
    leader = fleet.daemon()
    leader.until(lambda: all(cluster.lease_holder() for cluster in two))
    standby = fleet.daemon()
    fleet.profile(fleet.release(greeting="after", objects=[REFUSED]), rollout=SOAKING)
    commit = fleet.push("Add a service", "Ada")
    for daemon in (leader, standby):
        daemon.settles(commit, {"staging/app": "backoff", "prod/app": "rollout-stopped"})

    def shown():
        return [[daemon.status()[part] for part in ("releases", "events")] for daemon in (leader, standby)]

    eventually(lambda: operator.eq(*shown()), 60, lambda: "\n".join(map(str, shown())))

    page = Page(browser, standby, f"#{fleet.key(cluster='staging')}")
    assert "1 failed" in page.text("#totals") and "“Add a service” by Ada" in page.text("#problems")
    for command in ("why", "retry"):
        assert f"gitsync {command} {fleet.key(cluster='staging')} --repo {fleet.url}" in page.text("#detail")
    page.until(lambda: 'data.greeting: "before" -> "after"' in page.text("#history"))
    assert "rollback to revision 1" in page.text("#history") and "upgrade failed" in page.text("#events")
    assert re.search(r"\d\d:\d\d:\d\d", page.text("#problems")) and not re.search(r"\dT\d", page.text("main"))

    fleet.control("pause", "prod", "--reason", "looking into it")
    page.until(lambda: '"looking into it"' in page.text("#controls"))


def test_broken_file_is_counted_and_nothing_untrue_is_said(fleet, two, browser):
    fleet.sync_app()
    daemon = fleet.daemon()
    page = Page(browser, daemon, f"#{fleet.key(cluster='staging')}")
    page.until(lambda: "Equal to Git." in page.text("#detail"))
    for file, shown in (
        ("fleet.yaml", lambda: "cannot be read" in page.text("#commit") and "Equal to Git" not in page.text("main")),
        ("profiles/base.yaml", lambda: "synced" not in page.text("#totals") and "Equal" not in page.text("main")),
        ("clusters/prod.yaml", lambda: "clusters/prod.yamlcannot be read" in page.text("#grid")),
    ):
        sound = (fleet.work / file).read_text()
        fleet.write(file, "[")
        fleet.push()
        page.until(lambda file=file, shown=shown: file in page.text("#problems") and shown())
        assert "1 error" in page.text("#totals") and browser.title.startswith("1 error")
        fleet.write(file, sound)


def test_link_opens_on_its_release_or_says_why_not(fleet, dev, browser):
    fleet.profile(fleet.release("a"), fleet.release("b"))
    fleet.sync()
    daemon = fleet.daemon()
    browser.set_window_size(*PHONE)
    page = Page(browser, daemon, f"#{fleet.key('a')}")
    assert page.text("#chosen") == fleet.key("a") and page.is_on_screen("#chosen")
    assert page.fits_its_window()
    for fragment, said in (
        (fleet.key("b"), "Wanted by"),
        (fleet.key("c"), "No profile wants such a release on dev"),
        (fleet.key(cluster="mars"), "no cluster “mars”"),
        ("100%", "names no release"),
    ):
        page.run("location.hash = arguments[0]", fragment)
        page.until(lambda said=said: said in page.text("#detail"))
        assert page.text("#chosen") == fragment and page.is_on_screen("#chosen")
    assert "names no release" in Page(browser, daemon, "#100%").text("#detail")


def test_large_fleet_folds_filters_is_one_tab_stop_and_has_one_block_for_its_holds(fleet, two, browser):
    names = [f"app-{number}" for number in range(23)]
    fleet.profile(*map(fleet.release, names), selector="env")
    fleet.sync()
    dead = [f"edge-{number}" for number in range(28)]
    for name in dead:
        fleet.connect(name, {"cluster": {"server": f"https://127.0.0.1:{free_port()}"}, "user": {"token": "x"}})
        fleet.cluster(name, labels={"tier": "edge"})
    fleet.profile(*map(fleet.release, names), name="edge", selector="tier=edge")
    fleet.profile(*(fleet.release(name, "new") for name in names), selector="env", rollout=SOAKING)
    fleet.profile(fleet.release("zz", objects=[REFUSED], retries=0), name="bad", selector="env=prod")
    fleet.settings(allowDelete=["elsewhere/old/one"])
    fleet.push("Greet anew", "Ada")
    daemon = fleet.daemon()
    daemon.until(
        lambda: (
            list(daemon.states().values()).count("soak") == 23 and daemon.states()["prod/zz"] == "retries-exhausted"
        ),
        120,
    )
    page = Page(browser, daemon, f"#{fleet.key('app-1', 'prod')}")
    keep_pictures(browser, "rollouts")
    assert "/zz" in page.each("#problems > li")[0] and "28 clusters cannot be seen" in page.each("#problems > li")[1]
    (rollouts,) = page.each("#rollouts > li summary")
    assert "23 releases in wave 2 of 2" in rollouts

    page.find("#filter").send_keys("env=staging")
    assert page.each("tbody th") == ["staging"] and page.each("#attention", "hidden") == [True]
    page.find("#filter").send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.BACKSPACE)
    assert page.each("#grid button", "tabIndex").count(0) == 1
    page.run("arguments[0].focus()", page.find(f'#grid [data-key="{fleet.key("app-0", "edge-0")}"]'))
    ActionChains(browser).send_keys(Keys.DOWN, Keys.RIGHT, Keys.ENTER).perform()
    assert page.focus == page.text("#chosen") == fleet.key("app-1", "edge-1")

    fleet.profile(name="base", selector="env")
    fleet.push()
    page.until(lambda: "these 46 holds" in page.text("#approvals"))
    keep_pictures(browser, "holds")
    block = page.text("#approvals pre")
    page.run("getSelection().selectAllChildren(arguments[0])", page.find("#approvals pre"))
    commit = fleet.push()
    page.until(lambda: commit[:7] in page.text("#commit"))
    assert page.run("return getSelection().getRangeAt(0).toString()") == block and page.focus == fleet.key(
        "app-1", "edge-1"
    )

    fleet.write("fleet.yaml", f"apiVersion: gitsync.dev/v1\nname: {fleet.name}\n{block}")
    assert "elsewhere/old/one" in goyaml.typed(goyaml.parse(block)[0])["allowDelete"]
    fleet.push()
    daemon.until(lambda: not any(name.startswith(("staging/", "prod/app")) for name in daemon.states()), 120)


def test_page_says_since_when_it_is_out_of_date_and_why(fleet, dev, browser):
    fleet.sync_app()
    (token := fleet.folder / "token").write_text("letmein")
    daemon = fleet.daemon("--token-file", token)
    page = Page(browser, daemon, login="anyone:letmein@")
    page.run("document.querySelector('main').style.minHeight = '5000px'; scrollTo(0, 3000)")
    token.write_text("rotated")
    page.until(lambda: "refuses this page's token" in page.text("#offline") and "Not signed in" in browser.title)
    daemon.stop()
    page.until(lambda: "does not answer since" in page.text("#offline") and "No answer since" in browser.title)
    assert page.run("return scrollY") > 1000 and page.is_on_screen("#offline")


def keep_pictures(browser, name):
    """For a person to look at: set PAGE_PICTURES to a folder."""
    if folder := os.environ.get("PAGE_PICTURES"):
        size = browser.get_window_size()
        browser.save_screenshot(f"{folder}/{name}.png")
        browser.set_window_size(*PHONE)
        browser.save_screenshot(f"{folder}/{name}-phone.png")
        browser.set_window_size(size["width"], size["height"])
