"""These tests need root, and Debian's debootstrap. `make image` and `make unit` run them."""

import os
import shutil
import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from gitsync.kube.config import write_kubeconfig
from gitsync.sandbox.controlplane import free_port
from gitsync.sandbox.tools import tools_folder
from tests.support import servers
from tests.support.cluster import config_map, deployment

ROOT = Path(__file__).parents[2]
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


@pytest.fixture(scope="session")
def debian():
    """A root folder with Debian and its Python. It trusts this machine's CAs, as a package mirror may need one."""
    assert os.geteuid() == 0 and shutil.which("debootstrap"), "run this as root, with debootstrap installed"
    root = tools_folder() / "debian"
    if not (root / "bootstrapped").exists():
        shutil.rmtree(root, ignore_errors=True)
        packages = "--include=python3,python3-venv,ca-certificates"
        subprocess.run(["debootstrap", "--variant=minbase", packages, "bookworm", root], check=True)
        shutil.copy(ssl.get_default_verify_paths().cafile or CERTIFICATES, root / CERTIFICATES.lstrip("/"))
        (root / "bootstrapped").touch()
    return root


@pytest.fixture(scope="session")
def buildah(debian, tmp_path_factory):
    """The command, with a store of its own that holds localhost/gitsync. It needs no more of the kernel than chroot."""
    store = tmp_path_factory.mktemp("store")
    command = ["env", "BUILDAH_ISOLATION=chroot", "buildah", "--storage-driver=vfs"]
    command += [f"--root={store / 'images'}", f"--runroot={store / 'run'}"]

    def run(*arguments):
        return servers.run(*command, *arguments).decode().strip()

    base = run("from", "scratch")
    run("add", base, debian, "/")
    run("config", f"--env=PIP_CERT={CERTIFICATES}", f"--env=SSL_CERT_FILE={CERTIFICATES}", base)
    run("commit", "--rm", base, "localhost/base")
    dockerfile = f"--file={ROOT / 'config/Dockerfile'}"
    run("build", "--pull-never", "--build-arg=BASE=localhost/base", dockerfile, "--tag=localhost/gitsync", ROOT)
    yield command
    run("rm", "--all")
    run("rmi", "--all", "--force")


@dataclass
class Deployed:
    config: Path  # what the daemon is to have in /etc/gitsync
    url: str  # of its page


@pytest.fixture
def deployed(fleet, dev, encrypt):
    """A fleet with a chart, a Kustomize folder and a SOPS file, served over HTTP; and a daemon's settings for it."""
    encrypt("greeting: from sops")
    fleet.objects("web/base.yaml", config_map("built", greeting="from kustomize"), deployment("web"))
    fleet.write("web/kustomization.yaml", {"resources": ["base.yaml"], "namePrefix": "k-"})
    fleet.profile(fleet.release(valuesFiles=["secret.yaml"]), fleet.plain("web", name="web"))
    fleet.push()
    (config := fleet.folder / "etc").mkdir()
    shutil.copy(fleet.folder / "age.key", config)
    shutil.copy(dev.plane.context["cluster"]["certificate-authority"], config / "ca.crt")
    cluster = dev.plane.context["cluster"] | {"certificate-authority": "ca.crt"}
    write_kubeconfig(config / "kubeconfig", {"dev": dev.plane.context | {"cluster": cluster}})
    with servers.web(fleet.folder) as server:
        listen = f"127.0.0.1:{free_port()}"
        settings = {"repo": f"{server.url}/fleet.git", "kubeconfig": "/etc/gitsync/kubeconfig", "listen": listen}
        fleet.write(config / "gitsync.yaml", settings | {"interval": "1s"})
        for file in config.iterdir():
            file.chmod(0o644)
        yield Deployed(config, f"http://{listen}")
