"""The ways in which a kubeconfig can prove who we are."""

import base64
import json
import time
from datetime import UTC, datetime
from urllib.parse import parse_qs

import pytest

from gitsync.base import goyaml
from gitsync.kube.api import Api, KubeError
from gitsync.sandbox.controlplane import ControlPlane
from tests.support import servers
from tests.support.cluster import rule
from tests.support.gateway import gateway
from tests.support.waiting import eventually


def encoded(content):
    return base64.b64encode(content).decode()


def test_embedded_client_certificate_and_an_oidc_provider(fleet):
    certificate, key = servers.certificate(fleet.folder)
    with ControlPlane(workloads=False, flags=[f"--client-ca-file={certificate}"]) as plane:
        dev = fleet.cluster("dev", plane)
        with open(plane.context["cluster"]["certificate-authority"], "rb") as ca:
            server = {"server": plane.api.server, "certificate-authority-data": encoded(ca.read())}
        token = dev.account(rule("*"))["user"]["token"]  # a real JWT, as an OIDC provider would give
        oidc = {"id-token": token, "client-id": "x", "idp-issuer-url": plane.api.server}
        users = {
            "certificate": {
                "client-certificate-data": encoded(certificate.read_bytes()),
                "client-key-data": encoded(key.read_bytes()),
            },
            "oidc": {"auth-provider": {"name": "oidc", "config": oidc}},
        }
        for name, user in users.items():
            fleet.connect("dev", {"cluster": server, "user": user})
            fleet.profile(fleet.release(greeting=name))
            fleet.sync()
            assert dev.greeting() == name


@pytest.mark.parametrize("kind", ["tokenFile", "exec"])
def test_credentials_that_expire_keep_working(fleet, dev, kind):
    context, token, plugin = dev.account(rule("*")), fleet.folder / "token", fleet.folder / "plugin"
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "%s"}}
    plugin.write_text(f"#!/bin/sh\ntoken=$(cat $FILE) || exit 1\nprintf '{json.dumps(answer)}' $token")
    plugin.chmod(0o755)
    run = {"command": "./plugin", "apiVersion": answer["apiVersion"], "interactiveMode": "Never"}
    users = {
        "tokenFile": {"tokenFile": "token"},
        "exec": {"exec": run | {"env": [{"name": "FILE", "value": str(token)}]}},
    }
    fleet.connect("dev", context | {"user": users[kind]})
    fleet.profile(fleet.release())
    assert "No such file" in fleet.sync(expect=1).errors  # and it does not go on anonymously

    token.write_text(context["user"]["token"])
    daemon = fleet.daemon()
    daemon.settles()
    token.write_text(dev.plane.context["user"]["token"])
    dev.delete(fleet.name, "serviceaccounts")
    daemon.until(lambda: is_refused(context))
    fleet.profile(fleet.release(greeting="new"))
    daemon.settles(fleet.push())
    assert dev.greeting() == "new" and "ERROR" not in daemon.log


def is_refused(context):
    try:
        Api(context).get("/version")
    except KubeError as error:
        return error.status == 401


def test_slow_plugin_is_run_ahead_of_time_and_holds_up_no_request(tmp_path):
    """The second run does not end until we let it."""
    expiry = datetime.fromtimestamp(time.time() + 6, UTC).isoformat()
    answer = json.dumps({"status": {"token": "%s", "expirationTimestamp": expiry}})
    script = f"""cd {tmp_path}; token=first
        if [ -e ran ]; then touch running; until [ -e go-on ]; do sleep 0.05; done; token=second; fi
        touch ran; printf '{answer}' $token"""
    with gateway(tmp_path, intercept=lambda r: (200, {}, {"sent": r.headers["Authorization"]})) as server:
        api = Api(server.context | {"user": {"exec": {"command": "sh", "args": ["-c", script]}}})
        eventually(lambda: api.get("/x") and (tmp_path / "running").exists())
        assert api.get("/x") == {"sent": "Bearer first"}
        (tmp_path / "go-on").touch()
        eventually(lambda: api.get("/x") == {"sent": "Bearer second"})


class Provider:
    """An OIDC provider for a client with no secret, whose refresh tokens work once."""

    def __init__(self, id_token):
        self.id_token, self.renewals = id_token, 0

    def __call__(self, request):
        if request.method == "GET":
            return 200, {}, {"token_endpoint": f"https://{request.headers['Host']}/token"}
        form = parse_qs(request.body.decode())
        if form.get("client_id") != ["kubectl"] or form["refresh_token"] != [f"refresh-{self.renewals}"]:
            return 400, {}, {"error": "invalid_grant"}
        self.renewals += 1
        return 200, {}, {"id_token": self.id_token, "refresh_token": f"refresh-{self.renewals}"}


def test_oidc_token_is_renewed_once_over_verified_tls_and_saved_for_kubectl(fleet, dev):
    provider = Provider(dev.account(rule("*"))["user"]["token"])
    fleet.profile(fleet.release())
    with gateway(fleet.folder, intercept=provider) as server:
        expired = ".".join(["e30", encoded(b'{"exp": 1}'), "x"])
        config = {
            "client-id": "kubectl",
            "idp-issuer-url": server.url,
            "id-token": expired,
            "refresh-token": "refresh-0",
        }
        context = dev.plane.context | {"user": {"auth-provider": {"name": "oidc", "config": config}}}
        fleet.connect("dev", context)
        assert "certificate verify failed" in fleet.plan(expect=1).errors and not server.requests

        config["idp-certificate-authority"] = server.context["cluster"]["certificate-authority"]
        fleet.connect("dev", context)
        assert fleet.plan().steps == fleet.sync().steps == ["install not-installed app"]
    saved = goyaml.typed(goyaml.parse(fleet.kubeconfig.read_bytes())[0])["users"][0]["user"]["auth-provider"]["config"]
    assert (provider.renewals, saved) == (1, config | {"id-token": provider.id_token, "refresh-token": "refresh-1"})
    assert "app" in servers.run(fleet.real_helm, "list", "-n", fleet.name, env=fleet.env).decode()
