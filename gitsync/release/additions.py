"""Lays a release's manifests and patches over what its chart renders.

That happens at the post-renderer. So they are no templates, are stored once, and meet the same guards.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from gitsync.base import yamltext
from gitsync.base.errors import InputError
from gitsync.base.text import listing, printable
from gitsync.model import argo_hooks, manifests, marks
from gitsync.model.manifests import IsNamespaced, Json, Objects, Ref
from gitsync.model.release_input import ReleaseInput
from gitsync.objects import parsing
from gitsync.objects.parsing import install_rank, with_a_name
from gitsync.release.patches import Patcher
from gitsync.sources import kustomize, manifest_builder
from gitsync.sources.manifest_builder import Built, RenderChart
from gitsync.sources.sops import Keys


class Composed(NamedTuple):
    text: str
    matched: frozenset[str] = frozenset()  # the patches and images that found an object
    skipped: tuple[Ref, ...] = ()  # Argo CD's hooks for which Helm has no moment


@dataclass(frozen=True)
class Composer:
    """For one release. `crds` are its chart's and its manifests', which stay outside Helm's record."""

    namespace: str
    scope: IsNamespaced
    patcher: Patcher
    crds: Objects
    _objects: dict[Ref, Built]
    _matched_by_crds: frozenset[str] = frozenset()
    _warnings: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        made_from: ReleaseInput,
        namespace: str,
        chart_crds: Objects,
        in_cluster: IsNamespaced,
        keys: Keys | None,
        render_chart: RenderChart,
        *,
        looks_up: bool,
    ) -> "Composer":
        """With `looks_up`, its charts may render what they have read in the cluster, which no error may quote."""
        additions = made_from.additions
        patcher = Patcher(additions, looks_up or (made_from.has_secrets and keys is not None))
        if additions.patches or additions.images:
            kustomize.program("patches and images")
        built = [
            replace(one, obj=argo_hooks.with_a_name(one.obj))
            for one in manifest_builder.objects(made_from, keys, render_chart, looks_up=looks_up)
        ]
        scope = parsing.with_scopes_of([*chart_crds.values(), *(one.obj for one in built)], in_cluster)
        objects = _identified(built, dict.fromkeys(chart_crds, "the chart's crds/"), namespace, scope)
        crds = chart_crds | {ref: one.obj for ref, one in objects.items() if ref.is_crd}
        to_patch = [(ref, crd) for ref, crd in crds.items() if patcher.may_change(ref, crd)]
        crds = {ref: crd for ref, crd in crds.items() if ref not in dict(to_patch)}
        crds |= {parsing.ref_of(crd, namespace, scope): crd for crd in patcher.patched(to_patch)}
        warnings: tuple[str, ...] = ()
        if hooks := [ref for ref, one in objects.items() if _loses_its_hook(one) and not argo_hooks.is_hook(one.obj)]:
            cure = f"to run it as a hook, give it the annotation {argo_hooks.HOOK}"
            warnings += (f"{listing(hooks)} is applied as an ordinary object, as kubectl would; {cure}",)
        if made_from.crds == "skip" and (skipped := [ref for ref in objects if ref.is_crd]):
            warnings += (f"{listing(skipped)} of its manifests is not applied, since crds is skip",)
        others = {
            ref: replace(one, obj=_without_hook(one.obj)) if _loses_its_hook(one) else one
            for ref, one in objects.items()
            if not ref.is_crd
        }
        return cls(namespace, scope, patcher, crds, others, patcher.matching(to_patch), warnings)

    def compose(self, render: str) -> Composed:
        """Argo CD's hooks become Helm's last, so that a patch can make an object one, or an ordinary object again."""
        composed, skipped = self._with_the_additions(render), []
        if argo_hooks.HOOK not in composed.text:
            return composed

        def as_helms(ref: Ref, obj: Json) -> Json | None:
            if not (hook := argo_hooks.as_helms(obj)):
                skipped.append(ref)
            return hook

        text = parsing.edited(composed.text, as_helms, self.namespace, self.scope)
        return Composed(text, composed.matched, tuple(skipped))

    def _with_the_additions(self, render: str) -> Composed:
        """A document that nothing is laid over keeps its text."""
        if "generateName" in render:
            render = parsing.edited(render, with_a_name, self.namespace, self.scope)
        if not self.patcher.additions:
            return Composed(render)
        documents: list[tuple[str, str]] = []  # each one's kind and text
        to_patch: list[tuple[Ref, Json]] = []
        for text, objects in self._parts(render):
            if any(self.patcher.may_change(ref, obj) for ref, obj in objects.items()):
                to_patch += objects.items()
            else:
                documents.append((next(iter(objects)).kind, text))
        documents += [(obj["kind"], _as_text(obj, "patches")) for obj in self.patcher.patched(to_patch)]
        documents.sort(key=lambda document: install_rank(document[0]))  # as helm will, so that `render` shows it so
        return Composed("".join(f"---{text}" for _, text in documents), self.patcher.matching(to_patch))

    def warnings(self, composed: Composed) -> Iterator[str]:
        yield from self._warnings
        if composed.skipped:
            yield f"{listing(composed.skipped)} is not applied, since it is a Skip or SyncFail hook of Argo CD's"
        matched = composed.matched | self._matched_by_crds
        yield from (f"{name} matches nothing; check it" for name in self.patcher.everything if name not in matched)

    def _parts(self, render: str) -> Iterator[tuple[str, Objects]]:
        for text in parsing.SEPARATOR.split(render):
            objects = parsing.parse(text, self.namespace, self.scope)
            for ref in objects.keys() & self._objects.keys():
                raise InputError(f"{ref} is in {self._objects[ref].origin} and in the chart; keep one")
            if objects:
                start, end = "" if text[0].isspace() else "\n", "" if text.endswith("\n") else "\n"
                yield start + text + end, objects
        for ref, one in self._objects.items():
            yield _as_text(one.obj, one.origin), {ref: one.obj}


def _identified(built: Iterable[Built], known: dict[Ref, str], namespace: str, scope: IsNamespaced) -> dict[Ref, Built]:
    objects = {}
    for one in built:
        if (ref := parsing.ref_of(one.obj, namespace, scope)) in known:
            raise InputError(f"{ref} is in {known[ref]} and again in {one.origin}; keep one")
        objects[ref], known[ref] = one, one.origin
    return objects


def _loses_its_hook(one: Built) -> bool:
    """A bundle that was rendered from a chart can have Helm's. Helm would act on them, and kubectl not."""
    return manifests.is_hook(one.obj) and not one.is_a_charts_hook


def _without_hook(obj: Json) -> Json:
    rest = {name: text for name, text in manifests.annotations(obj).items() if not name.startswith(marks.HELM_HOOK)}
    return obj | {"metadata": obj["metadata"] | {"annotations": rest}}


def _as_text(obj: Json, origin: str) -> str:
    return f"\n# Source: {printable(origin)}\n{yamltext.dump(obj)}"
