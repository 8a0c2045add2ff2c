"""Likely slips: always a warning, and with `strict` a stop."""

import json

import pytest

from tests.support import both_helms
from tests.support.cluster import VOLUMES, config_map, secret, stateful_set, volume

both_ways = pytest.mark.parametrize("strict", [False, True])


def mistyped_beside_a_profile_for_all(fleet):
    fleet.cluster(labels={"env": "dve"})
    fleet.profile(name="everywhere")


@both_ways
@pytest.mark.parametrize(
    ("code", "said", "slip"),
    [
        ("unmatched-cluster", "matches no profile", lambda fleet: fleet.cluster(labels={"env": "dve"})),
        ("stray-file", "base.yaml.bak", lambda fleet: fleet.git("mv", "profiles/base.yaml", "profiles/base.yaml.bak")),
        ("stray-file", "base.yaml is empty", lambda fleet: fleet.write("profiles/base.yaml", "")),
        ("unmatched-cluster", "the cluster has env=dve", mistyped_beside_a_profile_for_all),
    ],
    ids=["label", "ending", "emptied", "label, with a profile for all"],
)
def test_slip_that_would_uninstall(fleet, dev, strict, code, said, slip):
    fleet.settings(strict=strict)
    fleet.profile(fleet.release(), selector="env=dev")
    fleet.profile(name="other", selector="env=prod")
    fleet.write("profiles/README.md", "No profile.")
    fleet.sync()
    slip(fleet)
    for result in (fleet.plan("--base", "HEAD", expect=None), fleet.plan(expect=None), fleet.sync(expect=None)):
        assert (result.code, result.steps) == (
            (3, [f"hold {code} app"]) if strict else (0, ["uninstall not-wanted app"])
        )
        assert said in result.warnings and "README" not in result.warnings
    if strict:
        assert dev.history() == ["deployed"]
        fleet.settings(strict=True, allowDelete=[result.step["allowDelete"]])
        assert fleet.sync().steps == ["uninstall not-wanted app"]


@both_ways
def test_deleting_in_the_wrong_clusters_file(fleet, dev, strict):
    fleet.settings(strict=strict)
    fleet.profile(fleet.release(objects=[volume()]))
    fleet.sync()
    fleet.cluster(deleting=True)
    result = fleet.sync(expect=3 * strict)
    if strict:
        assert "write deleting: dev" in result.step["reason"] and dev.uid("data", VOLUMES)
        fleet.cluster(deleting="prod")
        assert 'the name of this cluster, "dev"' in fleet.validate(expect=1).errors
        fleet.cluster(deleting="dev")
        assert fleet.sync().warnings == ""
    else:
        assert "deletes PersistentVolumeClaim/data" in result.warnings
    assert dev.history() == []


@both_ways
def test_typo_in_an_optional_path_that_turns_stateful_sets_off(fleet, dev, strict):
    fleet.settings(strict=strict)
    fleet.write("values/dev.yaml", {"objects": [stateful_set(f"db{number}") for number in range(7)]})
    fleet.profile(fleet.release(valuesFiles=[{"path": "values/${cluster.name}.yaml", "optional": True}]))
    fleet.sync()
    fleet.profile(fleet.release(valuesFiles=[{"path": "valeus/${cluster.name}.yaml", "optional": True}]))
    for result in (fleet.plan(expect=3 * strict), fleet.sync(expect=3 * strict)):
        assert "valeus/${cluster.name}.yaml exists for no cluster" in result.warnings
        assert (
            len(result.step["allowDelete"]["objects"]) == 7 if strict else "deletes StatefulSet/db0" in result.warnings
        )
    assert bool(dev.uid("db6", "statefulsets")) == strict


def test_plan_names_the_leftover_glob_that_lets_everything_go(fleet, dev):
    fleet.settings(allowDelete=["*"], strict=True)
    fleet.profile(fleet.release("a"), fleet.release("b"))
    fleet.sync()
    fleet.remove("profiles")
    for result in (fleet.plan("--base", "HEAD"), fleet.plan(), fleet.sync()):
        assert result.warnings.count('is allowed by the glob "*" in allowDelete') == 2


@both_ways
def test_encrypted_secret_among_the_templates(fleet, dev, encrypt, strict):
    fleet.settings(strict=strict)
    fleet.write("charts/app/templates/secret.yaml", secret("db", password="hunter2"))
    fleet.profile(fleet.release())
    fleet.sync()
    before = dev.get("db", "secrets")["data"]
    fleet.write(".sops.yaml", {"creation_rules": [{"encrypted_regex": "^stringData$"}]})
    encrypt(json.dumps(secret("db", password="hunter2")))
    (fleet.work / "secret.yaml").rename(fleet.work / "charts/app/templates/secret.yaml")
    for result in (fleet.plan("--base", "HEAD", expect=strict), fleet.plan(expect=strict), fleet.sync(expect=strict)):
        assert "Secret/db is still encrypted" in (result.step["reason"] if strict else result.warnings)
    assert (dev.get("db", "secrets")["data"] == before) == strict


@both_helms
@both_ways
def test_field_that_the_server_does_not_know(fleet, dev, strict):
    fleet.settings(strict=strict)
    fleet.profile(fleet.release(objects=[config_map("settings") | {"dtaa": {"a": "b"}}], values={"image": "web"}))
    for result in (fleet.plan(expect=strict), fleet.sync(expect=strict)):
        assert "ConfigMap/settings has dtaa, which" in (result.step["reason"] if strict else result.warnings)
        assert "Deployment" not in result.warnings + result.step["reason"]
    assert dev.history() == ([] if strict else ["deployed"])
