"""What `gitsync import flux` makes of each field, and of sources, remote bases and variables."""

import pytest

from gitsync.base import cel, goyaml
from tests.support.cluster import config_map, deployment, in_namespace, with_metadata
from tests.support.old_tools import HOME, flux_source, helm_release, kustomization, left, on_dev

DEV = ("flux", ".", "--cluster", "dev=clusters/dev")
UNSEEN = {"substituteFrom": [{"kind": "ConfigMap", "name": "made-by-terraform"}]}


def own_chart(**fields):
    return {
        "spec": {"chart": "./charts/app", "sourceRef": {"kind": "GitRepository", "name": HOME, "namespace": HOME}}
        | fields
    }


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({}, {"onFailure": "keep", "retries": 0}),
        ({"upgrade": {"remediation": {"retries": 3}}}, {"onFailure": None, "retries": 3}),
        ({"upgrade": {"remediation": {"retries": -1}}}, {"onFailure": None, "retries": None}),
        ({"upgrade": {"remediation": {"remediateLastFailure": True}}}, {"onFailure": None, "retries": 0}),
        ({"upgrade": {"strategy": {"name": "RetryOnFailure"}}}, {"onFailure": "keep", "retries": None}),
        (
            {"install": {"timeout": "20m", "remediation": {"retries": 2}}, "timeout": "1m"},
            {"timeout": "20m", "retries": 2},
        ),
        ({"test": {"enable": True, "timeout": "9m"}}, {"test": True, "timeout": "9m"}),
        ({"test": {"enable": True}, "upgrade": {"remediation": {"ignoreTestFailures": True}}}, {"test": None}),
    ],
)
def test_options_of_a_helm_release_carry_over(old, fields, options):
    on_dev(old, helm_release("app", **fields))
    old.imported(*DEV)
    assert {name: old.releases()["app"].get(name) for name in options} == options


def test_field_that_is_not_converted_or_not_known_stops_its_release_by_name(old):
    cases = {
        "test.filters": {"test": {"enable": True, "filters": [{"name": "a"}]}},
        "remediation.strategy": {"upgrade": {"remediation": {"retries": 1, "strategy": "uninstall"}}},
        "upgrade.preserveValues": {"upgrade": {"preserveValues": True}},
        "uninstall.disableHooks": {"uninstall": {"disableHooks": True}},
        "install.remediation.novel": {"install": {"remediation": {"novel": False}}},
        "valuesFrom.novel": {"valuesFrom": [{"kind": "Secret", "name": "a", "novel": 1}]},
        "chart.spec.novel": {"chart": own_chart(novel="x")},
    }
    on_dev(old, helm_release("fine"), *(helm_release(f"r{n}", **fields) for n, fields in enumerate(cases.values())))
    old.objects("clusters/dev/other.yaml", kustomization("other", "./other", novel=True))
    old.objects("other/all.yaml", helm_release("child"))
    said = left(old.imported(*DEV, expect=3)).splitlines()
    for number, field in enumerate(cases):
        assert any(f"HelmRelease r{number}: " in line and field in line for line in said), field
    assert [name for name, release in old.releases().items() if not release.get("suspend")] == ["fine"]


def test_health_checks_keep_their_order_and_one_with_no_kind_is_for_the_rest_of_its_group(old):
    rules = [
        {"apiVersion": "a.io/v1", "inProgress": "status.busy", "failed": "status.bad", "current": "status.ok"},
        {"apiVersion": "a.io/v1", "kind": "Special", "current": "true"},
    ]
    on_dev(old, helm_release("app", healthCheckExprs=rules))
    old.imported(*DEV)
    rule = old.releases()["app"]["health"][0]

    def verdict(kind="Any", group="a.io", **status):
        obj = {"apiVersion": f"{group}/v1", "kind": kind, "status": {"busy": False, "bad": False, "ok": False} | status}
        return cel.holds(rule["ready"], obj), cel.holds(rule["failed"], obj)

    assert rule["kind"] == "*.a.io" and verdict(busy=True, bad=True, ok=True) == (False, False)
    assert (verdict(bad=True), verdict(ok=True)) == ((False, True), (True, False))
    assert verdict("Special", bad=True) == verdict(group="b.a.io", bad=True) == (True, False)


@pytest.mark.parametrize(("files", "echo"), [(["prod"], '{"prod":1}'), (["values", "prod"], '{"default":1,"prod":1}')])
def test_values_files_take_the_place_of_the_charts_own(fleet, old, files, echo):
    old.write("charts/app/values.yaml", "echo: {default: 1}")
    old.write("charts/app/prod.yaml", "echo: {prod: 1}")
    on_dev(old, helm_release("app", fleet.name, chart=own_chart(valuesFiles=[f"./charts/app/{n}.yaml" for n in files])))
    old.moved_in(*DEV)
    assert fleet.render()["ConfigMap/app"]["data"]["echo"] == echo


def test_values_file_of_a_chart_keeps_what_looks_like_a_variable(fleet, old):
    old.write("charts/app/prod.yaml", "greeting: ${cluster.name}")
    files = ["./charts/app/values.yaml", "./charts/app/prod.yaml"]
    old.write(files[0], "{}")
    on_dev(old, helm_release("app", fleet.name, chart=own_chart(valuesFiles=files)))
    old.moved_in(*DEV)
    assert fleet.render()["ConfigMap/app"]["data"]["greeting"] == "${cluster.name}"


def bootstrapped(old, release, **source):
    reference = {"sourceRef": {"kind": "GitRepository", "name": "fleet"}}
    own = flux_source("GitRepository", "fleet", url="ssh://git@127.0.0.1:1/fleet", **source)
    old.objects("clusters/dev/sync.yaml", own, kustomization("root", "./clusters/dev", **reference))
    release["spec"]["chart"]["spec"]["sourceRef"]["name"] = "fleet"
    on_dev(old, release, **reference)


def test_own_source_may_have_any_name_and_is_read_at_its_ref_less_what_it_ignores(fleet, old):
    source = {"ref": {"tag": "v1"}, "ignore": "/apps/draft.yaml\n"}
    bootstrapped(old, helm_release("app", fleet.name, values={"greeting": "released"}), **source)
    old.objects("apps/draft.yaml", helm_release("draft"))
    assert "has the ref v1, which is not here" in left(old.imported(*DEV, expect=3))

    old.commit()
    old.git("tag", "v1")
    bootstrapped(old, helm_release("app", fleet.name, values={"greeting": "unreleased"}), **source)
    old.commit()
    old.out = old.out.with_name("again")
    assert "follows v1, and was read there" in old.moved_in(*DEV).warnings
    assert list(old.releases()) == ["app"] and fleet.render()["ConfigMap/app"]["data"]["greeting"] == "released"


@pytest.fixture
def upstream(fleet):
    repo = fleet.other_repo("upstream")
    repo.objects("deploy/web.yaml", in_namespace(deployment("web", {"image": "web"}), "theirs"))
    repo.objects("deploy/zone.yaml", in_namespace(config_map("zone", zone="${ZONE:=none}"), "theirs"))
    return repo


def test_kustomization_on_another_repository_gives_what_flux_builds(fleet, old, upstream):
    upstream.objects("deploy/examples/example.yaml", config_map("example"))
    upstream.push()
    ignore = "/*\n!/deploy\n/deploy/examples/\n*.md\n"
    source = flux_source("GitRepository", "upstream", url=upstream.url, ref={"branch": "main"}, ignore=ignore)
    fields = {"targetNamespace": fleet.name, "namePrefix": "x-", "images": [{"name": "web", "newTag": "2"}]}
    fields |= {"postBuild": {"substitute": {"ZONE": "eu"}}, "sourceRef": {"kind": "GitRepository", "name": "upstream"}}
    old.objects("clusters/dev/app.yaml", source, kustomization("app", "./deploy", **fields))
    old.moved_in(*DEV)
    made = fleet.render()
    assert {name: obj["metadata"]["namespace"] for name, obj in made.items()} == dict.fromkeys(
        ("ConfigMap/x-zone", "Deployment/x-web"), fleet.name
    )
    assert made["ConfigMap/x-zone"]["data"] == {"zone": "eu"} and "web:2" in str(made["Deployment/x-web"])


def test_remote_base_gets_what_the_kustomizations_above_it_do(fleet, old, upstream):
    upstream.write("deploy/kustomization.yaml", {"resources": ["web.yaml"], "namePrefix": "up-"})
    upstream.push()
    on_dev(old, config_map("own"), targetNamespace=fleet.name)
    old.objects(
        "apps/scale.yaml",
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "up-web"}, "spec": {"replicas": 4}},
    )
    resources = ["all.yaml", f"file://{upstream.url}//deploy?ref=main"]
    old.write("apps/kustomization.yaml", {"resources": resources, "patches": [{"path": "scale.yaml"}]})
    old.moved_in(*DEV)
    made = fleet.render(name="apps")
    web = made["Deployment/up-web"]
    assert (len(made), web["metadata"]["namespace"], web["spec"]["replicas"]) == (2, fleet.name, 4)


@pytest.mark.parametrize(("is_a_file", "expected"), [(True, "new\n"), (False, "new")])
def test_patch_beside_a_remote_base_ends_as_it_does_in_kustomize(fleet, old, upstream, is_a_file, expected):
    upstream.push()
    on_dev(old, config_map("own", text="old"), targetNamespace=fleet.name)
    patch = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: own}\ndata:\n  text: |\n    new\n"
    old.write("apps/patch.yaml", patch)
    patches = [{"path": "patch.yaml"} if is_a_file else {"patch": patch}]
    resources = ["all.yaml", f"file://{upstream.url}//deploy?ref=main"]
    old.write("apps/kustomization.yaml", {"resources": resources, "patches": patches})
    old.moved_in(*DEV)
    assert fleet.render(name="apps")["ConfigMap/own"]["data"] == {"text": expected}


def test_each_way_to_name_a_remote_base_becomes_an_entry(old):
    github = "https://github.com/acme/operator"
    expected = {
        "https://raw.githubusercontent.com/acme/operator/refs/tags/v1/crds/a.yaml": (github, "v1", "crds/a.yaml"),
        f"{github}/raw/main/a.yaml": (github, "main", "a.yaml"),
        "github.com/acme/operator/config/default?ref=v2": (github, "v2", "config/default"),
        f"{github}//config?timeout=9&version=v3": (github, "v3", "config"),
        "git@gitlab.com:acme/ops/operator.git/config": ("git@gitlab.com:acme/ops/operator.git", None, "config"),
        "git::https://git.example.com/operator.git?ref=a/b": ("https://git.example.com/operator.git", "a/b", "."),
    }
    on_dev(old, config_map("own"))
    old.write("apps/kustomization.yaml", {"resources": [*expected, f"{github}/releases/download/v1/all.yaml"]})
    assert "all.yaml: it is in no Git repository" in left(old.imported(*DEV, expect=3))
    entries = old.releases()["apps"]["manifests"]
    assert [(one["git"], one.get("ref"), one["path"]) for one in entries] == list(expected.values())


@pytest.mark.parametrize(("text", "value", "result"), [("${ZONE:-x}", "", "x"), ("${ZONE/./-}", "a.b", "a-b")])
def test_function_on_a_variable_that_only_the_cluster_knows_is_left_until_that_is_given(
    fleet, old, text, value, result
):
    on_dev(old, in_namespace(config_map("dns", zone=text), fleet.name), postBuild=UNSEEN)
    assert "a function or a default on ${ZONE}" in left(old.imported(*DEV, expect=3))
    assert old.releases()["apps"]["suspend"]
    old.out = old.out.with_name("again")
    old.moved_in(*DEV, "--var", f"ZONE={value}")
    assert fleet.render(name="apps")["ConfigMap/dns"]["data"] == {"zone": result}


def test_object_needs_no_variable_on_a_cluster_that_has_taken_its_default(fleet, old):
    old.objects("apps/all.yaml", in_namespace(config_map("dns", zone="${ZONE:=none}"), fleet.name))
    for name, variables in (("dev", {"ZONE": "eu"}), ("prod", {"OTHER": "1"})):
        old.objects(f"clusters/{name}/apps.yaml", kustomization("apps", "./apps", postBuild={"substitute": variables}))
    old.moved_in(*DEV, "--cluster", "prod=clusters/prod")
    zones = [fleet.render(name="apps", cluster=name)["ConfigMap/dns"]["data"]["zone"] for name in ("dev", "prod")]
    assert zones == ["eu", "none"]


def test_what_flux_would_not_prune_is_kept(fleet, old):
    on_dev(old, helm_release("app", "shop"), in_namespace(config_map("a"), fleet.name), prune=False)
    old.moved_in(*DEV)
    settings = goyaml.typed(goyaml.parse(old.written()["fleet.yaml"])[0])
    assert (settings["orphan"], settings["defaults"]["adopt"]) == (["*/shop/app"], "exact")
    assert fleet.render(name="apps")["ConfigMap/a"]["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}


@pytest.mark.parametrize(
    ("path", "values", "order"),
    [("a.b", {}, ["one", "all"]), ("a.b", {"a": {"b": 1}}, ["all", "one"]), ("a", {"a": 1}, None)],
)
def test_target_path_wins_only_where_fluxs_code_lets_it(old, path, values, order):
    references = [{"kind": "Secret", "name": "one", "targetPath": path}, {"kind": "Secret", "name": "all"}]
    on_dev(old, helm_release("app", valuesFrom=references, values=values))
    result = old.imported(*DEV, expect=0 if order else 3)
    if order:
        assert [entry["secret"] for entry in old.releases()["app"]["valuesFrom"]] == order
    else:
        assert "values and a targetPath both set a" in left(result)


def test_one_clusters_patch_does_not_reach_a_namesake_in_another_namespace(fleet, old):
    for namespace in ("one", "two"):
        old.objects(f"apps/{namespace}/a.yaml", config_map("a", level="info"))
        old.write(f"apps/{namespace}/kustomization.yaml", {"namespace": namespace, "resources": ["a.yaml"]})
    patch = {"target": {"namespace": "one"}, "patch": "- {op: replace, path: /data/level, value: debug}"}
    old.objects("clusters/a/apps.yaml", kustomization("apps", "./apps"))
    old.objects("clusters/dev/apps.yaml", kustomization("apps", "./apps", patches=[patch]))
    old.moved_in(*DEV, "--cluster", "a=clusters/a")
    levels = {name: fleet.gitsync("render", f"{name}/one/apps").out.count("level: debug") for name in ("a", "dev")}
    assert levels == {"a": 0, "dev": 1}


def test_fluxs_label_makes_plumbing_only_in_its_namespace(fleet, old):
    marked = with_metadata(config_map("a"), labels={"app.kubernetes.io/part-of": "flux"})
    on_dev(old, in_namespace(marked, HOME), in_namespace(marked, fleet.name))
    assert old.moved_in(*DEV).json["plumbing"] == {"ConfigMap": 1}
    assert list(fleet.render(name="apps")) == ["ConfigMap/a"]


@pytest.mark.parametrize("odd", [{"apiVersion": True}, {"kind": 5}])
def test_object_whose_kind_is_no_text_is_left(old, odd):
    on_dev(old, in_namespace(config_map("a"), "a") | odd)
    assert "and import again" in left(old.imported(*DEV, expect=3))
