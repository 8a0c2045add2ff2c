"""A team's ordinary mistakes, against real RBAC."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from gitsync.sandbox.controlplane import free_port
from tests.support import servers
from tests.support.cluster import CRDS, Cluster, config_map, crd, hook, in_namespace, rule, secret, service, widget
from tests.support.tools import program

CLUSTER_ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
ALL_BUT_SERVICES = rule("*", "secrets configmaps")


@pytest.fixture
def shop(fleet, dev):
    team = fleet.team()
    fleet.profile()
    fleet.settings(include=[team.include], uninstallDelay="0s")
    return team


def refused_as_the_tenant(result, shop):
    return f"system:serviceaccount:{shop.namespace}:deployer" in result.out


def set_rules(own, *rules):
    own.patch("deployer", {"rules": list(rules)}, "roles")


def test_release_lives_and_goes_with_only_a_role_in_its_namespace(fleet, dev, shop):
    own = shop.on(dev)
    own.create("secrets", "db", stringData={"password": "hunter2"})
    from_the_cluster = [{"secret": "db", "key": "password", "targetPath": "greeting"}]
    shop.push(shop.release(values={"image": "web"}, valuesFrom=from_the_cluster))
    assert (fleet.plan().step["verified"], fleet.sync().steps) == ("server", ["install not-installed app"])
    assert own.greeting() == "hunter2" and fleet.sync().steps == []

    shop.push(shop.release(greeting="two", values={"image": "web"}, drift="correct"))
    assert fleet.sync().steps == ["upgrade values-changed app"]
    own.patch("app", {"data": {"greeting": "by hand"}})
    assert (fleet.sync().steps, own.greeting()) == (["repair drift app"], "two")

    shop.push()
    assert (fleet.sync().steps, own.uid(), own.history()) == (["uninstall not-wanted app"], None, [])


def test_what_its_role_does_not_allow_is_refused_in_the_plan_and_in_the_sync(fleet, dev, shop):
    own = shop.on(dev, ALL_BUT_SERVICES, rule("get", "services"))
    dev.create("secrets", "platform", stringData={"values.yaml": "greeting: of the platform"})
    own.create("services", "old", spec=service("old", "80/TCP")["spec"])
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": fleet.name}}
    looked_up = config_map("copy", found=f'{{{{ lookup "v1" "Secret" "{fleet.name}" "platform" | len }}}}x')
    shop.repo.chart("charts/operator")
    shop.repo.write("charts/operator/crds/widgets.yaml", crd(fleet.group))
    releases = [
        shop.release("role", objects=[role]),
        shop.release("service", objects=[service("web", "80/TCP")]),
        shop.release("hooked", objects=[hook(service("hook", "80/TCP"), "pre-install")]),
        shop.release("lookup", objects=[looked_up]),
        shop.release("operator", chart="charts/operator"),
        shop.release("values", valuesFrom=[{"secret": "platform", "namespace": fleet.name, "optional": True}]),
        shop.release("taker", objects=[service("old", "80/TCP")], takeOwnership=True),
    ]
    shop.push(*releases)
    for result in (fleet.plan(expect=1), fleet.sync(expect=1)):
        said = {s["name"]: f"{s['reason']} {s.get('error')}" for s in result.json["steps"] if s["action"] != "wait"}
        assert {name for name in said if "deployer" in said[name]} == {r["name"] for r in releases}, said
    assert not dev.get(fleet.name, CLUSTER_ROLES) and not dev.get(f"widgets.{fleet.group}", CRDS)
    assert not own.uid("copy") and not own.uid("web", "services") and own.holder("old", "services") is None


def test_object_in_another_namespace_is_stopped_before_helm_changes_anything(fleet, dev, shop):
    own = shop.on(dev)
    shop.push(shop.release(objects=[in_namespace(config_map(fleet.name), "kube-system")]))
    assert 'namespace kube-system, and the tenant "shop"' in fleet.sync(expect=1).errors
    assert own.history() == [] and not dev.get(fleet.name, namespace="kube-system")


def test_missing_account_or_role_is_an_error_and_gitsyncs_rights_never_stand_in(fleet, dev, shop):
    own = shop.on(dev)
    own.delete("deployer", "serviceaccounts")  # its RoleBinding would still let it through
    shop.push(shop.release())
    for result in (fleet.plan(expect=1), fleet.sync(expect=1)):
        assert result.steps == ["error tenant-account app"] and "does not exist; create it" in result.step["reason"]
    own.create("serviceaccounts", "deployer")
    shop.push(shop.release(), shop.release("new", namespace=f"{shop.namespace}-new"))
    result = fleet.sync(expect=1)
    assert sorted(result.steps) == ["error tenant-account new", "install not-installed app"]
    assert "bind a Role to it there" in result.out

    fleet.connect("dev", dev.account(rule("get list")))
    shop.push(shop.release(greeting="two"))
    assert "grant them the verb impersonate" in fleet.plan(expect=1).step["reason"]


@pytest.mark.parametrize("lost", ["its profile", "its include", "its include and the ledger"])
def test_uninstall_is_done_as_the_tenant_when_git_no_longer_names_it(fleet, dev, shop, lost):
    own = shop.on(dev)
    shop.push(shop.release())
    fleet.sync()
    set_rules(own, rule("*", "secrets"), rule("get list", "configmaps"))
    if lost == "its profile":
        shop.push()
    else:
        fleet.settings()
        fleet.settings(allowDelete=[fleet.plan(expect=3).step["allowDelete"]])
    if "ledger" in lost:
        dev.delete(f"gitsync-{fleet.name}", namespace="kube-system")
    assert refused_as_the_tenant(fleet.plan(expect=1), shop) and refused_as_the_tenant(fleet.sync(expect=1), shop)
    assert own.uid()

    set_rules(own, rule("*"))
    fleet.control("retry", "dev", expect=None)
    fleet.sync()
    assert (own.uid(), own.history()) == (None, [])


def test_release_whose_account_is_gone_for_good_can_be_orphaned(fleet, dev, shop):
    own = shop.on(dev)
    shop.push(shop.release())
    fleet.sync()
    own.delete("deployer", "serviceaccounts")
    fleet.settings()
    assert "or list the release under orphan" in fleet.sync(expect=1).step["reason"]
    fleet.settings(orphan=[f"*/{shop.namespace}/*"])
    assert (fleet.sync().steps, fleet.sync().steps) == (["repair orphan app"], [])
    assert own.uid() and not [label for label in own.records()[0] if label.startswith("gitsync.dev/")]


@pytest.mark.parametrize("has_its_account", [False, True])
def test_team_comes_and_goes_in_one_push_with_the_rights_that_the_platform_gives_it(fleet, dev, shop, has_its_account):
    def named(kind, **fields):
        version = "v1" if kind == "ServiceAccount" else "rbac.authorization.k8s.io/v1"
        return {"apiVersion": version, "kind": kind, "metadata": {"name": "deployer"}} | fields

    subjects = [{"kind": "ServiceAccount", "name": "deployer", "namespace": shop.namespace}]
    binding = named("RoleBinding", roleRef={"kind": "Role", "name": "deployer"}, subjects=subjects)
    own, account = Cluster(dev.plane, shop.namespace, None), [] if has_its_account else [named("ServiceAccount")]
    if has_its_account:
        own.create("serviceaccounts", "deployer")
    fleet.objects("access.yaml", *account, named("Role", rules=[rule("*")]), binding)
    fleet.profile(shop.plain("access.yaml", name="access"))
    shop.push(shop.release())
    assert sorted(fleet.plan().steps) == ["install not-installed access", "wait dependency app"]
    assert fleet.sync().steps == ["install not-installed access", "install not-installed app"]

    fleet.profile()
    fleet.settings(allowDelete=[f"*/{shop.namespace}/app"])
    assert "may need" in fleet.plan().out
    assert fleet.sync().steps == ["uninstall not-wanted access", "uninstall not-wanted app"] and not own.uid()


def test_drift_is_repaired_only_as_far_as_its_role_allows(fleet, dev, shop):
    own = shop.on(dev)
    shop.push(shop.release(drift="correct"))
    fleet.sync()
    own.patch("app", {"data": {"greeting": "by hand"}})
    set_rules(own, rule("*", "secrets"), rule("get list", "configmaps"))
    assert refused_as_the_tenant(fleet.sync(expect=1), shop) and own.greeting() == "by hand"


def test_include_that_becomes_a_tenant_and_back_keeps_its_objects(fleet, dev, shop):
    own = shop.on(dev)
    shop.push(shop.release())
    fleet.settings(include=[{"git": shop.repo.url}])
    fleet.sync()
    before = own.uid()
    fleet.settings(include=[shop.include])
    assert refused_as_the_tenant(fleet.sync(), shop) and own.records()[-1]["gitsync.dev/tenant"] == "shop"
    fleet.settings(include=[{"git": shop.repo.url}])
    assert fleet.sync().step["reason"] == "is applied as gitsync now"
    assert own.uid() == before and "gitsync.dev/tenant" not in own.records()[-1]


def test_tenant_takes_neither_a_release_nor_an_object_from_the_platform(fleet, dev, shop):
    own = shop.on(dev)
    fleet.profile(shop.release("quota", greeting="platform"))
    shop.push()
    fleet.sync()
    taker = shop.release(objects=[config_map("quota", greeting="team")], takeOwnership=True)
    shop.push(taker, shop.release("quota", greeting="team"), name="base", priority=1000)
    result = fleet.sync(expect=1)
    assert "conflict another-profile quota" in result.steps and "which is not of the tenant" in result.errors

    fleet.write("profiles/base.yaml", "releases: [")  # and the team's profile has its name
    assert "wait profile-unreadable quota" in fleet.sync(expect=1).steps
    assert (own.greeting("quota"), own.holder("quota")) == ("platform", "quota")


def test_tenant_holds_up_nothing_of_the_platforms(fleet, dev, shop):
    shop.on(dev)
    fleet.settings(include=[shop.include], uninstallDelay="0s", maxUninstalls=1)
    fleet.profile(fleet.release("db", objects=[secret("data", a="b")]))
    needy = shop.release(dependsOn=[f"{fleet.name}/db"])
    shop.push(needy, shop.release("a"), shop.release("b"))
    fleet.sync()

    fleet.profile()
    shop.repo.write("profiles/old.yaml.bak", "x: 1")
    shop.push(needy, shop.release("db", chart="charts/typo", takeOwnership=True))
    steps = fleet.sync(expect=1).steps
    assert "uninstall not-wanted db" in steps and not dev.uid("db")
    assert [step.split()[0] for step in steps if step[-2:] in (" a", " b")] == ["hold", "hold"]


@pytest.mark.parametrize("fault", ["a broken file", "a mistyped namespace", "a repository that is down"])
def test_one_tenants_fault_stops_its_own_uninstalls_and_nobody_elses(fleet, dev, shop, fault):
    blog = fleet.team("blog")
    fleet.settings(include=[shop.include, blog.include], uninstallDelay="0s")
    fleet.profile(fleet.release())
    shops, blogs = shop.on(dev), blog.on(dev)
    for team in (shop, blog):
        team.push(team.release(), team.release("stays"))  # both name their profile "web"
    fleet.sync()

    if fault == "a repository that is down":
        shop.repo.go_down()
    else:
        typo = {"chrat": "x"} if fault == "a broken file" else {"namespace": "shpo"}
        shop.push(shop.release(**typo), shop.release("stays"))
    fleet.profile()
    blog.push(blog.release("stays"))
    result = fleet.sync(expect=1)
    assert [step for step in result.steps if not step.startswith("wait")] == ["uninstall not-wanted app"] * 2
    assert shops.uid() and not blogs.uid() and not dev.uid()


def test_hooks_that_hang_take_no_worker_from_the_platform_or_another_tenant(fleet, dev, shop):
    blog = fleet.team("blog")
    fleet.settings(include=[shop.include, blog.include])
    shops, blogs = shop.on(dev), blog.on(dev)
    shop.push(*(shop.release(name, values={"hooks": "pre-install"}) for name in "abc"))
    blog.push()
    fleet.push()
    daemon = fleet.daemon("--workers=1", "--max-waiting=8")
    daemon.says("helm processes that maxWaiting allows a tenant")
    fleet.profile(fleet.release())
    blog.push(blog.release())
    fleet.push()
    daemon.until(lambda: dev.uid() and blogs.uid())
    with fleet.hooks_finishing(shops, names="abc"):
        daemon.settles()


def test_chart_whose_crds_the_platform_installs_needs_crds_skip(fleet, dev, shop):
    shop.on(dev)
    dev.api.request("POST", CRDS, crd(fleet.group))
    shop.repo.write("charts/app/crds/widgets.yaml", crd(fleet.group))
    shop.push(shop.release())
    assert "set crds: skip" in fleet.plan(expect=1).step["reason"]
    shop.push(shop.release(crds="skip", objects=[widget(fleet.group, size=1)]))
    assert fleet.plan().steps == fleet.sync().steps == ["install not-installed app"]


def test_sops_files_open_only_with_the_tenants_own_key(fleet, dev, shop, encrypt):
    own, keys = shop.on(dev), fleet.folder / "tenant-keys"
    keys.mkdir()
    subprocess.run([program("age-keygen"), "-o", keys / "shop"], check=True, capture_output=True)
    recipient = re.search(r"age1\w+", (keys / "shop").read_text())[0]
    only_data = ("--encrypted-regex", "^(stringData|greeting)$")
    for name, content in (("values", "greeting: hunter2"), ("secret", secret("token", password="hunter2"))):
        encrypt(content, f"{name}.yaml", *only_data)
        shop.repo.write(f"platforms-{name}.yaml", (fleet.work / f"{name}.yaml").read_text())
        encrypt(content, f"{name}.yaml", *only_data, "--age", recipient)
        shop.repo.write(f"{name}.yaml", (fleet.work / f"{name}.yaml").read_text())
    (fleet.folder / ".config/sops/age").mkdir(parents=True)
    (fleet.folder / ".config/sops/age/keys.txt").write_text((fleet.folder / "age.key").read_text())

    shop.push(shop.release(valuesFiles=["values.yaml"], manifests=["secret.yaml"]))
    assert "name its folder in the setting tenantKeys" in fleet.plan(expect=1).step["reason"]
    copies = shop.release("a", valuesFiles=["platforms-values.yaml"]), shop.plain("platforms-secret.yaml", name="b")
    shop.push(shop.release(valuesFiles=["values.yaml"], manifests=["secret.yaml"]), *copies)
    assert fleet.sync("--tenant-keys", keys, expect=1).errors.count('for the age key of the tenant "shop"') == 2
    assert own.greeting() == "hunter2" and own.holder("token", "secrets") == "app" and not own.uid("a")


def test_sops_file_that_names_a_key_service_is_an_error_and_that_is_not_called(fleet, dev, shop, encrypt):
    shop.on(dev)
    (keys := fleet.folder / "tenant-keys").mkdir()
    shutil.copy(fleet.folder / "age.key", keys / "shop")
    encrypt({"greeting": "hunter2"}, "values.json")
    with servers.web(fleet.folder) as vault:
        file = json.loads((fleet.work / "values.json").read_text())
        key = {"vault_address": vault.url, "engine_path": "sops", "key_name": "k", "enc": "vault:v1:x"}
        file["sops"] |= {"age": None, "hc_vault": [key | {"created_at": file["sops"]["lastmodified"]}]}
        shop.repo.write("values.json", file)
        shop.push(shop.release(valuesFiles=["values.json"]))
        assert "names the address of a key service" in fleet.sync("--tenant-keys", keys, expect=1).errors
        assert vault.requests == []


def test_daemon_and_a_teams_own_plan_work_as_the_tenant(fleet, dev, shop):
    own = shop.on(dev)
    shop.push(shop.release(greeting="one", values={"image": "web"}))
    daemon = fleet.daemon("--resync", "1s")
    fleet.push()
    daemon.says("install done")
    own.patch("app", {"data": {"greeting": "by hand"}})
    daemon.says("has drifted")

    fleet.profile(shop.release(greeting="two", values={"image": "web"}), name="web", repo=shop.repo)
    step = fleet.plan(f"--include={shop.repo.url}={shop.repo.work}").step
    assert (step["action"], step["verified"], own.greeting()) == ("upgrade", "server", "by hand")


def test_its_plan_shows_a_new_image_and_no_value_from_the_cluster(fleet, dev, shop):
    def release(image):
        return shop.release(
            values={"image": image}, valuesFrom=[{"secret": "db", "key": "p", "targetPath": "greeting"}]
        )

    shop.on(dev).create("secrets", "db", stringData={"p": "hunter2"})
    shop.push(release("web:1"))
    fleet.sync()
    shop.push(release("web:2"))
    planned = fleet.gitsync("plan").out
    assert "web:1" in planned and "web:2" in planned and "hunter2" not in planned


def test_example_team_deploys_with_the_examples_role(fleet, planes):
    example, team = Path(__file__).parents[2] / "examples/teams", fleet.other_repo()
    shutil.copytree(example / "shop-repository", team.work, dirs_exist_ok=True)
    shutil.copytree(example, fleet.work, dirs_exist_ok=True)
    fleet.gitsync("validate", "--include=https://git.example.com/shop/deploy.git=shop-repository")
    team.push()
    fleet.write("fleet.yaml", re.sub(r"https://\S+", team.url, (example / "fleet.yaml").read_text()))
    fleet.connect("prod", planes(1).context)
    assert fleet.sync().steps == ["install not-installed access", "install not-installed web"]


def test_its_damaged_record_delays_the_deletion_of_a_crd_and_of_nothing_else(fleet, dev, shop):
    own, name = shop.on(dev), f"widgets.{fleet.group}"
    shop.push()
    fleet.profile(fleet.release("operator", objects=[crd(fleet.group)]), fleet.release(objects=[config_map("old")]))
    fleet.sync()
    shop.push(shop.release("theirs", objects=[widget(fleet.group)]))
    fleet.sync()
    own.patch("sh.helm.release.v1.theirs.v1", {"data": {"release": "AAAA"}}, "secrets")
    approval = {"release": fleet.key("operator"), "objects": [f"CustomResourceDefinition/{name}"]}
    fleet.settings(include=[shop.include], allowDelete=[approval])
    fleet.profile(fleet.release("operator"), fleet.release())
    assert sorted(fleet.sync(expect=3).steps) == ["upgrade values-changed app", "wait neighbour-unknown operator"]
    assert dev.uid(name, CRDS) and not dev.uid("old")


def test_it_is_not_told_the_errors_of_the_platforms_releases(fleet, dev, shop):
    shop.on(dev)
    shop.push(shop.release(objects=[config_map("dropped")]))
    fleet.sync()
    shop.push(shop.release())
    away = {"repo": f"http://127.0.0.1:{free_port()}/internal", "name": "app", "version": "1.0.0"}
    fleet.profile(fleet.release("platform", chart=away))
    (step,) = (step for step in fleet.sync(expect=1).json["steps"] if step["name"] == "app")
    assert step["code"] == "neighbour-unknown" and "internal" not in step["reason"]
