"""What a kubeconfig says about the way to a server. Each form is tried with helm too, which is the measure."""

import base64

import pytest

from gitsync.kube.api import Api
from tests.support import servers
from tests.support.cluster import rule
from tests.support.gateway import gateway, proxy
from tests.support.tools import program

RBAC = "/apis/rbac.authorization.k8s.io/v1"


def installs(fleet, context):
    fleet.connect("dev", context)
    fleet.profile(fleet.release())
    return fleet.sync().steps == ["install not-installed app"]


def test_impersonated_groups_count(fleet, dev):
    dev.create(f"{RBAC}/clusterroles", fleet.name, rules=[rule("*")])
    role, group = {"kind": "ClusterRole", "name": fleet.name}, {"kind": "Group", "name": fleet.name}
    dev.create(f"{RBAC}/clusterrolebindings", fleet.name, roleRef=role, subjects=[group])
    other = {"as": "nobody", "as-uid": "1", "as-groups": ["one", fleet.name], "as-user-extra": {"acme.com/team": ["a"]}}
    context = dev.plane.context | {"user": dev.plane.context["user"] | other}
    assert installs(fleet, context)
    review = Api(context).request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    seen = review["status"]["userInfo"]
    assert (seen["uid"], seen["extra"], seen["groups"][:2]) == ("1", {"acme.com/team": ["a"]}, other["as-groups"])


@pytest.mark.parametrize("kind", ["http", "socks5"])
def test_proxy_url_with_an_escaped_password(fleet, dev, kind):
    with proxy(kind) as (port, seen):
        cluster = dev.plane.context["cluster"]
        behind = {"server": cluster["server"].replace("127.0.0.1", "localhost"), "tls-server-name": "127.0.0.1"}
        behind["proxy-url"] = f"{kind}://me:p%40ss@127.0.0.1:{port}"
        assert installs(fleet, dev.plane.context | {"cluster": cluster | behind})
    assert set(seen) == {("me:p@ss", "localhost")}  # the proxy looks the name up


def test_certificate_authority_may_be_an_intermediate(fleet, dev):
    def issue(name, *flags):
        files = fleet.folder / f"{name}.crt", fleet.folder / f"{name}.key"
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", files[1])
        servers.run(program("openssl"), "req", "-x509", *key, "-subj", f"/CN={name}", "-out", files[0], *flags)
        return files

    root = issue("root")
    middle = issue("middle", "-CA", root[0], "-CAkey", root[1])
    leaf = issue("leaf", "-CA", middle[0], "-CAkey", middle[1], "-addext", "subjectAltName=IP:127.0.0.1")
    with gateway(fleet.folder, dev.plane, tls=leaf) as server:
        cluster = server.context["cluster"]
        assert installs(fleet, server.context | {"cluster": cluster | {"certificate-authority": str(middle[0])}})
        fleet.connect("dev", server.context | {"cluster": cluster | {"certificate-authority": str(issue("other")[0])}})
        assert "certificate verify failed" in fleet.plan(expect=1).errors


@pytest.mark.parametrize("scheme", ["", "http://"])
def test_no_credential_is_sent_without_tls(fleet, dev, scheme):
    with gateway(fleet.folder, dev.plane, plain=True) as server:
        fleet.connect("dev", server.context | {"cluster": {"server": scheme + server.url.removeprefix("http://")}})
        fleet.profile(fleet.release())
        assert "begin the kubeconfig's server with https://" in fleet.sync(expect=1).errors
    assert server.requests and not any("Authorization" in request.headers for request in server.requests)


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({"username": "me", "password": "p:ss"}, "Basic " + base64.b64encode(b"me:p:ss").decode()),
        ({"token": "old", "tokenFile": "token"}, "Bearer from-file"),
        ({"token": "static", "exec": {"command": "false"}}, "Bearer static"),
    ],
)
def test_which_credential_is_sent(tmp_path, monkeypatch, user, header):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "token").write_text("from-file\n")
    with gateway(tmp_path, intercept=lambda _: (200, {}, {})) as server:
        Api(server.context | {"user": user}).get("/x")
    assert server.requests[0].headers["Authorization"] == header


def test_token_with_a_line_break_is_named_and_not_shown(fleet, dev):
    fleet.connect("dev", dev.plane.context | {"user": {"token": "hush\nhush"}})
    result = fleet.plan(expect=1)
    assert "line break" in result.errors and "hush" not in result.out + result.err
