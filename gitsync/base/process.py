"""Child processes that have a deadline, cannot prompt, and never outlive gitsync. Safe across threads."""

import contextlib
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from gitsync.base.errors import GitsyncError
from gitsync.base.text import duration

UNFENCED = "-"
_LONGEST_WAIT = 24 * 86400  # poll() counts milliseconds in 31 bits
# The child starts only once the guardian knows it: it waits for one line on stdin.
_GATE = ("/bin/sh", "-c", 'read _ && exec "$@"', "sh")


class TimedOut(GitsyncError):
    pass


class _Guardian:
    """Starts `gitsync.base.guardian`, and tells it of each child process and each fence."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._scratch: Path | None = None
        self._children: dict[int, str] = {}  # with the fence of each; replaced, never changed
        self._fences: dict[str, float] = {}  # each has one writer

    def scratch(self) -> Path:
        with self._lock:
            if self._scratch is None:
                self._scratch = Path(tempfile.mkdtemp(prefix="gitsync-"))
                self._send("")
            self._scratch.mkdir(mode=0o700, exist_ok=True)  # cleaners of /tmp remove old folders
            return self._scratch

    def set_fence(self, fence: str, lapses: float) -> None:
        """Takes no lock unless a child runs under it, or the heartbeats of many clusters would queue up here."""
        if lapses:
            self._fences[fence] = lapses
        else:
            self._fences.pop(fence, None)
        if fence in self._children.values():
            with self._lock:
                self._send(self._fence_order(fence))

    def watch(self, pid: int, fence: str) -> None:
        with self._lock:
            self._children = self._children | {pid: fence}  # before the fence is read, so that no new time is missed
            self._send(self._watch_order(pid))

    def forget(self, pid: int) -> None:
        with self._lock:
            self._children = {other: fence for other, fence in self._children.items() if other != pid}
            self._send(f"forget {pid}")

    def _fence_order(self, fence: str) -> str:
        return f"fence {fence} {math.inf if fence == UNFENCED else self._fences.get(fence, 0)}"

    def _watch_order(self, pid: int) -> str:
        return f"{self._fence_order(fence := self._children[pid])}\nwatch {pid} {fence}"

    def _send(self, order: str) -> None:
        scratch = self._scratch or self.scratch()
        if self._process is None or self._process.poll() is not None:
            script = str(Path(__file__).with_name("guardian.py"))
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", script, str(scratch)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
            order = "\n".join(map(self._watch_order, self._children))  # the last guardian may have been killed
        assert self._process.stdin
        self._process.stdin.write(f"{order}\n".encode())


_guardian = _Guardian()


def scratch() -> Path:
    """A private folder outside the cache, which is removed however this process ends."""
    return _guardian.scratch()


def set_fence(fence: str, lapses: float) -> None:
    """Children started under this fence are killed at that monotonic time, unless it is set again."""
    _guardian.set_fence(fence, lapses)


def find(program: str, cure: str) -> str:
    if path := shutil.which(program):
        return os.path.abspath(path)
    where = "is not an executable file" if os.sep in program else "is not on PATH"
    raise GitsyncError(f"{program} {where}; {cure}")


def start(
    command: Sequence[str],
    env: Mapping[str, str] | None = None,
    output: int | IO[bytes] = subprocess.PIPE,
    fence: str = UNFENCED,
) -> subprocess.Popen[bytes]:
    """Starts a child in a session of its own, so with no terminal to prompt on. End it with `end`."""
    child = subprocess.Popen(
        [*_GATE, *command], stdin=subprocess.PIPE, stdout=output, stderr=output, env=env, start_new_session=True
    )
    _guardian.watch(child.pid, fence)
    assert child.stdin
    with contextlib.suppress(BrokenPipeError):  # already killed, under a fence that has lapsed
        os.write(child.stdin.fileno(), b"\n")
    return child


def end(child: subprocess.Popen[bytes]) -> None:
    if child.returncode is None:
        with contextlib.suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
    _guardian.forget(child.pid)
    child.wait()
    for pipe in (child.stdin, child.stdout, child.stderr):
        if pipe:
            with contextlib.suppress(OSError):
                pipe.close()


def run(
    command: Sequence[str],
    *,
    timeout: float,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    fence: str = UNFENCED,
    extra_time: Callable[[], float] = lambda: 0,
) -> subprocess.CompletedProcess[bytes]:
    """Runs a child to its end. `extra_time` is asked once, when `timeout` has passed."""
    child = start(command, env, fence=fence)
    try:
        try:
            stdout, stderr = child.communicate(stdin, min(timeout, _LONGEST_WAIT))
        except subprocess.TimeoutExpired:
            timeout += (more := extra_time())
            stdout, stderr = child.communicate(None, min(more, _LONGEST_WAIT))
    except subprocess.TimeoutExpired:
        raise TimedOut(f"{Path(command[0]).name} did not finish in {duration(timeout)}") from None
    finally:
        end(child)
    return subprocess.CompletedProcess(command, child.returncode, stdout, stderr)
