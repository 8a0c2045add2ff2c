"""Chart archives on disk, by content. Any file may vanish or be damaged at any time. Safe across threads."""

import contextlib
import os
import tempfile
import time
from collections.abc import Collection
from pathlib import Path

from gitsync.model import digest
from gitsync.model.release_input import NO_CHART, NO_CHART_ID, Chart
from gitsync.sources import chart_archive

MAX_UNUSED_BYTES = 256 * 2**20
MAX_UNUSED_FILES = 50
_IN_USE_ELSEWHERE = 60  # seconds since its last use for which another process may be about to open a file
_VERSION = "0.0.0"
_FILES = {"Chart.yaml": f"apiVersion: v2\nname: {NO_CHART}\nversion: {_VERSION}\n".encode()}

EMPTY_CHART = Chart(NO_CHART_ID, NO_CHART, _VERSION, lambda: chart_archive.pack(_FILES))


class ChartCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._written: dict[str, int] = {}  # chart -> the size of the archive that this process wrote

    def path(self, chart: Chart) -> Path:
        path = self._archive(chart.id)
        if not self._is_whole(chart.id):
            content = chart.pack()  # under no lock: it may have to wait for a registry
            self._write(path, content)
            self._written[chart.id] = len(content)
        return path

    def _is_whole(self, chart_id: str) -> bool:
        with contextlib.suppress(OSError):
            os.utime(self._archive(chart_id))
            return self._archive(chart_id).stat().st_size == self._written.get(chart_id)
        return False

    def remember(self, reference: str, content: bytes) -> str:
        chart_id = digest.of_bytes(content)
        self._write(self._archive(chart_id), content)
        self._write(self._pointer(reference), chart_id.encode())
        return chart_id

    def recall(self, reference: str) -> bytes | None:
        with contextlib.suppress(OSError, ValueError):
            return self.read(self._pointer(reference).read_text())
        return None

    def read(self, chart_id: str) -> bytes | None:
        """A pulled archive, if it is there and whole."""
        with contextlib.suppress(OSError):
            content = self._archive(chart_id).read_bytes()
            return content if digest.of_bytes(content) == chart_id else None
        return None

    def prune(self, in_use: Collection[str]) -> None:
        """Keeps the charts in use, and the most recent of the others."""
        with contextlib.suppress(OSError):
            unused = [(path.stat(), path) for path in self._folder.glob("*.tgz") if path.stem not in in_use]
            size = 0
            for number, (facts, path) in enumerate(sorted(unused, key=lambda found: -found[0].st_mtime)):
                size += facts.st_size
                too_large = size > MAX_UNUSED_BYTES and time.time() - facts.st_mtime > _IN_USE_ELSEWHERE
                if too_large or number >= MAX_UNUSED_FILES:
                    path.unlink()
                    self._written.pop(path.stem, None)
            for pointer in self._folder.glob("*.ref"):
                if not self._archive(pointer.read_text(errors="replace").strip("\0")).exists():
                    pointer.unlink()

    def _archive(self, chart_id: str) -> Path:
        return self._folder / f"{chart_id}.tgz"

    def _pointer(self, reference: str) -> Path:
        return self._folder / f"{digest.of_bytes(reference.encode())}.ref"

    def _write(self, path: Path, content: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._folder, suffix=".part.tgz", delete=False) as partial:
            partial.write(content)
        os.replace(partial.name, path)
