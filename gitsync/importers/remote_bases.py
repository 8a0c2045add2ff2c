"""A kustomization's remote base as an entry of `manifests`, with what the kustomizations above it do to it. Pure."""

import re
from dataclasses import dataclass, field
from urllib.parse import parse_qs

from gitsync.base.text import without_credentials
from gitsync.importers.drafts import Place, given
from gitsync.model.manifests import Json

_RAW = (
    r"https://raw\.githubusercontent\.com/(?P<repo>[^/]+/[^/]+)/(?:refs/(?:heads|tags)/)?(?P<ref>[^/]+)/(?P<path>.+)",
    r"(?P<site>https://github\.com)/(?P<repo>[^/]+/[^/]+)/raw/(?:refs/(?:heads|tags)/)?(?P<ref>[^/]+)/(?P<path>.+)",
    r"(?P<site>https://[^/]+)/(?P<repo>.+?)/-/raw/(?P<ref>[^/]+)/(?P<path>.+)",
)
_SITE = r"(?P<site>(?>\w+://[^/]*/|[-\w.]+@[-\w.]+:|[-\w.]+[/:]))"
_WHERE_THE_REPOSITORY_ENDS = (r".+?(?=//)", r".+?\.git(?=/|$)", r".+?/_git/[^/]+")
_ON_A_KNOWN_SITE = re.compile(r"(github|gitlab)\.com|bitbucket\.org")
_OVERLAY = (
    "namespace", "namePrefix", "nameSuffix", "labels", "commonLabels", "commonAnnotations", "images", "patches",
)  # fmt: skip
# These add objects, or say nothing about any.
_NO_BEARING = {
    "apiVersion", "kind", "metadata", "resources", "bases", "components", "buildMetadata", "sortOptions",
    "generatorOptions", "configMapGenerator", "secretGenerator",
}  # fmt: skip


@dataclass
class RemoteBase:
    url: str
    place: Place
    is_a_component: bool
    overlays: list[Json] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)  # fields above it that an overlay cannot have

    def add_level(self, kustomization: Json) -> None:
        """Notes what a kustomization above this base does to it. Its patches must be written out."""
        overlay = given(**{name: kustomization.get(name) for name in _OVERLAY})
        self.overlays += [overlay] if overlay else []
        self.obstacles += sorted(given(**kustomization).keys() - {*_OVERLAY, *_NO_BEARING})
        self.obstacles += ["labels.fields"] * any("fields" in one for one in overlay.get("labels", ()))
        generators = (*(kustomization.get("configMapGenerator") or ()), *(kustomization.get("secretGenerator") or ()))
        patches = str([overlay.get("patches") for overlay in self.overlays])
        # Kustomize would put the generated name into it.
        self.obstacles += (f"the generator {g['name']}" for g in generators if g["name"] in patches or "behavior" in g)

    @property
    def entry(self) -> Json | None:
        """Its entry of `manifests`. None if the URL is not in Git, such as an asset of a GitHub release."""
        address, _, query = self.url.removeprefix("git::").partition("?")
        if raw := next(filter(None, (re.fullmatch(pattern, address) for pattern in _RAW)), None):
            site = raw.groupdict().get("site", "https://github.com")
            return {"git": f"{site}/{raw['repo']}", "ref": raw["ref"], "path": raw["path"]}
        is_hosted = _ON_A_KNOWN_SITE.search(address) and not re.search("/releases/(latest/)?download/", address)
        ends = (*_WHERE_THE_REPOSITORY_ENDS, *([r"[^/]+/[^/]+"] if is_hosted else []))
        for end in ends:
            if found := re.fullmatch(rf"{_SITE}(?P<repo>{end})/*(?P<path>.*)", address):
                site = found["site"] if re.search("://|@", found["site"]) else f"https://{found['site'][:-1]}/"
                refs = (parse_qs(query).get(name, [None])[0] for name in ("ref", "version"))
                url = without_credentials(site + found["repo"]).removeprefix("file://")
                return given(git=url, ref=next(filter(None, refs), None), path=found["path"].strip("/") or ".")
        return None
