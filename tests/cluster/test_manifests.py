"""Plain manifests and kustomizations are ordinary releases, under every guarantee."""

import base64
import json
import os
import subprocess

import pytest

from tests.support.cluster import (
    CRDS,
    REFUSED,
    VOLUMES,
    config_map,
    crd,
    deployment,
    hook,
    namespace,
    secret,
    volume,
    widget,
)
from tests.support.tools import program
from tests.support.waiting import eventually

PASSWORD = "correct-horse-7"
ONLY_DATA = "--encrypted-regex=^(data|stringData)$"


def in_namespace(name, obj):
    return obj | {"metadata": obj["metadata"] | {"namespace": name}}


def test_manifests_are_a_helm_release_and_their_text_arrives_untouched(fleet, dev):
    texts = {
        "go": "{{ $labels.job }} <no value>",
        "shell": "${HOME} $(id)\n---\n  two\n\n",
        "word": "on",
        "odd": "é\t\x85",
    }
    elsewhere = f"{fleet.name}-b"
    fleet.objects("apps/a.yaml", in_namespace(elsewhere, config_map("far")), config_map("texts", **texts))
    fleet.write(
        "apps/deep/b.yml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: app}\ndata:\n  greeting: ${cluster.name}\n",
    )
    fleet.write("apps/z.json", namespace(elsewhere))
    fleet.write("apps/README.md", "not YAML: [")
    fleet.profile(fleet.plain("apps"))
    assert fleet.plan().steps == fleet.sync().steps == ["install not-installed app"]
    assert (dev.get("texts")["data"], dev.greeting(), dev.owner()) == (texts, "dev", f"{fleet.name}/base")
    assert dev.get("far", namespace=elsewhere) and fleet.plan("--drift").warnings == ""
    fleet.helm_calls()
    assert (fleet.sync().steps, fleet.helm_calls()) == ([], [])

    fleet.objects("apps/deep/b.yml", config_map("app", greeting="new"))
    fields = [{"path": "data.greeting", "before": "dev", "after": "new"}]
    for result in (fleet.plan("--base", "HEAD"), fleet.plan(), fleet.sync()):
        assert [change["fields"] for change in result.step["changes"]] == [fields]
    dev.helm("rollback", "app", "1")
    assert (dev.greeting(), fleet.sync().steps) == ("dev", ["upgrade put-back app"])


def test_crd_and_its_instance_share_a_release_and_a_large_crd_stays_outside_the_record(fleet, dev):
    noise = {"type": "string", "description": base64.b64encode(os.urandom(450_000)).decode()}
    definitions = [crd(fleet.group, kind, note=noise) for kind in ("Widget", "Gadget", "Gizmo")]
    definitions[1]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = base64.b64encode(
        os.urandom(450_000)
    ).decode()
    fleet.objects("bundle.yaml", widget(fleet.group, size=1), *definitions)
    fleet.profile(fleet.plain("bundle.yaml"))
    fleet.sync()
    assert dev.uid("one", dev.widgets(fleet.group)) and "CustomResourceDefinition" not in dev.helm(
        "get", "manifest", "app"
    )
    fleet.profile()
    fleet.sync()
    assert dev.get(f"widgets.{fleet.group}", CRDS) and not dev.uid("one", dev.widgets(fleet.group))


def test_manifests_that_overflow_the_record_are_a_clear_error(fleet, dev):
    maps = (config_map(name, text=base64.b64encode(os.urandom(450_000)).decode()) for name in "ab")
    fleet.objects("big.yaml", *maps)
    fleet.profile(fleet.plain("big.yaml"))
    assert "at most 1 MiB" in fleet.sync(expect=1).errors


def test_object_keeps_its_uid_between_folders_releases_and_a_chart(fleet, dev):
    moving = [volume(), crd(fleet.group)]
    fleet.objects("one/all.yaml", *moving, config_map("stays"))
    fleet.profile(fleet.plain("one"))
    fleet.sync()

    def uids():
        return dev.uid("data", VOLUMES), dev.uid(f"widgets.{fleet.group}", CRDS)

    before = uids()
    fleet.git("mv", "one", "two")
    fleet.profile()
    fleet.profile(fleet.plain("two"), name="other")
    assert fleet.sync().steps == ["handoff owner-changed app"]
    fleet.objects("two/all.yaml", config_map("stays"))
    fleet.objects("three/all.yaml", *moving)
    fleet.profile(fleet.plain("two"), fleet.plain("three", name="next"), name="other")
    fleet.sync()
    assert dev.holder("data", VOLUMES) == "next"
    fleet.profile(fleet.plain("two"), fleet.release("next", objects=moving), name="other")
    assert fleet.sync().steps == ["upgrade chart-changed next"]
    assert all(before) and uids() == before


def test_guards_drift_and_rollback_hold_for_manifests(fleet, dev):
    fleet.objects("apps/data.yaml", volume())
    fleet.objects("apps/map.yaml", config_map("own", greeting="git"))
    fleet.profile(fleet.release(manifests=["apps"], drift="correct"))
    fleet.sync()
    dev.patch("own", {"data": {"greeting": "edited"}})
    assert (fleet.sync().steps, dev.greeting("own")) == (["repair drift app"], "git")
    fleet.objects("apps/map.yaml", config_map("own", greeting="bad"), REFUSED)
    assert (fleet.sync(expect=1).steps[-1], dev.greeting("own")) == ("repair rollback app", "git")
    fleet.objects("apps/map.yaml", config_map("own", greeting="git"))
    fleet.sync()
    fleet.profile(fleet.plain("apps"))
    assert fleet.sync(expect=3).steps == ["hold chart-replaced app"]
    fleet.profile(fleet.release(manifests=["apps"]))
    fleet.remove("apps/data.yaml")
    for result in (fleet.plan(expect=3), fleet.sync(expect=3)):
        assert result.steps == ["hold protected-objects app"]
    fleet.remove("apps")
    assert fleet.sync(expect=1).steps == ["error bad-release app"]
    assert dev.uid("data", VOLUMES) and dev.uid("own")


@pytest.mark.parametrize("flags", [[], ["--server-side"]])
def test_objects_of_kubectl_apply_are_adopted_and_lose_what_git_has_dropped(fleet, dev, flags):
    old = deployment("web", {"env": [{"name": "OLD", "value": "1"}, {"name": "BOTH", "value": "2"}]})
    fleet.objects("old.yaml", old, config_map("settings", old="1", both="2"))
    dev.ensure_namespace()
    kubectl = [program("kubectl"), f"--kubeconfig={dev.plane.kubeconfig}", f"--namespace={fleet.name}"]
    subprocess.run([*kubectl, "apply", *flags, "-f", fleet.work / "old.yaml"], check=True, env={"HOME": fleet.folder})
    dev.patch("settings", {"data": {"operators": "3"}})
    uids = dev.uid("web", "deployments"), dev.uid("settings")
    fleet.objects(
        "new.yaml", deployment("web", {"env": [{"name": "BOTH", "value": "2"}]}), config_map("settings", both="2")
    )
    fleet.profile(fleet.plain("new.yaml"))
    assert "takeOwnership" in fleet.sync(expect=1).errors
    fleet.profile(fleet.plain("new.yaml", takeOwnership=True))
    fleet.sync()
    assert (dev.uid("web", "deployments"), dev.uid("settings")) == uids
    assert dev.get("settings")["data"] == {"both": "2", "operators": "3"}
    assert "OLD" not in str(dev.get("web", "deployments")["spec"])
    assert "last-applied" not in str(dev.get("settings")["metadata"]["annotations"])


def test_push_builds_only_what_reads_the_changed_file(fleet, dev, kustomize):
    fleet.objects("base/map.yaml", config_map("app", greeting="one"))
    fleet.write("base/kustomization.yaml", {"resources": ["map.yaml"]})
    for name in "ab":
        fleet.write(f"{name}/kustomization.yaml", {"resources": ["../base"], "namePrefix": f"{name}-"})
    fleet.write("c/kustomization.yaml", {"configMapGenerator": [{"name": "c", "files": ["motd=text"]}]})
    fleet.write("c/text", "hello")
    fleet.profile(*(fleet.plain(name, name=name) for name in "abc"))
    daemon = fleet.daemon()
    daemon.settles(fleet.push())
    assert (kustomize(), len(fleet.helm_writes())) == (3, 3)

    fleet.write("base/README.md", "no kustomization reads this")
    daemon.settles(fleet.push())
    assert (kustomize(), fleet.helm_calls()) == (0, [])
    fleet.objects("base/map.yaml", config_map("app", greeting="two"))
    fleet.push()
    daemon.says("upgrade done", times=2)
    assert (kustomize(), fleet.helm_writes()) == (2, ["upgrade a", "upgrade b"])
    daemon.stop()
    assert (dev.greeting("b-app"), fleet.sync().steps, kustomize()) == ("two", [], 0)


def test_manifests_and_values_of_another_repository_follow_its_pushes(fleet, dev):
    team = fleet.other_repo()
    team.write("deploy/map.yaml", config_map("theirs", greeting="one"))
    team.write("values.yaml", {"greeting": "one"})
    team.push()
    there = {"git": team.url, "ref": "main"}
    fleet.profile(fleet.release(manifests=[there | {"path": "deploy"}], valuesFiles=[there | {"path": "values.yaml"}]))
    daemon = fleet.daemon()
    daemon.settles(fleet.push())
    team.write("deploy/map.yaml", config_map("theirs", greeting="two"))
    team.push()
    daemon.until(lambda: dev.greeting("theirs") == "two")
    team.write("values.yaml", {"greeting": "three"})
    team.push()
    daemon.until(lambda: dev.greeting() == "three")


def test_encrypted_manifests_are_decrypted_and_leave_no_plain_text(fleet, dev, encrypt, kustomize):
    def as_yaml(*objects):
        return "".join(f"---\n{json.dumps(obj)}\n" for obj in objects)

    tricky = f"{PASSWORD} ${{cluster.name}}"
    encrypt(as_yaml(secret("one", word=tricky), secret("two", word=PASSWORD)), "plain/secrets.yaml", ONLY_DATA)
    encrypt(as_yaml(secret("three", word=PASSWORD)), "built/secret.yaml", ONLY_DATA)
    encrypt(f"word={PASSWORD}\n", "built/four.env")
    generator = {"name": "four", "envs": ["four.env"], "options": {"disableNameSuffixHash": True}}
    fleet.write(
        "built/kustomization.yaml", {"resources": ["secret.yaml"], "secretGenerator": [generator], "namePrefix": "k-"}
    )
    mixed = fleet.work / "plain/secrets.yaml"
    mixed.write_text(mixed.read_text() + as_yaml(config_map("open")))
    fleet.profile(fleet.plain("plain", "built"))
    scratch = fleet.folder / "tmp"
    scratch.mkdir()
    fleet.env["TMPDIR"] = str(scratch)
    no_key = {"SOPS_AGE_KEY_FILE": "/none"}
    outputs = [fleet.validate(**no_key), fleet.gitsync("render", fleet.key(), "--live", **no_key)]
    assert outputs[0].warnings == "" and "name: k-four" in outputs[1].out
    outputs += [fleet.gitsync("plan", "-v"), fleet.sync()]
    words = [
        base64.b64decode(dev.get(n, "secrets")["data"]["word"]).decode() for n in ("one", "two", "k-three", "k-four")
    ]
    assert words == [tricky, PASSWORD, PASSWORD, PASSWORD] and dev.uid("open")
    assert fleet.sync(**no_key).steps == []

    fleet.write("built/kustomization.yaml", {"resources": ["secret.yaml", "secret.yaml"]})
    outputs.append(fleet.sync(expect=1))
    eventually(lambda: not any(scratch.iterdir()))  # the guardian clears it once the command has ended
    files = [path.read_bytes() for path in fleet.cache.rglob("*") if path.is_file()]
    texts = [*(content.decode(errors="replace") for content in files), *(result.out + result.err for result in outputs)]
    assert not [text for text in texts if PASSWORD in text or base64.b64encode(PASSWORD.encode()).decode() in text]


def test_hook_annotation_in_a_manifest_is_dropped(fleet, dev):
    fleet.objects("a.yaml", hook(config_map("seed"), "post-delete"))
    fleet.profile(fleet.plain("a.yaml"))
    assert "ConfigMap/seed is applied as an ordinary object" in fleet.sync().warnings
    assert dev.holder("seed") == "app"


def test_secret_generator_takes_variables_and_encrypted_files_of_any_name(fleet, dev, encrypt, kustomize):
    encrypt("word=private\n", "apps/a.env.encrypted", "--input-type=dotenv", "--output-type=dotenv")
    encrypt("raw private", "apps/key.pem")
    encrypt(json.dumps(secret("for-${cluster.name}", word="private")), "apps/named.yaml", ONLY_DATA)
    generator = {
        "name": "made",
        "envs": ["a.env.encrypted"],
        "files": ["key.pem"],
        "literals": ['host="${cluster.name}"'],
    }
    options = {"disableNameSuffixHash": True}
    fleet.write("apps/kustomization.yaml", {"secretGenerator": [generator], "generatorOptions": options})
    fleet.profile(fleet.plain("apps", "apps/named.yaml"))
    fleet.sync()
    data = {key: base64.b64decode(text).decode() for key, text in dev.get("made", "secrets")["data"].items()}
    assert data == {"word": "private", "key.pem": "raw private", "host": "dev"} and dev.uid("for-dev", "secrets")


def test_json_manifest_with_an_emoji_as_a_surrogate_pair_is_applied(fleet, dev):
    fleet.write("smile.json", config_map("smile", face="\N{GRINNING FACE}"))
    assert "\\ud83d\\ude00" in (fleet.work / "smile.json").read_text()
    fleet.profile(fleet.plain("smile.json"))
    fleet.sync()
    assert dev.get("smile")["data"] == {"face": "\N{GRINNING FACE}"}
