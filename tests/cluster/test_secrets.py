"""Secret values reach the chart, and nothing else."""

import base64
import gzip

from tests.support.cluster import config_map, crd
from tests.support.gateway import gateway

PASSWORD = "correct-horse-7"
DISGUISES = (PASSWORD, base64.b64encode(PASSWORD.encode()).decode(), PASSWORD.upper())


def assert_no_leak(fleet, dev, *outputs):
    files = [path.read_bytes() for path in fleet.cache.rglob("*") if path.is_file()]
    texts = [(gzip.decompress(f) if f[:2] == b"\x1f\x8b" else f).decode(errors="replace") for f in files]
    texts += [(fleet.folder / "command-lines").read_text(), str(dev.ledger()), str(dev.records())]
    texts += [str(dev.api.list(dev.path("events"), "")[0]), *(result.out + result.err for result in outputs)]
    assert not [text for text in texts for secret in DISGUISES if secret in text]


def plans(fleet, *flags, expect=0):
    return [fleet.gitsync("plan", "-v", "-o", style, *flags, expect=expect) for style in ("json", "text", "markdown")]


def test_sops_values_reach_the_chart_and_plans_show_only_paths(fleet, dev, encrypt):
    encrypt(f"greeting: {PASSWORD}")
    shouted = config_map("shouted", greeting="{{ upper .Values.greeting }}")
    fleet.profile(fleet.release(valuesFiles=["secret.yaml"], values={"objects": [shouted]}))
    outputs = [*plans(fleet), fleet.sync()]
    assert (dev.greeting(), dev.greeting("shouted")) == (PASSWORD, PASSWORD.upper())
    outputs += [fleet.sync(SOPS_AGE_KEY_FILE="/none"), fleet.gitsync("explain", fleet.key())]  # no key is needed
    assert outputs[-2].steps == [] and "(hidden)" in outputs[-1].out

    encrypt("greeting: another")
    outputs += plans(fleet, "--base", "HEAD")
    fleet.profile(fleet.release())  # the secret is now only on the old side of the diff
    outputs += plans(fleet)
    assert outputs[-3].step["changes"][1]["fields"] == [
        {"path": "data.greeting", "before": None, "after": None, "hidden": True}
    ]
    assert_no_leak(fleet, dev, *outputs, fleet.sync())


def test_helms_errors_do_not_quote_secret_values(fleet, dev, encrypt):
    encrypt(f"greeting: {PASSWORD}")
    fleet.profile(fleet.release(valuesFiles=["secret.yaml"]))
    fleet.write("charts/app/templates/bad.yaml", "{{ fail (b64enc .Values.greeting) }}")
    outputs = [*plans(fleet, expect=1), fleet.sync(expect=1)]
    assert "app/templates/bad.yaml:1" in outputs[-1].errors

    spec = "spec: {ports: [{port: 1, protocol: {{ .Values.greeting }} }]}"
    fleet.write("charts/app/templates/bad.yaml", f"apiVersion: v1\nkind: Service\nmetadata: {{name: x}}\n{spec}")
    outputs.append(fleet.sync(expect=1))
    assert "spec.ports[0].protocol: Unsupported value" in outputs[-1].errors
    assert_no_leak(fleet, dev, *outputs, fleet.gitsync("status", expect=1))


def test_data_of_a_secret_is_hidden_even_when_it_comes_from_plain_values(fleet, dev):
    def with_secret(data):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "data": {"password": data}}
        fleet.profile(fleet.release(values={"objects": [secret]}))

    with_secret(DISGUISES[1])
    outputs = [*plans(fleet), fleet.sync()]
    with_secret(f"{PASSWORD}!")  # not base64, so the server refuses it and quotes the patch
    outputs += [*plans(fleet, expect=1), fleet.sync(expect=1)]
    assert not [result for result in outputs for secret in DISGUISES if secret in result.out + result.err]


def test_missing_key_is_an_error_that_changes_nothing(fleet, dev, encrypt):
    encrypt(f"greeting: {PASSWORD}")
    fleet.profile(fleet.release(valuesFiles=["secret.yaml"]))
    assert "sops cannot decrypt secret.yaml" in fleet.sync(expect=1, SOPS_AGE_KEY_FILE="/none").errors
    assert dev.history() == []


def test_values_from_the_cluster_are_merged_in_order_and_followed_at_each_resync(fleet, dev):
    sources = [{"configMap": "common"}, {"secret": "private", "key": "it"}, {"secret": "absent", "optional": True}]
    fleet.write("file.yaml", {"greeting": "file", "echo": {"file": 1, "last": "file"}})
    fleet.profile(fleet.release(valuesFiles=["file.yaml"], valuesFrom=sources, values={"echo": {"last": "inline"}}))
    dev.create("configmaps", "common", data={"values.yaml": "greeting: map\necho: {map: 1, last: map}"})
    missing = fleet.sync(expect=1).step
    assert missing["code"] == "values-from" and "Secret/private" in missing["reason"]

    dev.create("secrets", "private", stringData={"it": "greeting: first"})
    daemon = fleet.daemon("--resync", "0.5s")
    daemon.settles()
    assert dev.get("app")["data"] == {"greeting": "first", "echo": '{"file":1,"last":"inline","map":1}'}
    dev.patch("private", {"stringData": {"it": f"greeting: {PASSWORD}"}}, "secrets")
    daemon.says("upgrade done")
    assert (dev.greeting(), len(dev.history())) == (PASSWORD, 2)
    assert PASSWORD not in daemon.log + str(daemon.status())
    assert_no_leak(fleet, dev)


def test_error_about_a_config_map_is_not_withheld(fleet, dev):
    fleet.profile(fleet.release(values={"objects": [config_map("data", number="5")]}))
    fleet.sync()
    fleet.profile(fleet.release(values={"objects": [config_map("data", number=5)]}))
    assert "data.number: expected string, got 5" in fleet.sync(expect=1).errors


def test_secret_in_an_object_that_is_passed_on_is_not_shown_by_its_heir(fleet, dev, encrypt):
    encrypt(f"token: {PASSWORD}")
    fleet.sync_app(config_map("shared", token="{{ .Values.token }}"), valuesFiles=["secret.yaml"])
    heir = fleet.release("heir", objects=[config_map("shared", token="public")])
    fleet.profile(fleet.release(valuesFiles=["secret.yaml"]), heir)
    assert_no_leak(fleet, dev, *plans(fleet), fleet.sync())
    assert dev.get("shared")["data"] == {"token": "public"}


def test_refusal_of_an_object_that_is_passed_on_does_not_quote_its_heirs_secret(fleet, dev, encrypt):
    def webhook(request):
        refusal = 400, {}, {"message": f'admission webhook "p" denied the request: {PASSWORD} is weak'}
        return refusal if request.method == "PATCH" and PASSWORD.encode() in request.body else None

    encrypt(f"token: {PASSWORD}")
    options = {"valuesFiles": ["secret.yaml"], "takeOwnership": True, "dependsOn": [f"{fleet.name}/app"]}
    heir = fleet.release("heir", objects=[config_map("shared", token="{{ .Values.token }}")], **options)
    for token in ("taken by the heir", "taken back"):
        fleet.profile(fleet.release(objects=[config_map("shared", token=token)]), heir)
        fleet.sync()
    fleet.profile(fleet.release(), heir)
    with gateway(fleet.folder, dev.plane, webhook) as server:
        fleet.connect("dev", server.context)
        result = fleet.sync(expect=1)
    assert "denied the request" in result.errors and PASSWORD not in result.out + result.err


def test_secret_that_yaml_reads_as_a_key_is_not_shown(fleet, dev, encrypt):
    encrypt(f'users: "alice: one\\n{PASSWORD}: bob"\nkeys: "{{{PASSWORD}: x}}"')
    head = "apiVersion: v1\nkind: Secret\nmetadata: {name: users}\n"
    fleet.write("charts/app/templates/users.yaml", head + "stringData:\n  users: |\n    {{ .Values.users }}\n")
    fleet.profile(fleet.release(valuesFiles=["secret.yaml"]))
    outputs = [*plans(fleet, expect=1), fleet.sync(expect=1)]
    assert "Secret/users has [*], which the server does not know" in outputs[-1].out

    fleet.write("charts/app/crds/widget.yaml", crd(fleet.group, keys={"type": "object", "additionalProperties": True}))
    head = f"apiVersion: {fleet.group}/v1\nkind: Widget\nmetadata: {{name: one}}\n"
    for spec in ("{size: 1}", "{size: 1, keys: {{ .Values.keys }} }"):
        fleet.write("charts/app/templates/users.yaml", f"{head}spec: {spec}")
        outputs += [*plans(fleet), fleet.sync()]
    assert "spec.keys[*]" in outputs[-4].out
    assert_no_leak(fleet, dev, *outputs, fleet.control("log", fleet.key()))


def test_plain_values_are_shown_although_the_chart_does_not_render_without_its_secret(fleet, dev):
    dev.create("secrets", "outside", stringData={"values.yaml": f"token: {PASSWORD}"})
    needs_it, sources = config_map("db", token='{{ required "a token" .Values.token }}'), [{"secret": "outside"}]
    fleet.sync_app(needs_it, greeting="one", valuesFrom=sources)
    fleet.profile(fleet.release(objects=[needs_it], greeting="two", valuesFrom=sources))
    assert fleet.plan().step["changes"][0]["fields"] == [{"path": "data.greeting", "before": "one", "after": "two"}]
