"""The ways in which a kubeconfig can prove who we are."""

import base64
import json

import pytest

from gitsync.kube.api import Api, KubeError
from gitsync.sandbox.controlplane import ControlPlane
from tests.support import servers
from tests.support.cluster import rule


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
