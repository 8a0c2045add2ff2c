"""Charts from registries and repositories, running in clusters."""

import shutil

import pytest

from tests.support import servers


def test_range_over_v_prefixed_oci_tags_gives_helms_answer_on_every_cluster(fleet, dev, planes):
    prod, publisher = fleet.cluster("prod", planes(1)), servers.Publisher(fleet)
    with servers.registry() as host:
        for version in ("1.2.0", "v1.10.0", "v1.9.0", "1.11.0-rc.1", "2.0.0"):
            publisher.push(host, version)
        chart = f"oci://{host}/charts/app"
        helms = publisher.helm("show", "values", chart, "--version", "1.x", "--plain-http")
        fleet.profile(fleet.release(chart={"oci": chart, "version": "1.x", "plainHttp": True}))
        fleet.sync()
    assert dev.greeting() == prod.greeting() and f'"{dev.greeting()}"' in helms
    assert fleet.helm_calls().count(f"pull {chart}") == 1


def test_later_version_arrives_with_a_resync_and_an_outage_changes_nothing(fleet, dev):
    publisher = servers.Publisher(fleet)
    publisher.package("1.0.0")
    with servers.web(publisher.folder) as server:
        fleet.profile(fleet.release(chart={"repo": server.url, "name": "app", "version": "1.x"}))
        daemon = fleet.daemon("--resync", "1s")
        daemon.settles(fleet.push())

        server.down = True
        daemon.says(f"ERROR +cannot pull {server.url} app 1.x.*stale")
        assert daemon.states() == {"dev/app": "synced"}
        assert fleet.plan(expect=1).steps == ["error bad-release app"]  # with no earlier answer to go on

        publisher.package("1.1.0")
        server.down = False
        daemon.says("upgrade done .* chart changed, 1.0.0 -> 1.1.0")
    assert (dev.greeting(), len(dev.history())) == ("1.1.0", 2)


@pytest.mark.parametrize("used_as", ["chart", "dependency"])
def test_version_that_is_published_again_does_not_go_back_and_forth(fleet, dev, used_as):
    publisher = servers.Publisher(fleet)
    publisher.package("1.0.0")
    with servers.web(publisher.folder) as server:
        chart = {"repo": server.url, "name": "app", "version": "1.0.0"}
        if used_as == "dependency":
            needs = {"name": "app", "repository": server.url, "version": "1.0.0"}
            chart = "charts/parent"
            fleet.write(
                f"{chart}/Chart.yaml", {"apiVersion": "v2", "name": "p", "version": "1.0.0", "dependencies": [needs]}
            )
        fleet.profile(fleet.release(chart=chart))
        fleet.sync()
        shutil.copytree(fleet.cache, fleet.folder / "also-warm")
        publisher.package("1.0.0", greeting="again")

        cold = fleet.sync("--cache-dir", fleet.folder / "cold")
        assert cold.steps == ["upgrade chart-changed app"]
        assert ("published again" in cold.warnings) == (used_as == "chart")  # an edit of the parent looks the same
        for warm in (fleet.plan("--cache-dir", fleet.folder / "also-warm"), fleet.sync()):
            assert warm.steps == [] and "published again" in warm.warnings
    assert (fleet.sync().steps, dev.greeting(), len(dev.history())) == ([], "again", 2)
