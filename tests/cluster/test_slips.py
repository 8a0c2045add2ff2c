"""Likely slips stop a step, in a fleet whose fleet.yaml has nothing but a name."""

import json

import pytest

from tests.support.cluster import VOLUMES, config_map, secret, stateful_set, volume


def test_slip_that_would_uninstall_is_held_until_it_is_approved(fleet, dev):
    fleet.profile(fleet.release(), selector="env=dev")
    fleet.sync()
    fleet.cluster(labels={"env": "dve"})
    for result in (fleet.plan("--base", "HEAD", expect=3), fleet.plan(expect=3), fleet.sync(expect=3)):
        assert result.steps == ["hold implied-removal app"] and "has got the label env=dve" in result.warnings
    assert dev.history() == ["deployed"]
    fleet.settings(allowDelete=[result.step["allowDelete"]])
    assert fleet.sync().steps == ["uninstall not-wanted app"]


def test_deleting_in_the_wrong_clusters_file(fleet, dev):
    fleet.sync_app(volume())
    fleet.cluster(deleting=True)
    assert "write deleting: dev" in fleet.sync(expect=3).step["reason"] and dev.uid("data", VOLUMES)
    fleet.cluster(deleting="prod")
    assert 'the name of this cluster, "dev"' in fleet.validate(expect=1).errors
    fleet.cluster(deleting="dev")
    assert (fleet.sync().warnings, dev.history()) == ("", [])


def test_typo_in_an_optional_path_that_turns_stateful_sets_off(fleet, dev):
    fleet.write("values/dev.yaml", {"objects": [stateful_set(f"db{number}") for number in range(7)]})
    fleet.sync_app(valuesFiles=[{"path": "values/${cluster.name}.yaml", "optional": True}])
    fleet.profile(fleet.release(valuesFiles=[{"path": "valeus/${cluster.name}.yaml", "optional": True}]))
    for result in (fleet.plan(expect=3), fleet.sync(expect=3)):
        assert "valeus/${cluster.name}.yaml exists for no cluster" in result.warnings
        assert len(result.step["allowDelete"]["objects"]) == 7
    assert dev.uid("db6", "statefulsets")


@pytest.mark.parametrize("settings", [{}, {"strict": False}])
def test_stateful_set_that_would_take_its_claims_along(fleet, dev, settings):
    fleet.settings(**settings)
    database = stateful_set("db")
    database["spec"] |= {
        "replicas": 1,
        "volumeClaimTemplates": [volume()],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
    }
    fleet.sync_app(database, values={"image": "web"})
    uid = dev.uid("data-db-0", VOLUMES)
    step = fleet.sync_app(values={"image": "web"}, expect=3).step
    assert step["allowDelete"]["objects"] == ["PersistentVolumeClaim/data-db-0", "StatefulSet/db"]
    fleet.cluster(deleting=True)
    assert fleet.sync(expect=3).steps == ["hold protected-objects app"]
    assert uid and dev.uid("data-db-0", VOLUMES) == uid


def test_plan_names_the_leftover_glob_that_lets_everything_go(fleet, dev):
    fleet.settings(allowDelete=["*"])
    fleet.profile(fleet.release("a"), fleet.release("b"))
    fleet.sync()
    fleet.git("mv", "profiles", "profile")
    for result in (fleet.plan("--base", "HEAD"), fleet.plan(), fleet.sync()):
        assert result.warnings.count('is allowed by the glob "*" in allowDelete') == 2


def test_encrypted_secret_among_the_templates(fleet, dev, encrypt):
    fleet.write("charts/app/templates/secret.yaml", secret("db", password="hunter2"))
    fleet.profile(fleet.release())
    fleet.sync()
    before = dev.get("db", "secrets")["data"]
    fleet.write(".sops.yaml", {"creation_rules": [{"encrypted_regex": "^stringData$"}]})
    encrypt(json.dumps(secret("db", password="hunter2")))
    (fleet.work / "secret.yaml").rename(fleet.work / "charts/app/templates/secret.yaml")
    for result in (fleet.plan("--base", "HEAD", expect=1), fleet.plan(expect=1), fleet.sync(expect=1)):
        assert "Secret/db is still encrypted" in result.step["reason"]
    assert dev.get("db", "secrets")["data"] == before


def test_field_that_the_server_does_not_know(fleet, dev):
    # Without its sources, this rule would let everyone in.
    spec = {"podSelector": {}, "ingress": [{"form": [{"podSelector": {}}]}]}
    policy = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "own"}, "spec": spec}
    fleet.profile(
        fleet.release(objects=[config_map("settings") | {"dtaa": {"a": "b"}}, policy], values={"image": "web"})
    )
    for result in (fleet.plan(expect=1), fleet.sync(expect=1)):
        assert "ConfigMap/settings has dtaa, which" in result.step["reason"]
        assert "NetworkPolicy/own has spec.ingress[*].form, which" in result.step["reason"]
        assert "Deployment" not in result.warnings + result.step["reason"]
    assert dev.history() == []
