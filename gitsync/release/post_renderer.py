"""A post-renderer that holds helm still between its render and its first change.

It shows the render that helm is about to apply, `lookup` and all, for the price of a shell. If it fails, helm stops
before any revision or hook. The render may hold secrets, so it travels only through pipes.
"""

import io
import os
import select
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from gitsync.base import process

T = TypeVar("T")

FLAG = "--post-renderer=gitsync"
_PLUGINS = Path(__file__).with_name("plugins")


def run_through(helm: Callable[[dict[str, str]], T], post_render: Callable[[str], str]) -> T:
    """Runs `helm` with the environment that it needs, and gives `post_render` the render, in the caller's thread.

    Helm goes on with the text that `post_render` returns. If that raises, helm stops, and the exception is passed on.
    """
    with tempfile.TemporaryDirectory(dir=process.scratch()) as folder, ThreadPoolExecutor(1, "helm") as pool:
        helm_ended, ending = os.pipe()
        with (
            open(helm_ended, "rb"),
            _pipe(folder, "render", "rb") as render,
            _pipe(folder, "answer", "wb") as answer,
            _pipe(folder, "verdict", "wb") as verdict,
        ):
            running = pool.submit(helm, {"GITSYNC_PIPES": folder, "HELM_PLUGINS": str(_PLUGINS)})
            running.add_done_callback(lambda _: os.close(ending))
            if (text := _read_all(render.fileno(), helm_ended)) is not None:
                text = post_render(text.decode()).encode()
                # Helm refuses an empty answer, which is what a chart with nothing in it gives.
                if _write_all(answer.fileno(), text if text.strip() else b"# nothing\n", helm_ended):
                    answer.close()
                    verdict.write(b"go\n")
        return running.result()


def _pipe(folder: str, name: str, mode: str) -> io.FileIO:
    os.mkfifo(path := f"{folder}/{name}", 0o600)
    # With O_RDWR, our writing ends need not wait for a reader.
    return io.FileIO(os.open(path, os.O_NONBLOCK | (os.O_RDONLY if mode == "rb" else os.O_RDWR)), mode)


def _read_all(pipe: int, helm_ended: int) -> bytes | None:
    """None if helm ends first, as it does when the chart does not render."""
    chunks: list[bytes] = []
    while _is_ready(pipe, select.POLLIN, helm_ended):
        if not (chunk := os.read(pipe, 2**16)):
            return b"".join(chunks)
        chunks.append(chunk)
    return None


def _write_all(pipe: int, content: bytes, helm_ended: int) -> bool:
    left = memoryview(content)
    while left and _is_ready(pipe, select.POLLOUT, helm_ended):
        left = left[os.write(pipe, left) :]
    return not left


def _is_ready(pipe: int, event: int, helm_ended: int) -> bool:
    waiting = select.poll()
    waiting.register(pipe, event)
    waiting.register(helm_ended, select.POLLIN)
    return helm_ended not in dict(waiting.poll())
