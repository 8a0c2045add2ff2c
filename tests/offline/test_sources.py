"""Where charts and fleets come from: repositories, registries, and private Git servers."""

import re

import pytest

from tests.support import servers
from tests.support.cluster import config_map
from tests.support.servers import PASSWORD, USER
from tests.support.tools import program


@pytest.fixture
def publisher(fleet):
    fleet.cluster()
    fleet.profile()
    fleet.push()
    return servers.Publisher(fleet)


def greetings(fleet, *releases, **env):
    """What each release's ConfigMap would hold."""
    fleet.profile(*releases)
    changes = [change for step in fleet.plan("--base", "HEAD", **env).json["steps"] for change in step["changes"]]
    return [field["after"] for change in changes for field in change["fields"] if field["path"] == "data.greeting"]


def assert_nothing_holds_the_password(fleet, *results):
    files = [path for path in (*fleet.cache.rglob("*"), fleet.folder / "command-lines") if path.is_file()]
    assert not [path for path in files if PASSWORD.encode() in path.read_bytes()]
    assert not [result for result in results if PASSWORD in result.out + result.err]


def test_exact_version_is_pulled_once_and_then_needs_no_repository(fleet, publisher):
    publisher.package("1.0.0")
    publisher.package("1.1.0")
    with servers.web(publisher.folder) as server:
        chart = {"repo": server.url, "name": "app", "version": "1.0.0"}
        releases = fleet.release("a", chart=chart), fleet.release("b", chart=chart)
        assert greetings(fleet, *releases) == ["1.0.0"] * 2
        assert server.requests == ["/index.yaml", "/app-1.0.0.tgz"]
        next((fleet.cache / "charts").glob("*.tgz")).write_bytes(b"damaged")
        assert greetings(fleet, *releases) == ["1.0.0"] * 2
    assert greetings(fleet, *releases) == ["1.0.0"] * 2


def test_oci_digest_pins_the_chart(fleet, publisher):
    with servers.registry() as host:
        publisher.push(host, "1.0.0")
        publisher.push(host, "2.0.0")
        digest = servers.run(program("crane"), "digest", f"{host}/charts/app:1.0.0").decode().strip()
        chart = {"oci": f"oci://{host}/charts/app", "digest": digest, "plainHttp": True}
        assert greetings(fleet, fleet.release(chart=chart)) == ["1.0.0"]


@pytest.mark.parametrize("kind", ["repository", "registry"])
def test_remote_dependency_honours_the_lock(fleet, publisher, kind):
    with servers.registry() as host, servers.web(publisher.folder) as server:
        for version in ("1.0.0", "1.1.0", "2.0.0"):
            publisher.push(host, version)
        dependency = {"name": "app", "repository": server.url if kind == "repository" else f"oci://{host}/charts"}
        parent = {"apiVersion": "v2", "name": "parent", "version": "1.0.0"}
        release = fleet.release(chart="charts/parent")
        fleet.write("charts/parent/Chart.yaml", parent | {"dependencies": [dependency | {"version": "^1.0.0"}]})
        assert greetings(fleet, release) == ["1.1.0"]
        fleet.write("charts/parent/Chart.lock", {"dependencies": [dependency | {"version": "1.0.0"}]})
        assert greetings(fleet, release) == ["1.0.0"]
        fleet.write("charts/parent/Chart.yaml", parent | {"dependencies": [dependency | {"version": "2.x"}]})
        assert "Chart.lock" in fleet.validate(expect=1).errors


def test_private_repository_uses_helms_saved_password_and_ca(fleet, publisher):
    publisher.package("1.0.0")
    tls = servers.certificate(fleet.folder)
    with servers.web(publisher.folder, tls=tls, private=True) as server:
        release = fleet.release(chart={"repo": server.url, "name": "app", "version": "1.x"})
        fleet.profile(release)
        assert "certificate" in fleet.validate(expect=1).errors
        assert "401" in fleet.validate(expect=1, SSL_CERT_FILE=str(tls[0])).errors
        publisher.helm(
            "repo", "add", "mine", server.url, "--username", USER, "--password", PASSWORD, "--ca-file", tls[0]
        )
        assert greetings(fleet, release) == ["1.0.0"]
    assert_nothing_holds_the_password(fleet, fleet.validate(expect=1))


def test_private_registry_uses_helm_registry_login(fleet, publisher):
    tls = servers.certificate(fleet.folder)
    fleet.env["SSL_CERT_FILE"] = str(tls[0])
    with (
        servers.registry() as host,
        servers.web(fleet.folder, tls=tls, private=True, registry=f"http://{host}") as front,
    ):
        publisher.push(host, "1.0.0")
        release = fleet.release(chart={"oci": f"oci://{front.host}/charts/app", "version": "1.0.0"})
        fleet.profile(release)
        refused = fleet.validate(expect=1)
        publisher.helm("registry", "login", front.host, "--username", USER, "--password-stdin", input=PASSWORD.encode())
        assert greetings(fleet, release) == ["1.0.0"]
    assert "credential" in refused.errors
    assert_nothing_holds_the_password(fleet, refused)


def test_git_over_https_with_a_private_ca_never_prompts_and_stores_no_password(fleet, publisher):
    tls = servers.certificate(fleet.folder)
    with servers.web(fleet.folder, tls=tls, private=True) as server:

        def validate(login, expect):
            url = f"https://{login}{server.host}/fleet.git"
            return fleet.gitsync("validate", "--repo", url, expect=expect, GIT_SSL_CAINFO=str(tls[0]))

        assert "terminal prompts disabled" in validate("", 1).out
        results = [validate(f"{USER}:{PASSWORD}-wrong@", 1), validate(f"{USER}:{PASSWORD}@", 0)]
        (fleet.folder / ".git-credentials").write_text(f"https://{USER}:{PASSWORD}@{server.host}\n")
        (fleet.folder / ".gitconfig").write_text("[credential]\nhelper = store\n")
        results.append(validate("", 0))
    results.append(fleet.gitsync("validate", "--repo", f"{server.url}/fleet.git?token={PASSWORD}", expect=1))
    assert_nothing_holds_the_password(fleet, *results)


def test_git_over_ssh_checks_the_host_key(fleet, publisher):
    with servers.sshd(fleet.folder) as (prefix, key, known):
        hosts = fleet.folder / "known_hosts"
        ssh = f"{program('ssh')} -F /dev/null -i {key} -o UserKnownHostsFile={hosts}"
        arguments = ("validate", "--repo", prefix + fleet.url)
        assert "Host key verification failed" in fleet.gitsync(*arguments, expect=1, GIT_SSH_COMMAND=ssh).out
        hosts.write_text(known)
        assert re.search("Valid: 1 cluster", fleet.gitsync(*arguments, GIT_SSH_COMMAND=ssh).out)


def test_chart_whose_url_ends_in_tar_gz_is_pulled(fleet, publisher):
    publisher.package("1.0.0").rename(publisher.folder / "app.tar.gz")
    index = publisher.folder / "index.yaml"
    index.write_text(index.read_text().replace("app-1.0.0.tgz", "app.tar.gz"))
    with servers.web(publisher.folder) as server:
        chart = {"repo": server.url, "name": "app", "version": "1.0.0"}
        assert greetings(fleet, fleet.release(chart=chart)) == ["1.0.0"]


def test_checkout_of_another_user_gives_gits_reason_and_cure(fleet, publisher):
    """Git's own switch for its tests stands in for another owner, which only root could arrange."""
    for arguments in (("plan", "--base", "HEAD"), ("sync", "--repo", "."), ("status",)):
        result = fleet.gitsync(*arguments, "-o", "json", expect=1, GIT_TEST_ASSUME_DIFFERENT_OWNER="1")
        assert "dubious ownership" in result.errors and "safe.directory" in result.errors


@pytest.mark.parametrize("folders", [("../one", "../two"), ("../one", "charts/lib"), ("charts/old", "charts/lib")])
def test_two_versions_of_a_local_dependency_are_both_rendered(fleet, folders):
    dependencies = []
    for number, folder in enumerate(folders, 1):
        fleet.write(f"charts/app/{folder}/Chart.yaml", {"apiVersion": "v2", "name": "lib", "version": f"{number}.0.0"})
        fleet.write(f"charts/app/{folder}/templates/map.yaml", config_map("{{ .Chart.Name }}", made_by=str(number)))
        wanted = {"name": "lib", "version": f"{number}.0.0", "alias": f"lib{number}", "repository": f"file://{folder}"}
        dependencies.append(wanted)
    fleet.chart(dependencies=dependencies)
    fleet.cluster()
    fleet.profile(fleet.release())
    rendered = fleet.render()
    assert [rendered[f"ConfigMap/lib{number}"]["data"]["made_by"] for number in (1, 2)] == ["1", "2"]
