"""Charts from Helm repositories and OCI registries. Helm resolves ranges: semver libraries disagree with it."""

import contextlib
import json
import re
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeAlias
from urllib.parse import SplitResult, urlsplit

from gitsync.base import process
from gitsync.base.errors import GitsyncError
from gitsync.base.messages import HelmError
from gitsync.model import digest
from gitsync.model.fields import check_url, is_on_this_machine
from gitsync.model.release_input import Chart
from gitsync.model.schema import ChartSpec
from gitsync.sources import chart_archive, cosign
from gitsync.sources.chart_cache import ChartCache

_EXACT = re.compile(r"v?\d+\.\d+\.\d+(-[-\w.]+)?(\+[-\w.]+)?")
_PULLS_PER_HOST = 4  # each helm holds the repository's whole index in memory
RunHelm: TypeAlias = Callable[..., str]  # `Helm.run`: takes helm's arguments, and returns what it prints


@dataclass(frozen=True, slots=True)
class RemoteRef:
    location: str  # an oci:// chart, a repository's URL, or @name of one that helm knows
    name: str = ""
    version: str = ""
    plain_http: bool = False
    locked: bool = False

    @classmethod
    def of(cls, spec: ChartSpec) -> "RemoteRef":
        if spec.repo:
            return cls(spec.repo.rstrip("/"), spec.name or "", spec.version or "")
        location = f"{spec.oci}@{spec.digest}" if spec.digest else str(spec.oci)
        return cls(location, version=spec.version or "", plain_http=spec.plain_http)

    @classmethod
    def of_dependency(cls, dependency: chart_archive.Dependency, lock: chart_archive.Metadata | None) -> "RemoteRef":
        repository = dependency.repository.rstrip("/").replace("alias:", "@", 1)
        try:
            check_url(repository)
        except ValueError as error:
            raise GitsyncError(f'the dependency "{dependency.name}": {error}') from None
        if repository.startswith("oci://"):
            local = is_on_this_machine(repository)
            ref = cls(f"{repository}/{dependency.name}", version=dependency.version, plain_http=local)
        elif re.match("https?://|@", repository):
            ref = cls(repository, dependency.name, dependency.version)
        else:
            raise GitsyncError(f'the dependency "{dependency.name}" needs an http(s), oci or file repository')
        if lock is None or ref.exact:
            return ref
        locked = [item.version for item in lock.dependencies if item.name == dependency.name]
        if not locked:
            raise GitsyncError(f'Chart.lock lacks "{dependency.name}"; run `helm dependency update` and commit it')
        # Asking for both lets helm refuse a lock that Chart.yaml has moved away from.
        ranges = (dependency.version or "*").split("||")
        both = " || ".join(f"{part.strip()}, ={version}" for part in ranges for version in locked)
        return replace(ref, version=both, locked=True)

    @property
    def exact(self) -> bool:
        """Whether it names one chart for ever, and so needs no second look."""
        by_digest = "@sha256:" in self.location
        return self.locked or by_digest or bool(_EXACT.fullmatch(self.version or self.location.rpartition(":")[2]))

    @property
    def addresses(self) -> tuple[str, ...]:
        """The ways to name it, without a version."""
        if self.name:
            return f"{self.location}/{self.name}", self.location
        return (re.sub("[@:][^/]*$", "", self.location),)

    def __str__(self) -> str:
        return " ".join(filter(None, (self.location, self.name, self.version)))


@dataclass(frozen=True, slots=True)
class Resolved:
    chart: Chart
    from_cache: bool = False  # the registry was not asked
    republished: bool = False  # the registry has had other content under this version


class RemoteCharts:
    """Safe across threads. `on_republished` hears of a chart that is no longer what `resolve` said.

    With `keys`, a chart from a registry must be signed by one of them.
    """

    def __init__(
        self, helm: RunHelm, cache: ChartCache, keys: Sequence[Path], on_republished: Callable[[RemoteRef], None]
    ) -> None:
        self._helm = helm
        self._cache = cache
        self._keys = keys
        self._on_republished = on_republished
        self._slots: dict[str, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(_PULLS_PER_HOST))
        self._known: dict[RemoteRef, Resolved] = {}  # pinned charts; each is written by its own poller

    def resolve(self, ref: RemoteRef) -> Resolved:
        """Finds the chart. A pinned one comes from the cache the first time, and from its registry after that."""
        if not ref.exact:
            return Resolved(self._chart(ref, self._pull(ref)))
        known = self._known.get(ref)
        if not known:
            cached = self._cache.recall(self._in_the_cache(ref))
            resolved = Resolved(self._chart(ref, cached or self._pull(ref)), from_cache=bool(cached))
        else:
            resolved = replace(known, from_cache=False)
            with contextlib.suppress(GitsyncError):  # a registry that is down must not stop what is pinned
                chart = self._chart(ref, self._pull(ref))
                resolved = Resolved(chart, republished=known.republished or chart != known.chart)
        self._known[ref] = resolved
        return resolved

    def _chart(self, ref: RemoteRef, content: bytes) -> Chart:
        files = chart_archive.unpack(content)
        if "Chart.yaml" not in files:
            raise GitsyncError(f"{ref} holds no Chart.yaml; check that it is a Helm chart")
        metadata = chart_archive.read_metadata(files["Chart.yaml"], f"{ref}: Chart.yaml")
        chart_id = self._cache.remember(self._in_the_cache(ref), content)
        again = partial(self.as_installed, ref, metadata.version, chart_id)
        return Chart(chart_id, metadata.name, metadata.version, again, (str(ref),), pulled=True)

    def as_installed(self, ref: RemoteRef, version: str, chart_id: str) -> bytes:
        """The very archive that the reference once resolved to."""
        is_checked = self._must_be_signed(ref)
        cached = self._cache.recall(self._as_signed(chart_id)) if is_checked else self._cache.read(chart_id)
        content = cached or self._pull(ref)
        if digest.of_bytes(content) != chart_id and not ref.exact:
            content = self._pull(replace(ref, version=version))  # the range has moved on since
        if digest.of_bytes(content) != chart_id:
            self._on_republished(ref)
            raise GitsyncError(f"{ref} was published again with other content, which is being fetched")
        return content

    def _pull(self, ref: RemoteRef) -> bytes:
        # Indexes and helm's own copies go to a scratch folder, and leave no credentials in the cache.
        slot = self._slots[_url(ref.location).netloc]
        with slot, tempfile.TemporaryDirectory(dir=process.scratch()) as folder:
            env = {"HELM_REPOSITORY_CACHE": f"{folder}/index", "HELM_CONTENT_CACHE": f"{folder}/content"}
            flags = [f"--destination={folder}/pulled", *([f"--version={ref.version}"] if ref.version else [])]
            Path(folder, "pulled").mkdir()
            said: list[str] = []
            try:
                if ref.location.startswith("oci://"):
                    flags += [*(["--plain-http"] if ref.plain_http else []), "--", ref.location]
                elif known := self._known_repository(ref.location):
                    # Only by its name does helm use a repository's saved password and CA.
                    self._helm(["repo", "update", "--", known], env=env)
                    flags += ["--", f"{known}/{ref.name}"]
                else:
                    env["HELM_REPOSITORY_CONFIG"] = f"{folder}/none.yaml"
                    flags += [f"--repo={ref.location}", "--", ref.name]
                said.append(self._helm(["pull", *flags], env=env, hear=said.append))
            except HelmError as error:
                cure = "check its address and version, and helm's credentials"
                if ref.locked:
                    cure += ", and that Chart.lock still fits Chart.yaml"
                raise GitsyncError(f"cannot pull {ref}: {error}; {cure}") from None
            pulled = next(Path(folder, "pulled").iterdir(), None)  # named as in the index, with any ending
            if pulled is None or pulled.stat().st_size > chart_archive.MAX_CHART_BYTES:
                raise GitsyncError(
                    f"{ref} is not a chart's archive of at most {chart_archive.MAX_CHART_BYTES >> 20} MiB"
                )
            content = pulled.read_bytes()
            if self._must_be_signed(ref):
                as_signed = self._as_signed(digest.of_bytes(content))  # first, as it says if a key is missing
                self._verify(ref, "\n".join(said), Path(folder))
                self._cache.remember(as_signed, content)
            return content

    def _must_be_signed(self, ref: RemoteRef) -> bool:
        return bool(self._keys) and ref.location.startswith("oci://")

    def _in_the_cache(self, ref: RemoteRef) -> str:
        return self._as_signed(str(ref)) if self._must_be_signed(ref) else str(ref)

    def _as_signed(self, name: str) -> str:
        return f"{name} signed {cosign.fingerprint(self._keys)}"

    def _verify(self, ref: RemoteRef, said: str, folder: Path) -> None:
        """By the digest that helm has pulled, since its tag may have moved by now."""
        if len(digests := set(re.findall("^Digest: (sha256:[0-9a-f]{64})$", said, re.MULTILINE))) != 1:
            raise GitsyncError(f"helm has not said which digest of {ref} it pulled, so no signature can be checked")
        chart = f"{ref.addresses[0].removeprefix('oci://')}@{digests.pop()}"
        logins = Path(self._helm(["env", "HELM_REGISTRY_CONFIG"]).strip())
        cosign.verify(self._keys, chart, plain_http=ref.plain_http, helm_logins=logins, folder=folder)

    def _known_repository(self, location: str) -> str | None:
        known = json.loads(self._helm(["repo", "list", "--output=json"]))
        names = [str(repo["name"]) for repo in known if location in (repo["url"].rstrip("/"), f"@{repo['name']}")]
        if not names and location.startswith("@"):
            raise GitsyncError(f"helm knows no repository {location}; run `helm repo add`, or write its URL")
        return next(iter(names), None)


def _url(location: str) -> SplitResult:
    try:
        return urlsplit(location)
    except ValueError as error:
        raise GitsyncError(f"{location} is not a URL ({error}); fix the chart's address") from None
