"""A small stand-in for hundreds of API servers, each at a path of its own. It knows only what an idle daemon asks.

Run as a module with a folder, it reads `records.json` there, prints its port, and serves TLS on loopback.
"""

import asyncio
import base64
import contextlib
import gzip
import json
import re
import ssl
import sys
from email.utils import formatdate
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from tests.support.servers import certificate

MADE = "2020-01-01T00:00:00Z"
KINDS = {"services": ("v1", "Service"), "deployments": ("apps/v1", "Deployment")}
READY = {
    **dict.fromkeys(("observedGeneration", "replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 1),
    "conditions": [
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
    ],
}


class Clusters:
    def __init__(self, described):
        """`manifest` and `objects` are those of a release named NAME. `records` has the metadata of each cluster's."""
        self.records, self.manifest = described["records"], described["manifest"]
        self.objects = {obj["kind"]: json.dumps(obj) for obj in described["objects"]}
        ledgers = described["ledgers"].items()
        self.written = {(cluster, "configmaps", "gitsync-wide"): ledger for cluster, ledger in ledgers}
        controls = {"metadata": {"resourceVersion": "1"}, "data": described["controls"]}
        for cluster in self.records if controls["data"] else ():
            self.written[cluster, "configmaps", "gitsync-wide.controls"] = controls

    def answer(self, method, path, body, metadata_only):
        _, cluster, path = path.split("/", 2)
        if own := re.search(r"/(leases|configmaps)/?(.*)", path):
            return self.stored((cluster, own[1], own[2] or body["metadata"]["name"]), method, body)
        if path.endswith("/events"):
            return body
        if path == "api/v1/namespaces/kube-system":
            return {"metadata": {"uid": cluster}}
        if path in ("api/v1", "apis/apps/v1"):
            served = ((name, kind) for name, (version, kind) in KINDS.items() if path.partition("/")[2] == version)
            return {"resources": [{"name": name, "kind": kind, "namespaced": True} for name, kind in served]}
        namespace, resource, name = re.fullmatch(r".*?v1/(?:namespaces/([^/]+)/)?(\w+)/?(.*)", path).groups()
        records = [record for record in self.records[cluster] if namespace in (None, record["namespace"])]
        items = [self.item(resource, record, metadata_only) for record in records]
        return items[0] if name else {"metadata": {"resourceVersion": "1"}, "items": items}

    def item(self, resource, record, metadata_only):
        name, common = record["labels"]["name"], {"resourceVersion": "1", "creationTimestamp": MADE, "uid": "1"}
        if resource == "secrets":
            if metadata_only:
                return {"metadata": record | common}
            payload = {"chart": {"metadata": {"name": "web"}}, "manifest": self.manifest.replace("NAME", name)}
            packed = base64.b64encode(base64.b64encode(gzip.compress(json.dumps(payload).encode())))
            return {"metadata": record | common, "data": {"release": packed.decode()}}
        obj = json.loads(self.objects[KINDS[resource][1]].replace("NAME", name))
        marks = {"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": name}
        obj["metadata"] |= common | {"namespace": name, "generation": 1, "annotations": marks}
        obj["metadata"]["labels"] = {"app.kubernetes.io/managed-by": "Helm"}
        return {"metadata": obj["metadata"]} if metadata_only else obj | {"status": READY}

    def stored(self, which, method, body):
        if method in ("POST", "PUT"):
            self.written[which] = body | {"metadata": body["metadata"] | {"creationTimestamp": MADE}}
        elif method == "PATCH" and which in self.written:
            data = self.written[which]["data"] | body["data"]
            self.written[which]["data"] = {name: text for name, text in data.items() if text}
        return self.written.get(which)

    async def serve(self, reader, writer):
        with contextlib.suppress(OSError, asyncio.IncompleteReadError), contextlib.closing(writer):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                method, target, _ = head.split(" ", 2)
                length = re.search(r"(?i)content-length: (\d+)", head)
                body = json.loads(await reader.readexactly(int(length[1]))) if length and int(length[1]) else None
                url = urlsplit(target)
                if "watch" in (query := parse_qs(url.query)):
                    writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
                    await asyncio.sleep(int(query["timeoutSeconds"][0]))
                    writer.write(b"0\r\n\r\n")
                    continue
                found = self.answer(method, url.path, body, "PartialObjectMetadata" in head)
                content, status = json.dumps(found or {}).encode(), "200 OK" if found else "404 Not Found"
                headers = f"Date: {formatdate(usegmt=True)}\r\nContent-Length: {len(content)}"
                writer.write(f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode() + content)


async def main(folder):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate(folder))
    clusters = Clusters(json.loads((folder / "records.json").read_text()))
    server = await asyncio.start_server(clusters.serve, "127.0.0.1", 0, ssl=context, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
