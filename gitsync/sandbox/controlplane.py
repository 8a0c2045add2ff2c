"""etcd, kube-apiserver and kube-controller-manager on loopback."""

import contextlib
import json
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from gitsync.base import process
from gitsync.base.errors import GitsyncError
from gitsync.kube.api import Api
from gitsync.kube.config import Context, write_kubeconfig
from gitsync.sandbox.node import PretendNode
from gitsync.sandbox.tools import bundle

_CONTROLLERS = (
    "deployment,replicaset,statefulset,daemonset,job,namespace,garbagecollector,pvc-protection,pv-protection,"
    "clusterrole-aggregation"
)


def free_port() -> int:
    """A free port below the range that the kernel hands to outgoing connections, one of which could take it first."""
    while True:
        port = 15000 + secrets.randbelow(15000)
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


class ControlPlane:
    """`workloads` adds the controllers and a pretend node, without which nothing ever becomes ready.

    `kubernetes` is a folder with another version of the Kubernetes programs.
    """

    def __init__(self, *, workloads: bool = True, flags: Iterable[str] = (), kubernetes: Path | None = None) -> None:
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._programs = bundle("control-plane")
        self._kubernetes = kubernetes or self._programs
        self._folder = Path(tempfile.mkdtemp(dir=process.scratch()))
        self._workloads = workloads
        self._flags = list(flags)
        self._port, self.etcd = free_port(), f"http://127.0.0.1:{free_port()}"
        self._node: PretendNode | None = None
        token = secrets.token_hex(16)
        (self._folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        server = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority": str(self._folder / "apiserver.crt"),
        }
        self.context: Context = {"cluster": server, "user": {"token": token}}
        self.api = Api(self.context)
        self.kubeconfig = write_kubeconfig(self._folder / "kubeconfig", {"sandbox": self.context})

    def __enter__(self) -> "ControlPlane":
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        peers = f"http://127.0.0.1:{free_port()}"
        self._spawn(
            "etcd",
            f"--data-dir={self._folder / 'etcd'}",
            f"--listen-client-urls={self.etcd}",
            f"--advertise-client-urls={self.etcd}",
            f"--listen-peer-urls={peers}",
            "--unsafe-no-fsync",
        )
        self.start_api_server()
        if self._workloads:
            self._spawn(
                "kube-controller-manager",
                f"--kubeconfig={self.kubeconfig}",
                f"--controllers={_CONTROLLERS}",
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=200",
            )
            self._node = PretendNode(self.api)

    def start_api_server(self) -> None:
        key = self._folder / "apiserver.key"  # it makes this itself, before it reads the flags that name it
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={self.etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--endpoint-reconciler-type=none",
            f"--cert-dir={self._folder}",
            f"--token-auth-file={self._folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            # No container runs, so no webhook could answer: the server must not go looking for one.
            "--disable-admission-plugins=ServiceAccount,MutatingAdmissionWebhook,ValidatingAdmissionWebhook",
            # Nor for the Service of an APIService or a conversion webhook. With the first flag it looks for endpoints,
            # of which there are none. The second sends any that a chart writes itself to a dead socket.
            "--enable-aggregator-routing=true",
            f"--egress-selector-config-file={self._no_egress()}",
            *self._flags,
        )
        give_up = time.monotonic() + 120
        while not self._is_ready():
            for name, child in self.processes.items():
                if child.poll() is not None or time.monotonic() > give_up:
                    said = (self._folder / f"{name}.log").read_text(errors="replace").strip().rpartition("\n")[2]
                    raise GitsyncError(f"{name} did not start: {said}")
            time.sleep(0.1)

    def kill(self, program: str) -> None:
        process.end(self.processes.pop(program))

    def stop(self) -> None:
        if self._node:
            self._node.stop()
        for program in reversed(list(self.processes)):
            self.kill(program)

    def _no_egress(self) -> Path:
        dead_end = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": str(self._folder / "no-egress")}}}
        config = {
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": dead_end}],
        }
        path = self._folder / "egress.json"
        path.write_text(json.dumps(config))
        return path

    def _is_ready(self) -> bool:
        with contextlib.suppress(GitsyncError):
            # The last things that a new server makes.
            paths = ("/api/v1/namespaces/default", "/apis/rbac.authorization.k8s.io/v1/clusterroles/view")
            return all(
                self.api.get(path, timeout=2) for path in (*paths, "/api/v1/namespaces/default/services/kubernetes")
            )
        return False

    def _spawn(self, program: str, *flags: str) -> None:
        with (self._folder / f"{program}.log").open("ab") as log:
            folder = self._programs if program == "etcd" else self._kubernetes
            self.processes[program] = process.start([str(folder / program), *flags], output=log)
