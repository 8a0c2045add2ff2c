"""An ApplicationSet's RollingSync: waves between clusters, and dependsOn within one."""

from collections.abc import Sequence

from gitsync.importers.argocd.documents import Document
from gitsync.importers.argocd.generators import selector_of
from gitsync.importers.drafts import Draft, given
from gitsync.model.manifests import Json, mapping_at


def steps_of(application_set: Json) -> list[Json]:
    strategy = mapping_at(application_set, "spec", "strategy")
    return list(strategy["rollingSync"]["steps"]) if strategy.get("type") == "RollingSync" else []


def waves_of(steps: list[Json], made: Sequence[tuple[Document, Draft]]) -> list[tuple[set[str], Json]]:
    """The clusters and the options of each wave. Also adds to the drafts' dependencies.

    Argo CD leaves an Application that is in no step to a person, so its wave needs approval.
    """

    def step_of(app: Document) -> int:
        labels = mapping_at(app.obj, "metadata", "labels")
        return next((number for number, step in enumerate(steps) if selector_of(step).matches(labels)), len(steps))

    by_cluster: dict[str, list[tuple[int, Draft]]] = {}
    for app, draft in made:
        by_cluster.setdefault(draft.cluster, []).append((step_of(app), draft))
    waves = [(set[str](), _options(step)) for step in (*steps, {"maxUpdate": 0})]
    for cluster, numbered in by_cluster.items():
        waves[min(number for number, _ in numbered)][0].add(cluster)
        add_dependencies(numbered)
    return [wave for wave in waves if wave[0]]


def add_dependencies(numbered: Sequence[tuple[int, Draft]]) -> None:
    """Makes each of one cluster's releases wait for those with the next lower number."""
    for number, draft in numbered:
        before = max((other for other, _ in numbered if other < number), default=None)
        draft.depends_on = [*draft.depends_on, *(one.release for other, one in numbered if other == before)]


def _options(step: Json) -> Json:
    most = step.get("maxUpdate", "100%")
    return {"approve": True} if str(most) in ("0", "0%") else given(maxParallel=None if most == "100%" else most)
