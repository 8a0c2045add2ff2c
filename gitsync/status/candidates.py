"""What `gitsync candidates` shows of one release: its JSON, version 1, and its text."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial

from click import style

from gitsync.base.errors import GitsyncError, Problem
from gitsync.base.text import listing, printable
from gitsync.engine.observer import Observer
from gitsync.engine.workspace import Workspace
from gitsync.model import marks
from gitsync.model.candidate import Candidate
from gitsync.model.manifests import Json
from gitsync.model.release_input import NO_CHART
from gitsync.model.snapshot import Key, Snapshot, Wanted
from gitsync.objects.images import images_in
from gitsync.rules import candidates, rollout, stages
from gitsync.rules.desired import Why
from gitsync.rules.facts import Health
from gitsync.rules.situation import Situation
from gitsync.status import progression, terminal
from gitsync.status.plan import release_in
from gitsync.status.tables import short_images


@dataclass(frozen=True)
class Lister:
    observer: Observer
    workspace: Workspace
    health: Mapping[Key, Health | None]

    def of_a_release(self, situations: list[Situation]) -> Json:
        """`situations` are those of its clusters that can be seen."""
        asked = [self.observer.ask(candidates.waiting, self.observer.with_its_candidate(s)) for s in situations]
        places = {s.key.cluster: progression.place(s, candidates.outlook_with(s, waiting)) for s, waiting in asked}
        found: dict[str, tuple[Candidate, Situation]] = {}  # each with a key that it waits for, or else one that has it
        for s in situations:
            named = (
                trial.candidate
                for trial in s.memory.trials
                if trial.candidate.name == places[s.key.cluster]["candidate"]
            )
            last = (trial.candidate for trial in s.memory.trials[-1:])  # such as one that has just failed
            found |= {candidate.name: (candidate, s) for candidate in (*named, *last)}
        for s, waiting in asked:
            found |= {one.candidate.name: (one.candidate, s.at_the_newest) for one in waiting}
        first = situations[0]
        of_each = {stage.number: stage for stage in stages.all_of(first)}
        return {
            "namespace": first.key.namespace,
            "name": first.key.name,
            "profile": first.desired.profile,
            "waves": [
                wave | {"clusters": list(of_each[wave["wave"]].clusters if wave["wave"] in of_each else ())}
                for wave in progression.by_wave(places.values())
            ],
            "candidates": [
                self._described(*pair, places) for pair in sorted(found.values(), key=lambda pair: -pair[0].seen)
            ],
        }

    def _described(self, candidate: Candidate, s: Situation, places: Mapping[str, progression.Place]) -> Json:
        runs_on = [cluster for cluster, place in places.items() if place["candidate"] == candidate.name]
        waiting = {name: [one["candidate"] for one in place["waiting"]] for name, place in places.items()}
        s, claim = self.observer.ask(partial(_claim, candidate=candidate), s)
        s, (passed, stopped) = self.observer.ask(partial(_verdicts, candidate=candidate), s)
        chart = claim.input.chart if claim and claim.input else None
        blamed = self.workspace.sources.blame.of_one(s.key, candidate.commit, candidate.seen)
        return {
            "candidate": candidate.name,
            "commit": candidate.commit,
            "sources": dict(_sources(s.snapshot, candidate)),
            "subject": blamed.subject if blamed else None,
            "author": blamed.author if blamed else None,
            "newest": stages.is_the_newest(s, candidate),
            "chartVersion": chart.version if chart and chart.name != NO_CHART else None,
            "images": self._images(s.key, claim, runs_on),
            "runsOn": runs_on,
            "waitsFor": [cluster for cluster, names in waiting.items() if candidate.name in names],
            "passed": passed,
            "problem": str(claim.problem) if claim and claim.problem else stopped,
        }

    def _images(self, key: Key, claim: Wanted | None, runs_on: list[str]) -> list[str] | None:
        """Of a render for this key with no cluster and no secret; or else those of a cluster that runs it."""
        if claim and claim.input and key.cluster not in runs_on:
            with contextlib.suppress(GitsyncError):
                renderer = self.workspace.renderer
                return list(images_in(renderer.render(renderer.prepare(key, claim.input, None), upgrade=False).objects))
        seen = (self.health.get(key.on(cluster)) for cluster in runs_on)
        return next((list(health.images) for health in seen if health), None)


def _claim(s: Situation, candidate: Candidate) -> Wanted | None:
    if stages.is_the_newest(s, candidate):
        return s.wanted
    following = candidates.following(s, candidate, Why.PROMOTED)
    return following.claim if following else None


def _verdicts(s: Situation, candidate: Candidate) -> tuple[list[int], str | None]:
    """The waves that it has passed, and why it has been withdrawn, if it has."""
    passed, stopped = [], None
    for stage in (stage for stage in stages.all_of(s) if stage.clusters):
        progress = s.need(stage.progress(s, candidate))
        stopped = stopped or rollout.why_withdrawn(progress)
        passed += [stage.number] if rollout.is_through(s, stage, candidate) else []
    return passed, stopped


def _sources(snapshot: Snapshot, candidate: Candidate) -> Iterator[tuple[str, str]]:
    """The commit of each other repository, and the version of each chart that is pulled."""
    urls = {marks.branch_id(branch): branch[0] for branch in snapshot.trees if branch}
    yield from ((urls.get(branch, branch), commit) for branch, commit in candidate.commits)
    yield from ((chart.name, chart.version) for chart in candidate.charts)


def document(
    commit: str | None, releases: list[Json], errors: Iterable[Problem], warnings: Iterable[Problem] = ()
) -> Json:
    problems = {"errors": list(map(asdict, errors)), "warnings": list(map(asdict, warnings))}
    return {"version": 1, "kind": "candidates", "commit": commit, **problems, "releases": releases}


def candidates_text(found: Json, width: int | None) -> str:
    rows = terminal.problem_rows(found, width)
    for release in found["releases"]:
        rows += [""] * bool(rows) + [style(release_in(release), bold=True)]
        heading, *lines = terminal.table([_HEADING, *map(_cells, release["candidates"])])
        rows.append(heading)
        for candidate, line in zip(release["candidates"], lines, strict=True):
            rows.append(line)
            said = f'"{candidate["subject"]}" by {candidate["author"]}' if candidate["subject"] else None
            for detail in filter(None, (said, candidate["problem"])):
                rows += terminal.wrapped(printable(detail), width, "    ")
    return "\n".join(rows)


_HEADING = ["CANDIDATE", "CHART", "IMAGES", "PASSED", "RUNS ON", "WAITS FOR"]


def _cells(candidate: Json) -> list[str]:
    passed = f"wave {listing(candidate['passed'])}" if candidate["passed"] else ""
    clusters = (listing(candidate[which], 2) for which in ("runsOn", "waitsFor"))
    cells = (
        candidate["candidate"],
        candidate["chartVersion"],
        short_images(candidate["images"] or []),
        passed,
        *clusters,
    )
    return [cell or "-" for cell in cells]
