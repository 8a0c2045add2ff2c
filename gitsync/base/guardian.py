"""A process that kills gitsync's children when gitsync dies, or stops renewing the Lease that they work under.

It has to be another process: a killed or frozen daemon can do neither. It runs as a script, imports only
the standard library, and takes one order a line on stdin:

    watch PID FENCE    kill this process group at the end, or once FENCE has lapsed ("-" never does)
    forget PID
    fence FENCE TIME   FENCE lapses at this monotonic time
"""

import contextlib
import os
import select
import signal
import sys
import time


def _kill(group: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)


def _guard(children: dict[int, str]) -> None:
    fences = {"-": float("inf")}
    unread = b""
    while True:
        soonest = min((fences.get(fence, 0) for fence in children.values()), default=float("inf"))
        if select.select([0], [], [], min(max(soonest - time.monotonic(), 0), 3600))[0]:
            if not (received := os.read(0, 65536)):
                return
            *orders, unread = (unread + received).split(b"\n")
            for order in orders:
                match order.decode().split():
                    case ["watch", pid, fence]:
                        children[int(pid)] = fence
                    case ["forget", pid]:
                        children.pop(int(pid), None)
                    case ["fence", fence, lapses]:
                        fences[fence] = float(lapses)
        now = time.monotonic()
        fences = {fence: lapses for fence, lapses in fences.items() if lapses > now}
        for group in [group for group, fence in children.items() if fence not in fences]:
            _kill(group)
            del children[group]


def _main(scratch: str) -> None:
    # systemd signals the whole unit; this process must outlast the daemon's grace period.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    children: dict[int, str] = {}
    try:
        _guard(children)
    finally:
        for group in children:
            _kill(group)
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _main(sys.argv[1])
