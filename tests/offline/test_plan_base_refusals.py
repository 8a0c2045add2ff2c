"""What `plan --base` can foresee with no cluster."""

import pytest

from tests.support.cluster import config_map, crd, deployment, job, secret, service, stateful_set, volume, widget


@pytest.fixture(autouse=True)
def _one_cluster(fleet):
    fleet.cluster("dev", labels={"env": "dev"})


def changed(obj, **spec):
    return obj | {"spec": obj["spec"] | spec}


def plan(fleet, before, after, expect=0, **fields):
    fleet.profile(fleet.release(objects=before, **fields))
    fleet.push()
    fleet.profile(fleet.release(objects=after, **fields))
    return fleet.plan("--base", "HEAD", expect=expect)


def claim(size):
    return changed(volume(), resources={"requests": {"storage": size}})


FIXED = config_map("fixed", a="1") | {"immutable": True}


@pytest.mark.parametrize(
    ("before", "after", "field"),
    [
        (job("seed", "one"), job("seed", "two"), "spec.template"),
        (deployment("web"), changed(deployment("web"), selector={"matchLabels": {"a": "b"}}), "spec.selector"),
        (stateful_set("db"), changed(stateful_set("db"), volumeClaimTemplates=[volume()]), "spec.volumeClaimTemplates"),
        (service("web", "80/TCP"), changed(service("web", "80/TCP"), clusterIP="None"), "spec.clusterIP"),
        (changed(service("web", "80/TCP"), clusterIP="None"), service("web", "80/TCP"), "spec.clusterIP"),
        (secret("tls"), secret("tls") | {"type": "kubernetes.io/tls"}, "type"),
        (FIXED, FIXED | {"data": {"a": "2"}}, "data"),
        (claim("2Gi"), claim("1Gi"), "spec.resources.requests.storage"),
    ],
)
def test_well_known_immutable_field_is_held(fleet, before, after, field):
    step = plan(fleet, [before], [after], expect=3).step
    assert (step["code"], step["verified"]) == ("immutable", "offline") and field in step["reason"]
    assert step["allowDelete"]["recreate"] == [f"{after['kind']}/{after['metadata']['name']}"]


def test_default_that_is_written_out_or_a_larger_volume_is_no_immutable_change(fleet):
    before = [stateful_set("db"), secret("a", x="1") | {"immutable": True}, claim("1Gi")]
    after = [changed(before[0], podManagementPolicy="OrderedReady"), before[1] | {"type": "Opaque"}, claim("2048Mi")]
    assert plan(fleet, before, after).steps == ["upgrade values-changed app"]


def test_recreate_and_a_job_that_is_named_after_the_revision_are_not_held(fleet):
    assert "makes it again" in plan(fleet, [job("seed", "one")], [job("seed", "two")], recreate=["Job"]).step["reason"]
    template = "apiVersion: batch/v1\nkind: Job\nmetadata: {name: seed-{{ .Release.Revision }} }\nspec: {template: %s}"
    fleet.write("charts/app/templates/job.yaml", template % "{a: 1}")
    fleet.push()
    fleet.write("charts/app/templates/job.yaml", template % "{a: 2}")
    assert "unless it renders otherwise on a cluster" in fleet.plan("--base", "HEAD").warnings


def test_clash_with_a_release_that_stays_or_with_another_new_one_is_an_error(fleet):
    fleet.profile(owner := fleet.release("owner", greeting="old"))
    fleet.push()
    taker = fleet.release("taker", objects=[config_map("owner", greeting="new")])
    fleet.profile(owner, taker)
    assert f"it belongs to {fleet.name}/owner" in fleet.plan("--base", "HEAD", expect=1).step["reason"]
    fleet.profile(owner, taker | {"takeOwnership": True})
    update = next(change for change in fleet.plan("--base", "HEAD").step["changes"] if change["name"] == "owner")
    assert (update["op"], update["fields"]) == ("update", [{"path": "data.greeting", "before": "old", "after": "new"}])
    fleet.profile(owner, *(fleet.release(name, objects=[config_map("shared")]) for name in "ab"))
    assert fleet.plan("--base", "HEAD", expect=1).steps == ["install not-installed a", "error failed b"]


def test_unsafe_crd_change_is_held_or_warned_of(fleet):
    wide, renamed = crd(fleet.group, colour={"type": "string"}), crd(fleet.group)
    renamed["spec"]["versions"][0]["name"] = "v2"
    assert "would drop v1" in plan(fleet, [wide], [renamed], expect=3).step["reason"]
    assert "drops or retypes spec.colour" in plan(fleet, [wide], [crd(fleet.group)]).warnings

    user = fleet.release("user", objects=[widget(fleet.group, colour="red")])
    fleet.profile(fleet.release(objects=[wide]), user)
    fleet.push()
    fleet.profile(fleet.release(objects=[crd(fleet.group)]), user)
    step = fleet.plan("--base", "HEAD", expect=3).step
    assert step["code"] == "crd-unsafe" and "spec.colour, used by Widget/one" in step["reason"]


def test_broken_template_is_an_error_even_if_the_release_has_secrets(fleet):
    fleet.profile(fleet.release(valuesFrom=[{"secret": "db"}]))
    fleet.push()
    fleet.write("charts/app/templates/more.yaml", '{{ required "give a password" .Values.password }}')
    assert "give a password" in fleet.plan("--base", "HEAD").warnings
    fleet.write("charts/app/templates/more.yaml", "{{ broken")
    assert "parse error" in fleet.plan("--base", "HEAD", expect=1).step["reason"]


def test_profile_that_matches_no_cluster_is_warned_of(fleet):
    fleet.push()
    fleet.profile(fleet.release(), selector="env=staging")
    assert 'the profile "base" matches no cluster' in fleet.plan("--base", "HEAD").warnings
