"""A fleet repository, its clusters and gitsync's settings, all private to one test."""

import contextlib
import functools
import json
import os
import secrets
import subprocess
import threading
from dataclasses import dataclass

from gitsync.base import goyaml
from gitsync.kube.config import write_kubeconfig
from tests.support.cluster import Cluster, rule
from tests.support.commands import Conditions, Daemon, gitsync
from tests.support.repo import GIT_CONFIG, Repo
from tests.support.tools import program

# Notes each call, then runs the real helm; only its version is told from memory, as that is half of all calls.
# The lock shows two helms on one release; the kernel frees it on a kill.
_WRAPPER = """#!/bin/bash
verb=$1 name=
for word; do [ "$last" = -- ] && name=$word; [[ $word = --namespace=* ]] && home=${word#*=}; last=$word; done
[[ "$*" = *--dry-run* ]] && verb=dry-run
echo "$verb $name" >> "@/calls"
echo "$*" >> "@/command-lines"
case $verb in version) echo "%s"; exit ;; install | upgrade | rollback | uninstall)
  [[ $(< "$KUBECONFIG") =~ current-context...\\"([^\\"]+) ]]
  exec 9> "@/lock-${BASH_REMATCH[1]}-$home-$name"
  flock -n 9 || echo "$name" >> "@/overlaps"
  if grep -qsw $verb "@/crash-after-helm"; then
    "%s" "$@"; rm -f "@/crash-after-helm"; kill -9 $PPID; exit
  fi
esac
exec "%s" "$@"
"""


@functools.cache
def _version_of(helm):
    return subprocess.check_output([helm, "version", "--template={{.Version}}"], text=True)


@dataclass
class Team:
    fleet: "Fleet"
    repo: Repo
    namespace: str
    include: dict

    def release(self, name="app", **fields):
        return self.fleet.release(name, **{"namespace": self.namespace} | fields)

    def plain(self, *manifests, **fields):
        return self.fleet.plain(*manifests, **{"namespace": self.namespace} | fields)

    def push(self, *releases, name="web", **fields):
        self.fleet.profile(*releases, name=name, repo=self.repo, **fields)
        return self.repo.push()

    def on(self, cluster, *rules):
        """Its namespace on a cluster, with its account. That has a Role with these rules, or with all rights."""
        own = Cluster(cluster.plane, self.namespace, self.fleet.real_helm)
        own.create("serviceaccounts", "deployer")
        own.create("roles", "deployer", rules=list(rules) or [rule("*")])
        account = {"kind": "ServiceAccount", "name": "deployer", "namespace": self.namespace}
        own.create("rolebindings", "deployer", roleRef={"kind": "Role", "name": "deployer"}, subjects=[account])
        return own


class Fleet(Repo):
    def __init__(self, folder, helm=None, name=None):
        super().__init__(folder / "fleet")
        self.folder, self.name = folder, name or f"t{secrets.token_hex(4)}"
        self.real_helm, self.cache, self.kubeconfig = helm or program("helm"), folder / "cache", folder / "kubeconfig"
        self.contexts, self._daemons, self.conditions = {}, [], Conditions()
        wrapper = folder / "helm"
        wrapper.write_text(
            _WRAPPER.replace('"@/', f'"{folder}/') % (_version_of(self.real_helm), *[self.real_helm] * 2)
        )
        wrapper.chmod(0o755)
        write_kubeconfig(self.kubeconfig, {})
        foreign = ("GITSYNC_", "HELM_", "XDG_", "KUBE", "SOPS_", "FORCE_COLOR", "NO_COLOR")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)} | {
            "HOME": str(folder),
            "KUBECONFIG": str(self.kubeconfig),
            "GITSYNC_HELM": str(wrapper),
            "GITSYNC_CACHE_DIR": str(self.cache),
            "GITSYNC_LISTEN": "127.0.0.1:0",
            "GIT_CONFIG_SYSTEM": str(GIT_CONFIG),
            "GOMAXPROCS": "1",  # the cores are busy with other tests, and idle Go threads spin
        }
        self.defaults = {"settle": "0s"}  # or most tests would take ten seconds longer
        self.settings()
        self.chart()

    def settings(self, **fields):
        fields["defaults"] = self.defaults | fields.get("defaults", {})
        self.write("fleet.yaml", {"apiVersion": "gitsync.dev/v1", "name": self.name} | fields)

    def approve(self, result):
        """Pastes the approval of each hold into fleet.yaml, exactly as it is printed."""
        entries = (step["reason"].partition("allowDelete in fleet.yaml: ")[2] for step in result.json["steps"])
        settings = json.loads((self.work / "fleet.yaml").read_text())
        lines = (*(f"{name}: {json.dumps(value)}" for name, value in settings.items()), "allowDelete:")
        self.write("fleet.yaml", "\n".join((*lines, *(f"  - {entry}" for entry in entries if entry))))

    def cluster(self, name="dev", plane=None, **fields):
        self.write(f"clusters/{name}.yaml", fields)
        if plane:
            self.connect(name, plane.context)
            return Cluster(plane, self.name, self.real_helm)
        return None

    def connect(self, name, context):
        self.contexts[name] = context
        write_kubeconfig(self.kubeconfig, self.contexts)

    @property
    def group(self):
        """An API group that no other test uses."""
        return f"{self.name}.example.com"

    def release(self, name="app", greeting=None, objects=(), **fields):
        values = fields.pop("values", {}) | ({"greeting": greeting} if greeting else {})
        values |= {"objects": list(objects)} if objects else {}
        return {"name": name, "namespace": self.name, "chart": "charts/app", "values": values} | fields

    def plain(self, *manifests, name="app", **fields):
        """A release with no chart."""
        return {"name": name, "namespace": self.name, "manifests": list(manifests)} | fields

    def render(self, *flags, name="app", cluster="dev", **env):
        """The objects that `render` prints, by Kind/name."""
        documents = map(goyaml.typed, goyaml.parse(self.gitsync("render", self.key(name, cluster), *flags, **env).out))
        return {f"{obj['kind']}/{obj['metadata']['name']}": obj for obj in documents}

    def profile(self, *releases, name="base", repo=None, **fields):
        (repo or self).write(f"profiles/{name}.yaml", {"selector": {}, "releases": list(releases)} | fields)

    def sync_app(self, *objects, expect=0, **fields):
        """Pushes a profile with the one release, made of these objects too."""
        self.profile(self.release(objects=objects, **fields))
        return self.sync(expect=expect)

    def other_repo(self, name="team"):
        repo = Repo(self.folder / name)
        repo.chart()
        return repo

    def team(self, name="shop", **fields):
        """A team's repository, and its entry for `include`. It has the namespaces <fleet>-<name> and <that>-*."""
        repo, home = self.other_repo(name), f"{self.name}-{name}"
        tenant = {"name": name, "namespaces": [home, f"{home}-*"], "serviceAccount": f"{home}/deployer"} | fields
        return Team(self, repo, home, {"git": repo.url, "tenant": tenant})

    def key(self, name="app", cluster="dev"):
        return f"{cluster}/{self.name}/{name}"

    def gitsync(self, *arguments, expect=0, **env):
        return gitsync(arguments, self.env | env, self.work, expect, self.conditions)

    def sync(self, *flags, expect=0, push=True, **env):
        if push:
            self.push()
        return self.gitsync("sync", "--repo", self.url, "-o", "json", *flags, expect=expect, **env)

    def plan(self, *flags, expect=0, **env):
        return self.gitsync("plan", "-o", "json", *flags, expect=expect, **env)

    def control(self, *arguments, expect=0, **env):
        """One of the five controls, `log` or `status`, with the pushed repository."""
        return self.gitsync(*arguments, "--repo", self.url, "-o", "json", expect=expect, **env)

    def validate(self, expect=0, **env):
        return self.gitsync("validate", "-o", "json", expect=expect, **env)

    def daemon(self, *flags, repo=True, program=None, **env):
        arguments = [*(["--repo", self.url] if repo else []), *flags]
        log = self.folder / f"daemon-{len(self._daemons)}.log"
        self._daemons.append(Daemon(arguments, self.env | env, log, self.conditions, program))
        return self._daemons[-1]

    def helm_calls(self):
        """Since this was last asked."""
        calls = self.folder / "calls"
        lines = calls.read_text().splitlines() if calls.exists() else []
        calls.write_text("")
        return sorted(line.strip() for line in lines if not line.startswith("version"))

    def helm_writes(self):
        """The calls less the dry runs."""
        return [call for call in self.helm_calls() if not call.startswith("dry-run")]

    def crash_after_next_helm(self, verbs="install upgrade uninstall"):
        (self.folder / "crash-after-helm").write_text(verbs)

    @contextlib.contextmanager
    def hooks_finishing(self, *clusters, names=("app",)):
        stop = threading.Event()

        def finish():
            while not stop.wait(0.05):
                for cluster in clusters:
                    for name in names:
                        cluster.finish_hook(name)

        thread = threading.Thread(target=finish, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def stop_daemons(self):
        for daemon in self._daemons:
            daemon.kill()

    def close(self):
        self.stop_daemons()
        for daemon in self._daemons:
            assert "Traceback" not in daemon.log, daemon.log
        assert not (self.folder / "overlaps").exists(), "two helm processes worked one release"
