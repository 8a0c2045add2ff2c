"""Control planes that one test after another uses, and their storage."""

import base64
import contextlib
import json
import os
from unittest import mock

import urllib3

from gitsync.sandbox.controlplane import ControlPlane
from tests.support.commands import share_schemas

# What the API server goes on making for itself after its start.
_THE_SERVERS_OWN = (
    "/registry/leases/kube-system/apiserver-",
    "/registry/configmaps/kube-system/extension-apiserver-",
    "/registry/configmaps/kube-system/kube-apiserver-",
    "/registry/clusterroles/system:",
    "/registry/clusterrolebindings/system:",
    "/registry/roles/kube-",
    "/registry/rolebindings/kube-",
    "/registry/flowschemas/",
    "/registry/prioritylevelconfigurations/",
    "/registry/priorityclasses/system-",
)
_MOST_IN_A_TRANSACTION = 128
_FRUGAL_GO = {"GOMAXPROCS": "1", "GOGC": "300"}


class Storage:
    """A control plane's etcd. Through the API, no object gets an old UID or time, and a namespace takes 5 s to go."""

    def __init__(self, plane):
        self._url = f"{plane.etcd}/v3/kv"

    def revision(self):
        return int(self._ask("range", key=_encoded("none"))["header"]["revision"])

    def restore(self, key, obj):
        self._ask("put", key=_encoded(key), value=_encoded(json.dumps(obj)))

    def delete_all_since(self, revision):
        everything = {"key": _encoded("/registry/"), "range_end": _encoded("/registry0")}
        found = self._ask("range", **everything, keys_only=True, min_create_revision=revision + 1).get("kvs", ())
        keys = [one["key"] for one in found if not base64.b64decode(one["key"]).decode().startswith(_THE_SERVERS_OWN)]
        for first in range(0, len(keys), _MOST_IN_A_TRANSACTION):
            some = keys[first : first + _MOST_IN_A_TRANSACTION]
            self._ask("txn", success=[{"request_delete_range": {"key": key}} for key in some])

    def _ask(self, verb, **body):
        answer = urllib3.request("POST", f"{self._url}/{verb}", json=body, timeout=60)
        assert answer.status == 200, answer.data
        return answer.json()


def _encoded(text):
    return base64.b64encode(text.encode()).decode()


class SharedPlanes(contextlib.ExitStack):
    """Starts each when it is first asked for."""

    def __init__(self):
        super().__init__()
        self._running = {}
        self._in_use = {}  # by number: its revision when the present test got it

    def get(self, number):
        if number not in self._running:
            # Few tests need a second one, and an idle server spends most on its watch cache.
            with mock.patch.dict(os.environ, _FRUGAL_GO):
                plane = self.enter_context(ControlPlane(flags=["--watch-cache=false"] if number else []))
            if not self._running:
                share_schemas(plane.api)
            self._running[number] = plane
        if number not in self._in_use:
            self._in_use[number] = Storage(self._running[number]).revision()
        return self._running[number]

    def clean(self):
        """Removes all that the last test made, which each later command would list and discover."""
        while self._in_use:
            number, revision = self._in_use.popitem()
            Storage(self._running[number]).delete_all_since(revision)
