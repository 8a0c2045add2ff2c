"""A release of many objects, on a cluster that is far away."""

import contextlib
import time
from statistics import median

from benchmarks.daemon import Daemon
from benchmarks.fleets import cluster, new_repo, timed
from benchmarks.rows import Row
from benchmarks.waiting import with_default_settings
from gitsync.kube.config import write_kubeconfig
from tests.support.gateway import gateway

_CONFIG_MAPS = """{{- range until COUNT }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $.Release.Name }}-{{ . }}}
data: {host: {{ if eq . 0 }}{{ $.Values.setting }}{{ else }}same{{ end }}}
{{- end }}
"""


class LargeRelease:
    """The demo's chart, with ConfigMaps up to so many objects. One of them has a setting."""

    def __init__(self, tools, objects):
        self.repo = new_repo(tools.folder, f"large-{objects}")
        with_default_settings(self.repo)
        self.repo.write("charts/web/templates/many.yaml", _CONFIG_MAPS.replace("COUNT", str(objects - 2)))
        self.repo.write("clusters/bench.yaml", "{}")
        self.sync = tools.gitsync, "sync", "--repo", self.repo.url

    def push(self, setting):
        """None removes the release."""
        release = {"name": "ours", "namespace": "default", "chart": "charts/web", "values": {"setting": setting}}
        self.repo.write("profiles/all.yaml", {"selector": {}, "releases": [release] if setting else []})
        self.repo.push()


def distant_cluster(tools, repeats):
    objects, delay = tools.size((100, 0.1), (4, 0.001))
    release = LargeRelease(tools, objects)
    chart = release.repo.work / "charts/web"

    def ours(setting):
        release.push(setting)
        return timed(lambda: tools.run(*release.sync))

    def helm(verb, *arguments):
        return timed(lambda: tools.run(tools.helm, verb, "plain", *arguments))

    def life():
        yield from (ours("first"), helm("install", chart, "--set=setting=first"))
        yield from (ours("second"), helm("upgrade", chart, "--set=setting=second"))
        yield from (ours(None), helm("uninstall"))

    with cluster(tools, workloads=True) as plane, gateway(tools.folder, plane, lambda _: time.sleep(delay)) as proxy:
        write_kubeconfig(tools.folder / "kubeconfig", {"bench": proxy.context})
        lives = [list(life()) for _ in range(repeats)]
        release.push("first")
        with contextlib.closing(Daemon(tools, release.repo)) as daemon:
            daemon.steps(1)
            pushes = [timed(lambda n=n: (release.push(f"n{n}"), daemon.steps(1))) for n in range(repeats)]
    install, helm_install, upgrade, helm_upgrade, uninstall, helm_uninstall = map(median, zip(*lives, strict=True))
    far = f"a {objects}-object release, {1000 * delay:g} ms away"
    yield Row(f"one field of {far}: a whole `sync`", upgrade, helm_upgrade, "plain `helm upgrade`", at_most=0.33)
    yield Row("the same, from a push to a daemon", median(pushes), helm_upgrade, "plain `helm upgrade`", at_most=0.2)
    yield Row("installing that release", install, helm_install, "plain `helm install`", at_most=0.6)
    yield Row("uninstalling it", uninstall, helm_uninstall, "plain `helm uninstall`", at_most=0.6)
