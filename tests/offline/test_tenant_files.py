"""What a tenant's files may name, and how a team checks them with no cluster."""

import contextlib

import pytest

from gitsync.base.errors import GitsyncError
from gitsync.model.tenants import Tenant
from tests.support import servers
from tests.support.cluster import config_map, hook, in_namespace, namespace


@pytest.fixture
def shop(fleet):
    team = fleet.team(clusters="env=prod")
    fleet.cluster("dev", labels={"env": "dev"})
    fleet.cluster("prod", labels={"env": "prod"})
    fleet.profile(fleet.release())
    fleet.settings(include=[team.include])
    return team


def test_selector_and_priority_reach_no_further_than_the_tenant(fleet, shop):
    fleet.profile(shop.release("quota", greeting="platform"), priority=-5)
    shop.push(shop.release(), shop.release("quota", greeting="team"), priority=1000)
    found = fleet.validate()
    assert found.json["releases"] == 3 and "a tenant outranks nobody" in found.warnings
    assert "platform" in fleet.gitsync("render", f"prod/{shop.namespace}/quota").out
    assert "is not wanted" in fleet.gitsync("render", f"dev/{shop.namespace}/app", expect=1).err


@pytest.mark.parametrize(
    "fields",
    [
        {"namespace": "kube-system"},
        {"previously": "kube-system/dns"},
        {"objects": [in_namespace(config_map("coredns"), "kube-system")]},
        {"objects": [hook(in_namespace(config_map("coredns"), "kube-system"), "pre-install")]},
        {"objects": [namespace("kube-system")]},
    ],
)
def test_another_namespace_is_an_error_with_its_place(fleet, shop, fields):
    shop.push(shop.release(**fields))
    errors = fleet.validate(expect=1).errors
    assert "profiles/web.yaml:4: " in errors and 'namespace kube-system, and the tenant "shop" has only' in errors


def test_no_field_reaches_the_platforms_repository(fleet, shop, kustomize):
    fleet.write("secret.yaml", "greeting: of the platform")
    fleet.objects("base/map.yaml", config_map("platform"))
    fleet.write("base/kustomization.yaml", {"resources": ["map.yaml"]})
    fleet.push()
    team = shop.repo
    team.link("linked.yaml", "../fleet/secret.yaml")
    team.link("absolute.yaml", fleet.work / "secret.yaml")
    team.chart("charts/above", dependencies=[{"name": "app", "repository": "file://../../../fleet/charts/app"}])
    team.write("base/kustomization.yaml", {"resources": ["../../fleet/base"]})
    for folder, field in (("generated", "files"), ("capital", "Files")):
        generator = {"name": "copy", field: [str(fleet.work / "secret.yaml")]}
        team.write(f"{folder}/kustomization.yaml", {"configMapGenerator": [generator]})
    releases = [
        shop.release("chart", chart={"git": fleet.url, "path": "charts/app"}),
        shop.release("by-url", chart={"git": f"file://{fleet.url}", "path": "charts/app"}),
        shop.release("values", valuesFiles=[{"git": fleet.url, "path": "secret.yaml"}]),
        shop.plain({"git": fleet.url, "path": "base"}, name="manifests"),
        shop.release("path", valuesFiles=["../fleet/secret.yaml"]),
        shop.release("linked", valuesFiles=["linked.yaml"]),
        shop.release("absolute", valuesFiles=["absolute.yaml"]),
        shop.release("above", chart="charts/above"),
        *(shop.plain(folder, name=folder) for folder in ("base", "generated", "capital")),
    ]
    shop.push(*releases)
    assert fleet.validate(expect=1).errors.count("may use only its own repository") == 4
    for release in releases:
        assert not fleet.gitsync("render", f"prod/{shop.namespace}/{release['name']}", expect=1).out


def test_chart_or_dependency_outside_its_sources_is_not_even_fetched(fleet, shop):
    publisher = servers.Publisher(fleet)
    publisher.package("1.0.0")
    with servers.web(publisher.folder) as server:
        shop.repo.chart("charts/top", name="top", dependencies=[{"name": "app", "repository": server.url}])
        remote = {"repo": server.url, "name": "app", "version": "1.0.0"}
        shop.push(shop.release(chart=remote), shop.release("top", chart="charts/top"))
        assert fleet.validate(expect=1).errors.count(f"and not {server.url}/app; have that added") == 2
        assert server.requests == []

        shop.push(shop.release(chart=remote))
        shop.include["tenant"]["sources"] = [f"{server.url}/*"]
        fleet.settings(include=[shop.include])
        fleet.validate()


@pytest.mark.parametrize(
    ("glob", "address", "fits"),
    [
        ("oci://r.example.com/shop/*", "oci://r.example.com/shop/charts/web", True),
        ("oci://r.example.com/shop/*", "oci://r.example.com/shopping/web", False),
        ("https://git.example.com/shop/*", "https://git.example.com/shop/../platform.git", False),
        ("https://git.example.com/shop/*", "https://git.example.com/shop/%2E%2e/platform.git", False),
        ("https://*.example.com/*", "https://other.test/.example.com/x", False),
        ("git@git.example.com:shop/*", "git@git.example.com:shop/web.git", True),
        ("*", "https://charts.example.com", True),
        ("*", "/srv/git/platform.git", False),
        ("/srv/git/shop-*", "/srv/git/shop-web.git", True),
    ],
)
def test_glob_of_a_source(glob, address, fits):
    tenant = Tenant(name="shop", namespaces=["shop"], serviceAccount="shop/deployer", sources=[glob])
    with contextlib.nullcontext() if fits else pytest.raises(GitsyncError, match="may use only"):
        tenant.require_source(address)


@pytest.mark.parametrize(
    ("field", "value", "said"),
    [
        ("serviceAccount", "deployer", "namespace/name"),
        ("serviceAccount", None, "missing"),
        ("namespaces", [], ""),
        ("clusters", None, "empty"),
    ],
)
def test_tenant_needs_an_account_and_namespaces(fleet, shop, field, value, said):
    shop.include["tenant"][field] = value
    fleet.settings(include=[shop.include])
    errors = fleet.validate(expect=1).errors
    assert errors.startswith("fleet.yaml:") and field in errors and said in errors


def test_tenant_whose_body_is_commented_out_is_not_taken_for_none(fleet, shop):
    fleet.settings(include=[shop.include | {"tenant": None}])
    assert "tenant is empty, which would trust" in fleet.validate(expect=1).errors


def test_team_checks_its_uncommitted_change_whatever_state_other_teams_are_in(fleet, shop):
    other = fleet.team("blog")
    other.repo.go_down()
    fleet.settings(include=[shop.include, other.include])
    fleet.push()
    shop.push(shop.release(greeting="before"))
    fleet.profile(shop.release(greeting="after"), name="web", repo=shop.repo)
    include = f"--include={shop.repo.url}={shop.repo.work}"

    assert "blog.git" in fleet.validate(expect=1).errors
    fleet.gitsync("validate", include)
    assert "after" in fleet.gitsync("render", f"prod/{shop.namespace}/app", include).out
    step = fleet.plan("--base", "main", "--repo", fleet.url, include).step
    assert [(f["before"], f["after"]) for f in step["changes"][0]["fields"]] == [("before", "after")]

    fleet.profile(shop.release(namespace="kube-system"), name="web", repo=shop.repo)
    assert "kube-system" in fleet.gitsync("validate", include, expect=1).out
    assert shop.repo.url in fleet.gitsync("validate", f"--include=/typo.git={shop.repo.work}", expect=2).err
    assert "URL=DIR" in fleet.gitsync("validate", f"--include={shop.repo.url}", expect=2).err


@pytest.mark.parametrize("keyword", ["$ref", "$schema", "$dynamicRef"])
@pytest.mark.parametrize("where", ["values.schema.json", "charts/inner/values.schema.json"])
@pytest.mark.parametrize("scheme", ["file", "http"])
def test_schema_that_refers_to_a_file_or_an_address_is_an_error_and_nothing_is_read(
    fleet, shop, keyword, where, scheme
):
    (fleet.folder / "private.json").write_text('{"const": "correct-horse"}')
    shop.repo.write("charts/app/charts/inner/Chart.yaml", {"apiVersion": "v2", "name": "inner", "version": "1.0.0"})
    with servers.web(fleet.folder) as server:
        address = f"{server.url if scheme == 'http' else fleet.folder.as_uri()}/private.json"
        shop.repo.write(f"charts/app/{where}", {keyword: address})
        shop.push(shop.release())
        result = fleet.validate(expect=1)
        assert "may refer only to its own parts" in result.errors and "correct-horse" not in result.out
        assert server.requests == []


def test_schema_may_refer_to_its_own_parts(fleet, shop):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"number": {"type": "number"}}}
    shop.repo.write(
        "charts/app/values.schema.json", schema | {"properties": {"greeting": {"$ref": "#/definitions/number"}}}
    )
    shop.push(shop.release())
    assert "want number" in fleet.validate(expect=1).errors


def test_pattern_that_would_backtrack_for_ever_is_answered(fleet, shop, kustomize):
    patch = {"target": {"name": "(a+)+$"}, "patch": "[{op: add, path: /data, value: {patched: 'yes'}}]"}
    shop.push(shop.release(objects=[config_map("a" * 60 + "-b"), config_map("aaa")], patches=[patch]))
    assert fleet.gitsync("render", f"prod/{shop.namespace}/app").out.count("patched") == 1


@pytest.mark.parametrize("path", ["bomb.yaml", "charts/app/templates/bomb.yaml", "charts/app/values.yaml"])
def test_aliases_that_expand_past_the_limit_are_refused(fleet, shop, path):
    levels = [f"  l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 10)}]" for n in range(12)]
    head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: bomb}\nbomb:\n  l0: &l0 x"
    shop.repo.write(path, "\n".join([head, *levels]))
    shop.push(shop.plain(path) if path == "bomb.yaml" else shop.release())
    assert "alias" in fleet.validate(expect=1).errors


def test_plugin_in_a_list_may_name_no_address(fleet, shop, kustomize):
    with servers.web(fleet.folder) as server:
        plugin = {"apiVersion": "builtin", "kind": "PatchTransformer", "metadata": {"name": "p"}, "path": server.url}
        shop.repo.write("app/plugins.yaml", {"apiVersion": "v1", "kind": "List", "items": [plugin]})
        shop.repo.write("app/kustomization.yaml", {"resources": ["map.yaml"], "transformers": ["plugins.yaml"]})
        shop.repo.objects("app/map.yaml", config_map("app"))
        shop.push(shop.plain("app"))
        assert "is remote" in fleet.validate(expect=1).errors and server.requests == []
