"""The sandbox keeps to itself."""

import socket

import pytest

from gitsync.sandbox.controlplane import ControlPlane
from tests.support.cluster import Cluster
from tests.support.waiting import eventually

API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"


def test_api_server_dials_no_service():
    """The Service leads to a listener of our own, so that a dial would be seen and would stay on loopback."""
    with ControlPlane(workloads=False) as plane, socket.create_server(("127.0.0.1", 0)) as listener:
        cluster = Cluster(plane, "default", None)
        cluster.create("services", "outside", spec={"type": "ExternalName", "externalName": "localhost"})
        service = {"namespace": "default", "name": "outside", "port": listener.getsockname()[1]}
        spec = {"group": "example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
        cluster.create(API_SERVICES, "v1.example.com", spec=spec | {"service": service, "insecureSkipTLSVerify": True})
        eventually(lambda: "FailedDiscoveryCheck" in str(cluster.get("v1.example.com", API_SERVICES)["status"]))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
