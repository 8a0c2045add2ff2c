"""A running `gitsync run`, and what it uses."""

import contextlib
import json
import queue
import subprocess
import threading
import time

import psutil
import urllib3

from benchmarks.fleets import timed


class Daemon:
    """`push` changes one of `releases`."""

    def __init__(self, tools, repo, releases=(), flags=()):
        self.repo, self.releases, self.pushes = repo, releases, 0
        self.cache, self.started = tools.folder / f"cache-{repo.work.name}", time.monotonic()
        own = ["--repo", repo.url, "--listen=127.0.0.1:0", "--log-format=json", f"--cache-dir={self.cache}"]
        self.process = subprocess.Popen([tools.gitsync, "run", *own, *flags], env=tools.env, stderr=subprocess.PIPE)
        self.watched, self.url = psutil.Process(self.process.pid), None
        self._done, self._faults = queue.Queue(), []
        self.most_threads = 0
        for follow in (self._read_log, self._count_threads):
            threading.Thread(target=follow, daemon=True).start()

    def _count_threads(self):
        with contextlib.suppress(psutil.Error):
            while self.process.returncode is None:
                self.most_threads = max(self.most_threads, self.watched.num_threads())
                time.sleep(0.25)

    def _read_log(self):
        for line in map(json.loads, self.process.stderr):
            if line["level"] != "info":
                self._faults.append(line)
            elif line.get("result") == "done":
                self._done.put(line)
            elif "listening on " in line["message"]:
                self.url = line["message"].partition("listening on ")[2].split()[0]

    def steps(self, count):
        for _ in range(count):
            self._done.get(timeout=300)

    def get(self, path):
        while not self.url:
            time.sleep(0.05)
        return urllib3.request("GET", self.url + path, timeout=120)

    def until(self, holds, pause=1):
        """Waits until that is true of the rows of the status."""
        give_up = time.monotonic() + 900
        while not holds(self.get("/api/v1/status").json()["releases"]):
            assert not self._faults and time.monotonic() < give_up, self._faults[:3]
            time.sleep(pause)

    def push(self):
        """Seconds from the start of `git push` until the release is upgraded and marked."""
        repo, self.pushes = self.repo, self.pushes + 1
        name = self.releases[self.pushes % len(self.releases)][1]
        repo.write(f"values/{name}.yaml", f"host: push-{self.pushes}.example.com")
        repo.git("commit", "-qam", "change")
        time.sleep(0.1)  # let the last push's events settle
        return timed(lambda: (repo.git("push", "-q", repo.url, "main"), self.steps(1)))

    def megabytes(self):
        return self.watched.memory_info().rss / 2**20

    def megabytes_with_children(self):
        """Of those, only the pages that they share with no other process."""
        return self.megabytes() + sum(child.memory_full_info().uss for child in self.watched.children()) / 2**20

    def footprint(self):
        time.sleep(1)
        files = [path for path in self.cache.rglob("*") if path.is_file()]
        return {
            "memory": (self.megabytes(), "MB"),
            "threads": (self.watched.num_threads(), ""),
            "descriptors": (self.watched.num_fds(), ""),
            "cache, less the mirror": (sum(f.stat().st_size for f in files if "mirrors" not in f.parts) / 1024, "kB"),
        }

    def cpu_during(self, action):
        """Seconds, with those of its children."""

        def used():
            return sum(sum(p.cpu_times()[:4]) for p in (self.watched, *self.watched.children()))

        before = used()
        action()
        return used() - before

    def idle_share(self, seconds):
        return 100 * self.cpu_during(lambda: time.sleep(seconds)) / seconds

    def close(self):
        self.process.terminate()
        self.process.wait()
        assert not self._faults, self._faults[:3]
