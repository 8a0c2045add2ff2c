"""Runs gitsync's commands and its daemon as processes of their own."""

import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import eventually

# Forked from a process that has done the imports, which would otherwise be most of the suite's time.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "tests.support.preloaded"])


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def steps(self):
        """As "action code name", with the result unless it is the plain one."""
        return [
            " ".join([s["action"], s["code"], s["name"], *(["failed"] if s.get("result") == "failed" else [])])
            for s in self.json["steps"]
        ]

    @property
    def step(self):
        (only,) = self.json["steps"]
        return only

    @property
    def errors(self):
        return "\n".join(f"{e['file']}:{e['line']}: {e['message']}" for e in self.json["errors"])

    @property
    def warnings(self):
        return "\n".join(warning["message"] for warning in self.json["warnings"])


def _child(arguments, env, folder, output):
    from gitsync.cli import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{output}/{name}", os.O_WRONLY | os.O_CREAT), number)
    main(arguments, prog_name="gitsync")


def gitsync(arguments, env, folder, expect):
    with tempfile.TemporaryDirectory() as output:
        child = _FORKS.Process(target=_child, args=(list(map(str, arguments)), env, str(folder), output))
        child.start()
        try:
            child.join(200)
        finally:
            child.kill()
        result = Result(child.exitcode, Path(output, "out").read_text(), Path(output, "err").read_text())
    assert "Traceback" not in result.err, result.err
    assert expect in (None, result.code), f"exit code {result.code}\n{result.out}\n{result.err}"
    return result


class Daemon:
    def __init__(self, arguments, env, log, program=None):
        self._log = log
        with log.open("w") as file:
            command = [*([program] if program else [sys.executable, "-m", "gitsync"]), "run", *map(str, arguments)]
            self.process = subprocess.Popen(command, env=env, stdout=file, stderr=file)

    @property
    def log(self):
        return self._log.read_text()

    def until(self, condition, timeout=60):
        return eventually(condition, timeout, lambda: self.log)

    def says(self, pattern, times=1):
        return self.until(lambda: len(found := re.findall(pattern, self.log)) >= times and found)

    @property
    def url(self):
        return self.says(r"listening on (http://[\d.:]+)")[0].replace("0.0.0.0", "127.0.0.1")

    def http(self, path, method="GET", **options):
        return urllib3.request(method, self.url + path, retries=False, timeout=20, **options)

    def status(self):
        return self.http("/api/v1/status").json()

    def metrics(self):
        """Each sample's value, by its name and then its labels' values."""
        families = text_string_to_metric_families(self.http("/metrics").data.decode())
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    def states(self):
        return {f"{row['cluster']}/{row['name']}": row["code"] or row["state"] for row in self.status()["releases"]}

    def settles(self, commit=None, states=None):
        """Waits until it has seen the commit, and every release is in sync or in the state given."""

        def there():
            status = self.status()
            rows = {f"{row['cluster']}/{row['name']}": row["code"] or row["state"] for row in status["releases"]}
            unsynced = {name: state for name, state in rows.items() if state != "synced"}
            return status["commit"] and commit in (None, status["commit"]) and unsynced == (states or {})

        eventually(there, 90, lambda: f"{self.states()}\n{self.log}")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)
