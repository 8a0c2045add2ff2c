"""Converts an ApplicationSet into one profile, which also holds for the clusters that come later."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gitsync.base.errors import GitsyncError
from gitsync.base.goyaml import to_json
from gitsync.base.lazy import lazy
from gitsync.importers.argocd import known_fields, rolling, stand_ins
from gitsync.importers.argocd.applications import Applications
from gitsync.importers.argocd.clusters import ArgoCluster, Clusters
from gitsync.importers.argocd.documents import Document
from gitsync.importers.argocd.generated import Generated, Made
from gitsync.importers.argocd.sources import sources_of, specs_of
from gitsync.importers.argocd.stand_ins import TOKEN, StandIn, StandIns, Trio
from gitsync.importers.argocd.templates import NO_VALUE, normalized
from gitsync.importers.drafts import Conversion, Draft, Unconvertible, converting, faults_of
from gitsync.importers.selecting import Scope
from gitsync.model.manifests import mapping_at
from gitsync.model.selectors import Requirement, Selector
from gitsync.model.values import merge

_Pairs = list[tuple[Document, Draft]]


@dataclass
class ApplicationSet:
    document: Document
    clusters: Clusters
    applications: Applications
    conversion: Conversion
    exported: Mapping[str, Document] = field(default_factory=dict)  # the Applications that it owns, by name

    @lazy
    def made(self) -> list[Made]:
        """The Applications that it makes for today's clusters. An exported one is taken as it was exported."""
        made = self._today.applications
        if self._today.generators.deciding and not self.clusters.with_secrets:
            if any(selector.requirements for selector in self._today.generators.deciding) or len(self.exported) > 1:
                raise Unconvertible(
                    "its clusters generator needs the cluster Secrets; name them with --cluster-secrets"
                )
            self.conversion.warn(self.document.place, "no cluster Secrets are given, so it is only for in-cluster")
        exported = {name: Document(app.obj, self.document.place) for name, app in self.exported.items()}
        return [one._replace(app=exported.get(one.app.name, one.app)) for one in made]

    def convert(self) -> None:
        place, conversion, made = self.document.place, self.conversion, self.made
        future = self._for_the_stand_ins()
        today, is_plumbing = self._for_today(future), bool(made)
        is_plumbing = is_plumbing and not any(self._has_objects(one.app) for one in made)
        lasting = {labels: pairs for labels, pairs in future.items() if self._holds_for_any_cluster(labels, pairs)}
        pairs = [*today, *(pair for some in lasting.values() for pair in some)]
        if is_plumbing:
            conversion.plumbing.add(place)
        elif not (made or pairs):
            raise Unconvertible(
                f"it makes nothing for these clusters{self._why_not_in_general(future)}; write it by hand"
            )
        elif len(lasting) < len(future) and today:
            cure = "add others to its profile by hand"
            conversion.warn(place, f"it does not cover all clusters to come{self._why_not_in_general(future)}; {cure}")
        scope, steps = self._scope([draft.cluster for _, draft in today]), rolling.steps_of(self.document.obj)
        scope.waves = rolling.waves_of(steps, pairs) if steps else []
        for _, draft in pairs:
            with converting(conversion, place):
                conversion.add(replace(draft, profile=self.document.name, scope=scope))

    @lazy
    def _today(self) -> Generated:
        clusters = dict.fromkeys((*self.clusters.with_secrets, self.clusters.local))
        return Generated(self.document, list(clusters), self.applications.at_hand, self.applications.helm)

    def _has_objects(self, app: Document) -> bool:
        with contextlib.suppress(Unconvertible, GitsyncError):
            return self.applications.contents(app).has_others
        return True

    def _for_today(self, future: Mapping[Selector, _Pairs]) -> _Pairs:
        by_cluster: dict[str, _Pairs] = {}
        for app, origin in self.made:
            with converting(self.conversion, self.document.place):
                cluster = self.clusters.of(app.obj["spec"]["destination"])
                own = by_cluster.setdefault(cluster.name, [])
                like = future.get(self._labels_of(cluster), []) if origin is cluster else []
                for draft in self._drafts(app, cluster, self.conversion):
                    general = next((stand_ins.variable_parts(one) for _, one in like[len(own) :]), {})
                    own.append((app, draft := stand_ins.with_variables(draft, general, cluster)))
                    self.clusters.use(cluster)
                    if general and general["values"] != draft.values:
                        what = "no variable gives some clusters' values, as for a list, so those have overrides"
                        self.conversion.warn(draft.place, f"{what}; see whether a new cluster needs one")
        return [pair for pairs in by_cluster.values() for pair in pairs]

    def _drafts(self, app: Document, cluster: ArgoCluster, conversion: Conversion) -> list[Draft]:
        spec, obj = self.document.obj["spec"], app.obj
        if rolling.steps_of(self.document.obj):  # which syncs for the Applications
            obj = merge([{"spec": {"syncPolicy": {"automated": {}}}}, obj])
        places = to_json([obj["spec"]["destination"], *(one.get("repoURL") for one in specs_of(obj))])
        is_strict = "missingkey=error" in (spec.get("goTemplateOptions") or ())
        if lacking := re.search(
            rf"\{{\{{ *([^}} ]+)|{NO_VALUE}", places + NO_VALUE * (is_strict and NO_VALUE in to_json(obj))
        ):
            raise Unconvertible(f"{cluster.own_name} has no value for {lacking[1] or 'a key of its template'}; add one")
        drafts = self.applications.drafts(
            replace(app, obj=obj), cluster.name, conversion, self._plain_name(app, cluster)
        )
        policy = mapping_at(spec, "syncPolicy")
        for draft in drafts:
            known_fields.APPLICATION_SET.check(spec, draft, conversion)
            draft.is_orphaned |= bool(policy.get("preserveResourcesOnDeletion"))
            draft.is_orphaned |= policy.get("applicationsSync") in ("create-only", "create-update")
            # Its values stay in the profile, as they were in the template.
            draft.values = merge([*(layer.values or {} for layer in draft.layers), draft.values])
            draft.layers = [layer for layer in draft.layers if layer.entry]
        return drafts

    def _plain_name(self, app: Document, cluster: ArgoCluster) -> str:
        """The name for a release without a chart, which has to be the same on each cluster."""
        if self._has_one_for_each_cluster:
            return self.document.name
        return _without_the_cluster(app.name, cluster) or self.document.name

    @lazy
    def _has_one_for_each_cluster(self) -> bool:
        """Whether it makes one Application for each cluster, and their names differ by more than the cluster's."""
        with contextlib.suppress(Unconvertible):
            pairs = [(one.app.name, self.clusters.of(one.app.obj["spec"]["destination"])) for one in self.made]
            names = {_without_the_cluster(*pair) for pair in pairs}
            return len({cluster.name for _, cluster in pairs}) == len(pairs) and len(names) > 1
        return False

    # The clusters that could be. Each set of labels is given as the selector for just those.

    @lazy
    def _stand_ins(self) -> StandIns:
        return StandIns(to_json(self.document.obj["spec"]), self.clusters.with_secrets)

    @lazy
    def _requirements(self) -> tuple[Requirement, ...]:
        selectors = (*self._today.generators.overriding, *self._today.generators.deciding)
        return tuple(dict.fromkeys(one for selector in selectors for one in selector.requirements))

    @lazy
    def _selector(self) -> Selector:
        """What all generators that decide have in common."""
        first, *others = self._today.generators.deciding
        found = []
        for one in first.requirements:
            alike = [o for other in others for o in other.requirements if (o.key, o.negated) == (one.key, one.negated)]
            if all(one in other.requirements for other in others):
                found.append(one)
            elif len(alike) == len(others) and not one.negated and all(o.values for o in (one, *alike)):
                values = dict.fromkeys(value for o in (one, *alike) for value in o.values or ())
                found.append(replace(one, values=tuple(values)))
        return Selector(tuple(found))

    def _labels_of(self, cluster: ArgoCluster) -> Selector:
        keys = {*self._stand_ins.label_keys, *(one.key for one in self._requirements)}
        return _only({key: value for key, value in cluster.labels.items() if key in keys})

    @lazy
    def _trios(self) -> dict[Selector, Trio]:
        generators = self._today.generators
        if not generators.deciding:
            return {}
        more = (Selector(), *generators.overriding)
        selectors = (self._selector, *(one.narrowed(other) for one in generators.deciding for other in more))
        wanted = [_only(labels) for selector in selectors for labels in stand_ins.labels_for(selector)]
        wanted += (self._labels_of(one) for one in self._today.clusters if self._selector.matches(one.labels))
        return {
            labels: self._stand_ins.trio({one.key: one.values[0] for one in labels.requirements if one.values})
            for labels in dict.fromkeys(wanted)
        }

    @lazy
    def _made_for(self) -> dict[ArgoCluster | None, list[Document]]:
        found: dict[ArgoCluster | None, list[Document]] = {}
        everyone = [one for trio in self._trios.values() for one in trio]
        with contextlib.suppress(Unconvertible, GitsyncError):  # a template may fail for a token
            for app, origin in replace(self._today, clusters=everyone).applications if everyone else ():
                found.setdefault(origin, []).append(app)
        return found

    def _for_the_stand_ins(self) -> dict[Selector, _Pairs]:
        return {
            labels: self._of_one(trio.first, trio.blank)
            for labels, trio in self._trios.items()
            if trio.first in self._made_for
        }

    def _of_one(self, stand_in: StandIn, blank: StandIn) -> _Pairs:
        """The drafts for one stand-in, with variables in place of its tokens. Empty if they cannot be converted."""
        likes = [blank.with_references(stand_ins.variable_parts(draft)) for _, draft in self._with_tokens(blank)]
        return [
            (app, stand_ins.with_variables(draft, likes[number] if number < len(likes) else {}, stand_in))
            for number, (app, draft) in enumerate(self._with_tokens(stand_in))
        ]

    def _with_tokens(self, stand_in: StandIn) -> _Pairs:
        having = [one.origin for one in self.made if one.origin] or self.clusters.with_secrets
        models = [one.app for one in self.made if one.origin is self.made[0].origin]
        found, scratch = [], Conversion()
        with converting(scratch, self.document.place):
            for number, app in enumerate(self._made_for.get(stand_in, ())):
                destination = app.obj["spec"]["destination"]
                if (destination.get("name") or destination.get("server")) not in (stand_in.own_name, stand_in.server):
                    return []
                obj = stand_ins.with_known_places(app.obj, stand_in, having)
                kinds = [
                    one.kind
                    for model in models[number : number + 1]
                    for one in sources_of(model, self.applications.at_hand)
                ]
                obj = obj | {"status": {"sourceType": next(iter(kinds), None), "sourceTypes": kinds}}
                found += [(app, draft) for draft in self._drafts(replace(app, obj=obj), stand_in, scratch)]
        if not self.made:
            self.conversion.warnings |= {one: None for one in scratch.warnings if not TOKEN.search(one[1])}
        return [] if scratch.left else found

    def _holds_for_any_cluster(self, labels: Selector, pairs: _Pairs) -> bool:
        trio = self._trios[labels]
        again = [replace(draft, cluster=trio.first.name) for _, draft in self._of_one(trio.again, trio.blank)]
        return bool(pairs) and [draft for _, draft in pairs] == again and not any(map(faults_of, again))

    def _why_not_in_general(self, future: Mapping[Selector, _Pairs]) -> str:
        for labels, pairs in future.items():
            for draft in (draft for _, draft in pairs):
                places = {"name": draft.name, "namespace": draft.namespace, "source": draft.chart or draft.manifests}
                for what, value in places.items():
                    if token := TOKEN.search(to_json(value)):
                        return f", as its {what} comes from {self._trios[labels].first.with_references(token[0])}"
        return ", as its template computes with a cluster's name or annotations" if future else ""

    def _scope(self, members: list[str]) -> Scope:
        if not self._trios:
            return Scope()
        is_wide_enough = all(
            self._selector.matches(self.conversion.clusters[name].get("labels", {})) for name in members
        )
        labels = {trio.first.name: dict(trio.first.chosen) for trio in self._trios.values()}
        outsider = {} if is_wide_enough else {"other?": dict[str, str]()}
        return Scope(self._selector if is_wide_enough else Selector(), labels | outsider, self._requirements)


def _only(labels: Mapping[str, str]) -> Selector:
    return Selector(tuple(Requirement(key, (value,)) for key, value in sorted(labels.items())))


def _without_the_cluster(name: str, cluster: ArgoCluster) -> str:
    names = "|".join(map(re.escape, filter(None, (cluster.own_name, normalized(cluster.own_name), cluster.name))))
    return re.sub(rf"^({names})(-|$)|-({names})(?=-|$)", "", name, count=1)
