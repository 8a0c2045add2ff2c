"""The changes in a plan are against what is live, through all of a key's steps, with only secrets hidden."""

import base64

from tests.support.cluster import REFUSED, config_map, deployment, hook, job, secret

PASSWORD = "correct-horse-7"
IMAGE = "spec.template.spec.containers[name=web].image"


def fields(step):
    return {(change["name"], field.pop("path")): field for change in step["changes"] for field in change["fields"]}


def views(fleet, *flags):
    return "".join(fleet.gitsync("plan", "-v", "-o", style, *flags).out for style in ("json", "text", "markdown"))


def role(*resources):
    rules = [{"apiGroups": [""], "resources": [name], "verbs": ["get"]} for name in resources]
    return {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "web"}, "rules": rules}


def test_edits_that_an_upgrade_resets_are_fields_of_its_change(fleet, dev):
    objects = [deployment("web", replicas=1), config_map("settings", a="1", b="1"), role("pods")]
    fleet.sync_app(*objects, wait=False)
    dev.patch("web", {"spec": {"replicas": 4}}, "deployments")
    dev.patch("web", {"rules": role("pods", "secrets")["rules"]}, "roles")
    dev.patch("settings", {"data": {"a": "2", "added": "by hand"}})
    objects[1] = config_map("settings", a="2", b="2")
    fleet.profile(fleet.release(objects=objects, wait=False))
    step = fleet.plan("--show-live").step
    assert "spec.replicas: 4 -> 1 (resets an edit in the cluster)" in fleet.gitsync("plan").out
    assert fleet.sync("--show-live").step["changes"] == step["changes"]
    assert fields(step) == {
        ("settings", "data.b"): {"before": "1", "after": "2"},
        ("web", "rules"): {"before": role("pods", "secrets")["rules"], "after": role("pods")["rules"], "reset": True},
        ("web", "spec.replicas"): {"before": 4, "after": 1, "reset": True},
    }
    assert dev.get("web", "roles")["rules"] == role("pods")["rules"] and "added" in dev.get("settings")["data"]


def test_object_that_is_taken_over_is_an_update_with_its_fields(fleet, dev):
    dev.create("configmaps", "app", data={"greeting": "by hand", "other": "stays"})
    fleet.profile(fleet.release(greeting="from Git", takeOwnership=True))
    step = fleet.plan().step
    assert ([change["op"] for change in step["changes"]], step["verified"]) == (["update"], "server")
    assert fleet.sync().step["changes"] == step["changes"]
    assert fields(step) == {("app", "data.greeting"): {"before": None, "after": "from Git", "beforeHidden": True}}


def test_fix_that_also_drops_keep_shows_the_rollback_and_the_upgrade(fleet, dev):
    fleet.sync_app(greeting="one", onFailure="keep")
    fleet.sync_app(REFUSED, config_map("extra"), greeting="two", onFailure="keep", expect=1)
    fleet.sync_app(hook(REFUSED, "post-upgrade"), greeting="two", onFailure="keep", expect=1)
    fleet.profile(fleet.release(greeting="three"))
    rollback, upgrade = (plan := fleet.plan()).json["steps"]
    assert plan.steps == ["repair rollback app", "upgrade values-changed app"] and upgrade["verified"] == "render"
    assert fields(rollback)["app", "data.greeting"] == {"before": "two", "after": "one"}
    assert fields(upgrade)["app", "data.greeting"] == {"before": "one", "after": "three"}
    text = fleet.gitsync("plan").out
    assert text.index("* repair") < text.index("~ upgrade")
    assert fleet.sync().steps == plan.steps


def test_only_the_workloads_whose_pods_are_replaced_roll(fleet, dev):
    def workloads(image, replicas):
        container = {"image": image}
        return (
            deployment("rolls", container),
            deployment("scales", replicas=replicas),
            deployment("paused", container, paused=True),
        )

    fleet.sync_app(*workloads("web:1", 1), wait=False)
    fleet.profile(fleet.release(objects=workloads("web:2", 2), wait=False))
    assert [change["name"] for change in fleet.plan().step["changes"] if change.get("rolls")] == ["rolls"]
    assert "restarts the pods of Deployment/rolls\n" in fleet.gitsync("plan").out


def test_test_pods_are_shown_only_if_they_will_run(fleet, dev):
    fleet.push()
    for test, names in ((False, ["app"]), (True, ["app", "app-test"])):
        fleet.profile(fleet.release(values={"testImage": "check"}, test=test))
        for flags in ((), ("--base", "HEAD")):
            assert [change["name"] for change in fleet.plan(*flags).step["changes"]] == names


def test_image_is_shown_beside_a_secret_and_the_secret_is_not(fleet, dev, encrypt):
    def with_image(image):
        web = deployment("web", {"image": image})
        fleet.profile(fleet.release(objects=[web], valuesFiles=["secret.yaml"], wait=False))

    encrypt(f"greeting: {PASSWORD}")
    with_image("web:1")
    fleet.sync()
    encrypt(f"greeting: new-{PASSWORD}")
    with_image("web:2")
    assert fields(fleet.plan().step) == {
        ("app", "data.greeting"): {"before": None, "after": None, "hidden": True},
        ("web", IMAGE): {"before": "web:1", "after": "web:2"},
    }
    offline = fields(fleet.plan("--base", "HEAD", SOPS_AGE_KEY_FILE="/none").step)
    assert offline["web", IMAGE] == {"before": "web:1", "after": "web:2"}
    assert offline["app", "data.greeting"]["after"].startswith("sops")
    assert PASSWORD not in views(fleet) + views(fleet, "--base", "HEAD")

    fleet.remove(".git")  # without the commit that runs, nobody can tell what was secret in it
    assert fields(fleet.plan().step)["web", IMAGE] == {"before": "web:1", "after": "web:2"}
    assert PASSWORD not in views(fleet)


def test_secret_that_is_the_key_of_a_list_or_a_mapping_is_hidden(fleet, dev, encrypt):
    def with_value(value):
        web = deployment("web", {"env": [{"name": "{{ .Values.greeting }}", "value": value}]})
        keyed = config_map("keyed", **{"{{ .Values.greeting }}": value})
        fleet.profile(fleet.release(objects=[web, keyed], valuesFiles=["secret.yaml"], wait=False, drift="warn"))

    encrypt(f"greeting: {PASSWORD}")
    with_value("one")
    shown = views(fleet) + fleet.sync().out
    dev.patch("keyed", {"data": {PASSWORD: "edited"}})
    shown += views(fleet, "--drift")
    with_value("two")
    assert ("web", "spec.template.spec.containers[name=web].env[*].value") in fields(fleet.plan().step)
    assert PASSWORD not in shown + views(fleet) + fleet.sync().out


def test_adoption_hides_the_text_of_the_old_releases_own_values(fleet, dev):
    url = f"postgres://u:{PASSWORD}@db"
    encoded = config_map(
        "encoded", url="{{ b64enc .Values.greeting }}", part='{{ regexFind "cor[^@]*|$" .Values.greeting | quote }}'
    )
    fleet.write(
        "values.json", {"objects": [encoded, config_map("plain", size="{{ .Values.size | default 1 | quote }}")]}
    )
    dev.ensure_namespace()
    chart, values = fleet.work / "charts/app", fleet.work / "values.json"
    dev.helm("install", "app", chart, f"--values={values}", f"--set=greeting={url}", "--set=size=3")
    fleet.profile(fleet.release(valuesFiles=["values.json"]))
    step = fleet.plan().step
    assert step["code"] == "adopt" and fields(step)["plain", "data.size"] == {
        "before": None,
        "after": "1",
        "beforeHidden": True,
    }
    shown = views(fleet) + fleet.sync().out
    assert PASSWORD not in shown and base64.b64encode(url.encode()).decode() not in shown


def test_takeover_hides_the_secrets_of_the_release_that_had_the_object(fleet, dev, encrypt):
    encrypt(f"greeting: {PASSWORD}")
    fleet.profile(old := fleet.release("old", valuesFiles=["secret.yaml"]))
    fleet.sync()
    fleet.profile(old, fleet.release("new", objects=[config_map("old", greeting="public")], takeOwnership=True))
    assert PASSWORD not in views(fleet)


def test_unchanged_secret_and_job_are_no_change(fleet, dev):
    fleet.sync_app(secret("login", password="a", user="b"), job("seed"))
    fleet.profile(fleet.release(objects=[secret("login", password="changed", user="b"), job("seed")]))
    assert list(fields(fleet.plan().step)) == [("login", "stringData.password")]


def test_object_that_an_upgrade_takes_back_is_a_change(fleet, dev):
    shared = config_map("shared", x="1")
    fleet.sync_app(shared)
    other = fleet.release("other", objects=[shared], takeOwnership=True)
    fleet.profile(fleet.release(objects=[shared]), other)
    fleet.sync()
    fleet.profile(fleet.release(greeting="new", objects=[shared]), other)
    moved = fields(fleet.plan().step)["shared", 'metadata.annotations["meta.helm.sh/release-name"]']
    fleet.sync()
    assert (moved["before"], moved["after"], dev.holder("shared")) == ("other", "app", "app")


def test_takeover_shows_only_the_path_of_a_live_password_unless_asked(fleet, dev):
    def web(value, **container):
        return deployment("web", {"env": [{"name": "PASSWORD", "value": value}]} | container, replicas=0)

    dev.create("deployments", "web", spec=web(PASSWORD)["spec"] | {"replicas": 2})
    dev.create("secrets", "login", stringData={"password": f"secret-{PASSWORD}"})
    objects = [web("from Git", image="web:2"), secret("login", password="from Git")]
    fleet.profile(fleet.release(objects=objects, takeOwnership=True, wait=False))
    found, path = fields(fleet.plan().step), IMAGE.replace("image", "env[name=PASSWORD].value")
    assert found["web", path] == {"before": None, "after": "from Git", "beforeHidden": True}
    assert [found["web", shown]["before"] for shown in (IMAGE, "spec.replicas")] == ["web", 2]
    shown = views(fleet, "--show-live")
    assert PASSWORD in shown and f"secret-{PASSWORD}" not in shown
    assert base64.b64encode(f"secret-{PASSWORD}".encode()).decode() not in shown
    hidden, result = views(fleet), fleet.sync()
    assert PASSWORD not in hidden + result.out + result.err
