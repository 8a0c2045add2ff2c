"""Runs gitsync's commands and its daemon as processes of their own."""

import json
import multiprocessing
import os
import pickle
import re
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from gitsync.kube import openapi
from tests.support.waiting import eventually

# Forked from a process that has done the imports, which would otherwise be most of the suite's time.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "tests.support.preloaded"])
_schemas = pickle.dumps({})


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


@dataclass
class Conditions:
    """What differs from a real run inside a forked gitsync."""

    clock_ahead: float = 0  # seconds, by which its time of day is off
    timers: dict = field(default_factory=dict)  # other values for its constants, by their dotted names

    def shorten_the_lease(self):
        """To 5 s for its holder, and 7 s for others."""
        self.timers |= {
            "gitsync.engine.cluster_watch.RENEW_EVERY": 1,
            "gitsync.kube.lease._LEEWAY": 4,
            "gitsync.kube.lease._MARGIN": 2,
        }

    def shorten_the_heartbeats_timeout(self):
        for module in ("lease", "ledger", "fleet_state", "config_maps"):
            self.timers[f"gitsync.kube.{module}.HEARTBEAT_TIMEOUT"] = 4


def share_schemas(api):
    """Has each later command start with this server's schemas, which take a fifth of a sync's time to read."""
    reader = openapi.OpenApi(api)
    for kind in (("v1", "ConfigMap"), ("apps/v1", "Deployment"), ("batch/v1", "Job")):
        reader.schema(*kind)
    global _schemas
    _schemas = pickle.dumps(dict(openapi._shared))


def _child(arguments, env, folder, outputs, conditions, schemas):
    from gitsync.cli import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    openapi._shared.update(kept := pickle.loads(schemas))  # noqa: F841 - it holds them only weakly
    if conditions.clock_ahead:
        time.time = lambda real=time.time: real() + conditions.clock_ahead
    for name, value in conditions.timers.items():
        mock.patch(name, value).start()
    main(arguments, prog_name="gitsync")


class _Fork:
    """A forked gitsync, with as much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, env, folder, outputs, conditions):
        for path in outputs:
            path.touch()
        given = list(map(str, arguments)), env, str(folder), outputs, conditions or Conditions(), _schemas
        self._process = _FORKS.Process(target=_child, args=given)
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def send_signal(self, number):
        if self._process.is_alive():
            os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self._process.exitcode is not None, f"gitsync still runs after {timeout}s"
        return self._process.exitcode


def gitsync(arguments, env, folder, expect, conditions=None):
    with tempfile.TemporaryDirectory() as output:
        outputs = Path(output, "out"), Path(output, "err")
        child = _Fork(arguments, env, folder, outputs, conditions)
        try:
            result = Result(child.wait(200), *(path.read_text() for path in outputs))
        finally:
            child.kill()
    assert "Traceback" not in result.err, result.err
    assert expect in (None, result.code), f"exit code {result.code}\n{result.out}\n{result.err}"
    return result


class Daemon:
    """It is forked, unless `program` is the command that starts it."""

    def __init__(self, arguments, env, log, conditions=None, program=None):
        self._log = log
        if program:
            with log.open("w") as file:
                command = list(map(str, (*program, "run", *arguments)))
                self.process = subprocess.Popen(command, env=env, stdout=file, stderr=file)
        else:
            self.process = _Fork(["run", *arguments], env, log.parent, (log, log), conditions)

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
