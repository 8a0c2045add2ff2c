"""A helm that misbehaves: while the real one runs a hook, it sends requests of its own with the same kubeconfig.

The test writes the requests to a file, and gets their answers in another.
"""

import base64
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import urllib3


def send(kubeconfig, method, path, body=None, headers=None):
    server, user = kubeconfig["clusters"][0]["cluster"], kubeconfig["users"][0]["user"]
    pool = urllib3.PoolManager(ca_cert_data=base64.b64decode(server["certificate-authority-data"]).decode())
    headers = {"Authorization": f"Bearer {user['token']}"} | (headers or {})
    answer = pool.request(method, server["server"] + path, json=body, headers=headers, retries=False)
    return {"status": answer.status, "body": answer.json(), "warnings": answer.headers.getlist("Warning")}


def main(folder, *command):
    helm = subprocess.Popen(command)
    if command[1] in ("install", "upgrade", "uninstall") and "--dry-run=server" not in command:
        kubeconfig, orders = json.loads(Path(os.environ["KUBECONFIG"]).read_text()), Path(folder, "orders")
        Path(folder, "seen").write_text(json.dumps({"kubeconfig": kubeconfig, "environment": dict(os.environ)}))
        while helm.poll() is None:
            if orders.exists():
                answers = [send(kubeconfig, *request) for request in json.loads(orders.read_text())]
                orders.write_text(json.dumps(answers))
                orders.rename(Path(folder, "answers"))
            time.sleep(0.02)
    return helm.wait()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
