"""The programs that the tests need. Run as a module, it fetches them all."""

import fcntl
import subprocess
import sys
import tempfile
from pathlib import Path

from gitsync.sandbox.tools import BUNDLES, bundle, tools_folder

RELEASED_COMMIT = "7afa461"
_SERVERS = ("go-sops", "age", "crane", "openssh")
_BROWSER = ("firefox", "geckodriver", "gtk3", "alsa-lib")


def program(name):
    if name in ("helm3", "helm4"):
        return bundle(name) / "helm"
    if name == "helm4.0":  # it deletes an object whose apiVersion changes
        return bundle(name, ("kubernetes-helm=4.0",)) / "helm"
    if name == "kustomize":
        return bundle(name, ("kustomize>=5",)) / name
    if name == "helmfile":
        return bundle(name, ("helmfile",)) / name
    if name == "gitea":
        return bundle(name, ("gitea>=1.25",)) / name
    if name == "kubectl":
        return bundle("control-plane") / name
    if name in ("geckodriver", "FirefoxApp/firefox"):
        return bundle("browser", _BROWSER) / name
    return bundle("test-servers", _SERVERS) / name


def oldest_kubernetes():
    """The folder with the programs of the oldest version that the docs promise."""
    return bundle("oldest-kubernetes", ("kubernetes-server=1.29",))


def released_gitsync():
    """The released program, installed once from this repository's history, with the dependencies that it pinned."""
    home = tools_folder() / f"gitsync-{RELEASED_COMMIT}"
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "installed").exists():
            with tempfile.TemporaryDirectory() as source:
                for command in (
                    ["git", "clone", "--quiet", "--no-checkout", Path(__file__).parents[2], "."],
                    ["git", "checkout", "--quiet", RELEASED_COMMIT],
                    [sys.executable, "-m", "venv", "--clear", home],
                    [home / "bin/pip", "install", "--quiet", "--constraint", "constraints.txt", "."],
                ):
                    done = subprocess.run(command, cwd=source, capture_output=True, text=True)
                    assert done.returncode == 0, f"{done.stderr}\nIn a shallow clone, run `git fetch --unshallow`."
            (home / "installed").touch()
    return home / "bin/gitsync"


if __name__ == "__main__":
    for each in BUNDLES:
        bundle(each)
    program("helm4.0")
    program("sops")
    program("kustomize")
    program("geckodriver")
    program("gitea")
    program("helmfile")
    oldest_kubernetes()
    released_gitsync()
