"""The only importer of the `kubernetes` library.

gitsync uses it to merge kubeconfigs, read their certificates, find a pod's own cluster and pool connections. Requests,
watches, credential plugins and the Lease are gitsync's own, since the library's have no deadlines, retry writes, and
go on anonymously when a plugin fails.

Each function imports what it needs, so that a command that meets no cluster does not pay for the import.
"""

import base64
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import urllib3

from gitsync.model.manifests import Json

SECTIONS = ("clusters", "users", "contexts")


def merge_kubeconfigs(files: Mapping[Path, Json]) -> Iterator[tuple[str, Json, Path]]:
    """The section, content and file of each entry. Of two with one name, the first wins, as it does for kubectl."""
    from kubernetes.config.kube_config import ConfigNode, KubeConfigMerger

    # The files come parsed, because the merger's own reader refuses some that kubectl opens, such as an empty one.
    merger = KubeConfigMerger("")
    merger.config_merged = ConfigNode("kubeconfig", {section: [] for section in SECTIONS})
    for path, config in files.items():
        for section in SECTIONS:
            merger._merge(section, config.get(section) or (), path)
    return ((section, node.value, node.path) for section in SECTIONS for node in merger.config.value[section])


def certificate(entry: Json, field: str) -> bytes | None:
    """A kubeconfig entry's certificate or key, from `<field>-data` or from the file that `<field>` names."""
    from kubernetes.config.kube_config import FileOrData

    data = FileOrData({name: value for name, value in entry.items() if value}, field).as_data()
    return None if data is None else base64.b64decode(data)


def own_cluster(token: Path, ca: Path) -> str | None:
    """The address of the API server for the pod that gitsync runs in, or None without a pod or its ServiceAccount."""
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException
    from kubernetes.config.incluster_config import InClusterConfigLoader

    configuration = Configuration()
    try:
        InClusterConfigLoader(str(token), str(ca)).load_and_set(configuration)
    except ConfigException:
        return None
    return str(configuration.host)


def connection_pool(url: str, proxy: str, proxy_options: Mapping[str, Any]) -> urllib3.PoolManager:
    """Connections with client-go's TCP keep-alive, so that a load balancer does not drop a quiet watch."""
    from kubernetes.client import Configuration
    from kubernetes.client.rest import RESTClientObject

    configuration = Configuration(url, proxy=proxy, no_proxy="", **proxy_options)
    configuration.keep_alive = True
    return RESTClientObject(configuration).pool_manager
