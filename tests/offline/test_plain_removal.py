"""`plan --base` tells a plain removal from a slip, so that a hold shows in the pull request."""

import textwrap

import pytest

from gitsync.base import yamltext
from tests.support.cluster import config_map, deployment, secret, service, widget

WEB = """\
selector: env=prod
releases:
  - name: web
    namespace: shop
    chart: charts/app
    values: {image: web}
    overrides:
      - selector: monitoring=true
        values: {objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: alerts}}]}
  - name: site
    namespace: shop
    manifests:
      - site/all
      - {path: "site/${cluster.labels.region}", optional: true}
"""


def edit(path, old, new):
    def change(fleet):
        text = (fleet.work / path).read_text()
        assert old in text
        fleet.write(path, text.replace(old, new))

    return change


def move(old, new):
    def change(fleet):
        (fleet.work / new).parent.mkdir(parents=True, exist_ok=True)
        fleet.git("mv", old, new)

    return change


def cut_after(path, last):
    return lambda fleet: fleet.write(path, "".join((fleet.work / path).read_text().partition(last)[:2]))


def comment_out(path):
    return lambda fleet: fleet.write(path, textwrap.indent((fleet.work / path).read_text(), "# "))


def both(*changes):
    return lambda fleet: [change(fleet) for change in changes]


def documents(*objects):
    return "---\n".join(map(yamltext.dump, objects))


@pytest.fixture(autouse=True)
def base(fleet):
    fleet.write("clusters/a.yaml", "labels:\n  env: prod\n  region: eu\n  monitoring: 'true'\n")
    fleet.write("clusters/b.yaml", "labels:\n  env: staging\n  region: us\n")
    fleet.write("profiles/web.yaml", WEB)
    fleet.profile(fleet.release("agent"), name="everywhere")
    fleet.write("site/all/site.yaml", documents(deployment("site"), service("site", "80/TCP"), config_map("pages")))
    fleet.write("site/all/cache.yaml", documents(deployment("cache")))
    fleet.write("site/eu/banner.yaml", documents(deployment("banner")))
    fleet.commit()


A, PROFILE, SITE = "clusters/a.yaml", "profiles/web.yaml", "site/all/site.yaml"
SLIPS = {
    "a label is lost": (edit(A, "  env: prod\n", ""), "has lost the label env=prod"),
    "a label is mistyped": (edit(A, "env: prod", "env: prd"), "has got the label env=prd, which nothing else"),
    "a label's name is mistyped": (edit(A, "env:", "evn:"), "has lost the label env=prod"),
    "a selector is mistyped": (edit(PROFILE, "env=prod", "env=prd"), "selects env=prd, which no cluster has"),
    "an override's label is lost": (edit(A, "  monitoring: 'true'\n", ""), "has lost the label monitoring=true"),
    "an override's selector": (edit(PROFILE, "monitoring=", "monitornig="), "override 1 selects monitornig=true"),
    "a label in a path": (edit(A, "region: eu", "region: ue"), "the optional path site/ue does not exist"),
    "an optional path": (edit(PROFILE, '"site/$', '"stie/$'), "the optional path stie/eu does not exist"),
    "its folder": (move("site/eu", "site/europe"), "site/eu/banner.yaml has moved to site/europe/banner.yaml"),
    "the profile's folder": (move(PROFILE, "profile/web.yaml"), "has moved to profile/web.yaml, which nothing reads"),
    "the profile's ending": (move(PROFILE, f"{PROFILE}.bak"), "has moved to profiles/web.yaml.bak"),
    "moved and edited": (
        both(edit(PROFILE, "image: web", "image: web:2"), move(PROFILE, "web.yaml")),
        "has moved to web.yaml",
    ),
    "the profile is emptied": (lambda fleet: fleet.write(PROFILE, ""), "profiles/web.yaml is empty now"),
    "the profile is cut off": (cut_after(PROFILE, "chart: charts/app\n"), "profiles/web.yaml is cut off"),
    "templates": (move("charts/app/templates", "charts/app/template"), "has moved to charts/app/template/all.yaml"),
    "a manifest's ending": (move(SITE, "site/all/site.yam"), "has moved to site/all/site.yam"),
    "a manifest is emptied": (lambda fleet: fleet.write(SITE, "---\n"), "site/all/site.yaml is empty now"),
    "a manifest is cut off": (cut_after(SITE, "- name: web\n"), "site/all/site.yaml is cut off"),
    "a value's name": (edit(PROFILE, "{image:", "{iamge:"), "leaves it no workload"),
    "beside a plain cause": (
        both(edit(PROFILE, "env=prod", "env=prd"), edit(PROFILE, "name: site", "name: pages")),
        "selects env=prd",
    ),
    "cut off, and edited": (
        both(cut_after(PROFILE, "chart: charts/app\n"), edit(PROFILE, "env=prod", "env in (prod)")),
        "profiles/web.yaml is cut off",
    ),
    "cut off in an entry": (cut_after(PROFILE, "{image: web}\n"), "would delete ConfigMap/alerts, and profiles/web"),
    "emptied, and its folder renamed": (
        both(
            lambda fleet: fleet.write(SITE, ""), move("site/all", "site/base"), edit(PROFILE, "site/all", "site/base")
        ),
        "site/all/site.yaml is empty now",
    ),
    "left behind in a move": (
        both(move(SITE, "site/base/site.yaml"), edit(PROFILE, "site/all", "site/base")),
        "site/all/cache.yaml is still there, and is no longer read",
    ),
    "only a new comment is left": (lambda fleet: fleet.write(SITE, "# Generated.\n"), "is empty now"),
    "an empty list is left": (lambda fleet: fleet.write(SITE, "apiVersion: v1\nitems: []\nkind: List\n"), "is empty"),
    "a template loses its ---": (
        edit("charts/app/templates/all.yaml", ".image }}\n---\n", ".image }}\n"),
        "lost a ---",
    ),
    ".helmignore": (lambda fleet: fleet.write("charts/app/.helmignore", "all.*"), "all.yaml is still there, and is no"),
    "a comma for an or": (edit(PROFILE, "env=prod", "env=prod,env=staging"), "which no cluster can have"),
    "an override's selector, and its values": (
        both(edit(PROFILE, "=true", "=ture"), edit(PROFILE, "name: alerts", "name: rules")),
        "override 1 selects monitoring=ture",
    ),
    "in an earlier commit": (
        both(move(PROFILE, "old/web.yaml"), lambda fleet: fleet.commit(), lambda fleet: fleet.write("README", "")),
        "has moved to old/web.yaml",
    ),
}
# Each with the objects that go from the cluster a.
WEBS = {"ConfigMap/web", "Deployment/web", "ConfigMap/alerts"}
SITES = {"Deployment/site", "Service/site", "ConfigMap/pages", "Deployment/cache", "Deployment/banner"}
PLAIN = {
    "the last entry": (cut_after(PROFILE, "alerts}}]}\n"), SITES),
    "the profile's file": (lambda fleet: fleet.remove(PROFILE), WEBS | SITES),
    "a label that the fleet knows": (edit(A, "env: prod", "env: staging"), WEBS | SITES),
    "a narrower selector": (edit(PROFILE, "env=prod", "env=prod,region=us"), WEBS | SITES),
    "a selector that shuts it out": (edit(PROFILE, "env=prod", "env=prod,region!=eu"), WEBS | SITES),
    "true becomes false": (edit(A, "'true'", "'false'"), {"ConfigMap/alerts"}),
    "a label in a path": (edit(A, "region: eu", "region: us"), {"Deployment/banner"}),
    "a manifest's file": (lambda fleet: fleet.remove("site/all/cache.yaml"), {"Deployment/cache"}),
    "the last document": (
        lambda fleet: fleet.write(SITE, documents(deployment("site"), service("site", "80/TCP"))),
        {"ConfigMap/pages"},
    ),
    "a file is commented out": (comment_out("site/all/cache.yaml"), {"Deployment/cache"}),
    "the line that names a folder": (edit(PROFILE, "      - site/all\n", ""), SITES - {"Deployment/banner"}),
    "a value": (edit(PROFILE, "name: alerts", "name: rules"), {"ConfigMap/alerts"}),
    "a profile's file is renamed": (move(PROFILE, "profiles/shop/all.yaml"), set()),
    "a manifest's file is renamed": (move(SITE, "site/all/more/main.yml"), set()),
    "a folder is renamed with its line": (
        both(move("site/all", "site/base"), edit(PROFILE, "site/all", "site/base")),
        set(),
    ),
    "another folder is named": (edit(PROFILE, "- site/all", "- site/all/site.yaml"), {"Deployment/cache"}),
    "something like it is added elsewhere": (
        both(
            lambda fleet: fleet.remove("site/all/cache.yaml"),
            lambda fleet: fleet.write("later/mailer.yaml", documents(deployment("mailer"))),
            lambda fleet: fleet.write("CHANGES.md", "Removed: kind: Deployment, name: cache"),
        ),
        {"Deployment/cache"},
    ),
    "deleting": (lambda fleet: fleet.cluster("a", deleting=True), WEBS | SITES | {"ConfigMap/agent"}),
}


def deleted_from_a(plan):
    changes = (change for step in plan.json["steps"] if step["cluster"] == "a" for change in step["changes"])
    return {f"{change['kind']}/{change['name']}" for change in changes if change["op"] == "delete"}


@pytest.mark.parametrize(("slip", "seen"), SLIPS.values(), ids=SLIPS)
def test_slip_is_held_with_what_was_seen_and_an_approval_that_works_as_pasted(fleet, slip, seen):
    base = fleet.git("rev-parse", "HEAD")
    slip(fleet)
    held = fleet.plan("--base", base, expect=3)
    for step in held.json["steps"]:
        deletes = step["action"] == "uninstall" or any(change["op"] == "delete" for change in step["changes"])
        assert step["code"] == "implied-removal" or not deletes
    assert seen in " ".join(step["reason"] for step in held.json["steps"] if step["action"] == "hold")
    fleet.approve(held)
    assert deleted_from_a(fleet.plan("--base", base))


@pytest.mark.parametrize(("change", "going"), PLAIN.values(), ids=PLAIN)
def test_plain_removal_needs_no_approval(fleet, change, going):
    change(fleet)
    assert deleted_from_a(fleet.plan("--base", "HEAD")) == going


def test_typo_in_a_label_that_goes_into_values(fleet):
    fleet.write("zone.yaml", {"objects": [config_map("in-${cluster.labels.region}")]})
    fleet.profile(fleet.release("agent", valuesFiles=["zone.yaml"]), name="everywhere")
    fleet.commit()
    fleet.cluster("b", labels={"env": "staging", "region": "su"})
    assert "has got the label region=su" in fleet.plan("--base", "HEAD", expect=3).step["reason"]
    fleet.cluster("b", labels={"env": "staging", "region": "eu"})
    assert fleet.plan("--base", "HEAD").steps == ["upgrade values-changed agent"]


def test_cluster_loses_a_variable_that_has_a_default(fleet):
    fleet.settings(vars={"size": "small"})
    fleet.cluster("b", vars={"size": "large"})
    fleet.write("large.yaml", {"objects": [config_map("more")]})
    files = [{"path": "${cluster.vars.size}.yaml", "optional": True}]
    fleet.profile(fleet.release("agent", valuesFiles=files), name="everywhere")
    fleet.commit()
    fleet.cluster("b")
    assert "has lost the variable size" in fleet.plan("--base", "HEAD", expect=3).step["reason"]


def test_overlay_loses_its_kustomization(fleet, kustomize):
    fleet.write("site/eu/kustomization.yaml", "resources: [banner.yaml, ../../base]")
    fleet.write("base/kustomization.yaml", "resources: [api.yaml]")
    fleet.objects("base/api.yaml", deployment("api"))
    fleet.commit()
    fleet.remove("site/eu/kustomization.yaml")
    assert "site/eu/kustomization.yaml is gone" in fleet.plan("--base", "HEAD", expect=3).step["reason"]


def test_all_profiles_at_once_are_held(fleet):
    fleet.remove("profiles")
    assert {step["code"] for step in fleet.plan("--base", "HEAD", expect=3).json["steps"]} == {"no-profiles"}


@pytest.mark.parametrize(
    ("obj", "warning"),
    [
        (widget("example.com"), "is held if Widget/one has a status, a finalizer or dependents"),
        (secret("db", a='{{ lookup "v1" "Secret" "" "" | toJson | b64enc }}'), "is held if Secret/db has data from"),
    ],
    ids=["custom resource", "lookup"],
)
def test_what_only_the_cluster_can_tell_is_a_warning_with_its_approval(fleet, obj, warning):
    fleet.profile(fleet.release(objects=[obj]))
    fleet.commit()
    fleet.profile(fleet.release())
    said = fleet.plan("--base", "HEAD").warnings
    assert warning in said and f"objects: [{obj['kind']}/" in said


def test_generated_password_is_foreseen(fleet):
    fleet.profile(fleet.release(objects=[secret("db", password="{{ randAlpha 20 }}"), secret("plain", a="b")]))
    fleet.commit()
    fleet.profile()
    assert fleet.plan("--base", "HEAD", expect=3).json["steps"][0]["allowDelete"]["objects"] == ["Secret/db"]
