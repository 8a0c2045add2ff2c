"""What an importer knows of each field of another tool. One that is in no list stops its release."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gitsync.base.lazy import lazy
from gitsync.importers.drafts import Conversion, Draft, Place
from gitsync.model.manifests import Json

TARGET = "group version kind name namespace labelSelector annotationSelector"  # Kustomize's, of a patch


@dataclass(frozen=True)
class Fields:
    """Paths with dots, which pass through lists. A path stands for all that is below it."""

    converted: str = ""
    no_bearing: str = ""  # on what is deployed
    remarks: Mapping[str, str] = field(default_factory=dict)  # no bearing either, but gitsync behaves otherwise
    left: Mapping[str, str] = field(default_factory=dict)  # each with what to do

    def check(self, spec: Json, draft: Draft, conversion: Conversion, of: str = "") -> None:
        """Suspends the draft for each unknown or unconvertible field. `of` goes before its path in a message."""
        draft.missing += self.obstacles(spec, draft.place, conversion, of)

    def obstacles(self, spec: Json, place: Place, conversion: Conversion, of: str = "") -> list[str]:
        found = []
        for path, value in self._listed(spec, ""):
            if path not in self._known and value is not None:
                found.append(f"the field {of}{path} is not known; see what it does, and do that by hand")
            elif value and path in self.left:
                found.append(f"{of}{path} has no counterpart; {self.left[path]}")
            elif value and path in self.remarks:
                conversion.warn(place, f"{of}{path} is not carried over; {self.remarks[path]}")
        return list(dict.fromkeys(found))

    @lazy
    def _known(self) -> set[str]:
        return {*self.converted.split(), *self.no_bearing.split(), *self.remarks, *self.left}

    def _listed(self, value: Any, above: str) -> Iterator[tuple[str, Any]]:
        for item in value if isinstance(value, list) else [value or {}]:
            for name, inner in item.items():
                if any(known.startswith(f"{above}{name}.") for known in self._known):
                    yield from self._listed(inner, f"{above}{name}.")
                else:
                    yield above + name, inner


def below(prefixes: str, names: str) -> str:
    """Each of the names below each of the prefixes."""
    return "".join(f" {prefix}.{name} " for prefix in prefixes.split() for name in names.split())
