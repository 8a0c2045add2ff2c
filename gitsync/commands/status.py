"""`status`, and waiting for a push to arrive."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from gitsync.base.errors import GitsyncError
from gitsync.commands import plan as live
from gitsync.commands.forecast import Progress
from gitsync.fleet.snapshot import Key, Snapshot
from gitsync.observe.renderer import Renderer
from gitsync.report import status
from gitsync.report.plan import ERROR, NOT_CONVERGED, OK, Json
from gitsync.settings import Settings
from gitsync.sources.sources import Sources

_PAUSE = 2.0


@dataclass(frozen=True)
class Query:
    patterns: tuple[str, ...] = ()  # globs over cluster/namespace/name
    profile: str | None = None
    commit: str | None = None
    wait: float | None = None  # for at most so many seconds

    def keys(self, snapshot: Snapshot) -> Callable[[Key], bool]:
        globs = [(pattern + "/*" * (2 - pattern.count("/"))).split("/", 2) for pattern in self.patterns]
        for cluster, *_ in globs:
            # A cluster in a broken file is reported by that file's error.
            if not (snapshot.unreadable_clusters or any(fnmatchcase(name, cluster) for name in snapshot.clusters)):
                raise GitsyncError(
                    f'no cluster matches "{cluster}"; a filter is CLUSTER[/NAMESPACE[/NAME]], with globs'
                )
        # An empty part stands for the cluster as a whole.
        return lambda key: (
            not globs
            or any(
                all(not part or fnmatchcase(part, glob) for part, glob in zip(key, parts, strict=True))
                for parts in globs
            )
        )


def watch(
    settings: Settings, sources: Sources, renderer: Renderer, query: Query, progress: Progress
) -> tuple[Json, int]:
    """Returns the last status and its exit code. Waiting ends early once only a person can help."""
    give_up = time.monotonic() + (query.wait or 0)
    while True:
        snapshot = sources.load_when_fetched()
        arrived = not query.commit or sources.tree(settings.ref).store.contains(snapshot.commit, query.commit)
        found = live.status_of(settings, snapshot, renderer, progress, query.keys(snapshot), drift=query.wait is None)
        for section in ("releases", "rollouts"):
            found[section] = [row for row in found[section] if query.profile in (None, row["profile"])]
        code = status.exit_code(found)
        if not arrived:
            message = f"the commit {query.commit} is not in the fleet's branch yet"
            found["warnings"].append({"file": None, "line": None, "message": message})
            code = code or NOT_CONVERGED
        moving = [row for row in found["releases"] if row["state"] in ("progressing", "waiting", "unknown")]
        if (query.patterns or query.profile) and arrived and not found["releases"]:
            # A pipeline's gate must not pass on a misspelt filter.
            level, code = ("warnings", code) if query.wait is None else ("errors", ERROR)
            found[level].append({"file": None, "line": None, "message": "no release matches the filters"})
        if query.wait is None or code == OK or (arrived and not moving) or time.monotonic() >= give_up:
            return found, code
        progress(f"waiting for {len(moving)} releases" if arrived else f"waiting for the commit {query.commit}")
        time.sleep(min(_PAUSE, max(give_up - time.monotonic(), 0)))
        sources.changed.clear()
        sources.refresh_repositories()
        sources.changed.wait(_PAUSE)
