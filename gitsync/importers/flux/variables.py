"""Flux's post-build variables: substituted as Flux does it, and written in gitsync's form."""

import base64
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from gitsync.base import goyaml
from gitsync.importers import differences
from gitsync.importers.drafts import Unconvertible
from gitsync.model import envsubst
from gitsync.model.manifests import Json
from gitsync.model.schema import Cluster
from gitsync.model.values import MARKER, as_variables

_A_VARIABLE = r"vars\.\w+\}"


@dataclass
class Variables:
    values: dict[str, str] = field(default_factory=dict)
    encrypted: dict[str, tuple[str, str]] = field(default_factory=dict)  # the namespace and name of each one's Secret
    unseen: list[str] = field(default_factory=list)  # the sources that are not in the repository
    always: bool = False
    outer: "Variables | None" = None  # those that were substituted in its Kustomization

    def __bool__(self) -> bool:
        """Whether Flux substitutes at all."""
        return bool(self.values or self.encrypted or self.unseen or self.always)

    def read(self, source: Json) -> None:
        """Adds those of a ConfigMap or Secret. A later source wins."""
        metadata, is_secret = source["metadata"], source["kind"] == "Secret"
        for field_name in ("data", "stringData"):
            for name, stored in (source.get(field_name) or {}).items():
                text = as_text(stored)
                if text.startswith("ENC["):
                    self.encrypted[name] = metadata.get("namespace", ""), metadata["name"]
                    self.values.pop(name, None)
                else:
                    self.define(name, base64.b64decode(text).decode() if is_secret and field_name == "data" else text)

    def define(self, name: str, text: str) -> None:
        self.values[name] = text.replace("\n", "")  # as Flux does
        self.encrypted.pop(name, None)

    def where(self, name: str) -> str | None:
        """Where Flux reads a variable whose value the repository does not tell."""
        if name in self.encrypted:
            return f"the encrypted Secret {'/'.join(self.encrypted[name])}"
        return " or ".join(self.unseen) or None if name not in self.values else None

    def origin_of(self, name: str) -> str | None:
        """As `where`, for a reference in the result, which may have come from a Kustomization further up."""
        return self.where(name) or (self.outer.origin_of(name) if self.outer is not None else None)

    def changed_unseen(self, text: str) -> set[str]:
        """The variables whose value is not known, and which the text does not take as they are."""
        found: set[str] = set()

        def note(reference: envsubst.Reference) -> str:
            name = reference.name
            is_as_it_is = reference.is_plain or (reference.has_a_default and name in self.encrypted)
            unknown = {name} if self.where(name) else differences.variables_in(self.values.get(name))
            found.update(() if is_as_it_is else unknown)
            return ""

        if self:
            envsubst.substituted(text, note)
        return found

    def applied(self, text: str) -> str:
        """As Flux applies it; but a variable that is not known is gitsync's reference to it."""
        return self.with_references(text, ())

    def with_references(self, text: str, names: Collection[str]) -> str:
        """With gitsync's references for these variables too, wherever they stand for their plain value."""

        def resolve(reference: envsubst.Reference) -> str:
            name, value = reference.name, self.values.get(reference.name, "")
            is_kept = self.where(name) or (name in names and name in self.values and reference.of(value) == value)
            return f"{MARKER}vars.{name}}}" if is_kept else value if MARKER in value else reference.of(value)

        try:
            return envsubst.substituted(text, resolve) if self else text
        except ValueError as error:
            raise Unconvertible(f"Flux cannot substitute in it either, as {error}") from None


def as_text(value: Any) -> str:
    return str(value) if isinstance(value, str) else goyaml.to_json(value)


def reconciled(referring: Any, applied: Any, values: dict[str, str]) -> Any:
    """Returns `referring`, but with the `applied` value wherever gitsync's substitution would not give that."""
    referring, applied = (differences.escaped(one, _A_VARIABLE) for one in (referring, applied))
    unknown = {name: f"{MARKER}vars.{name}}}" for name in differences.variables_in([referring, applied])}
    cluster = Cluster.model_construct(vars=unknown | as_variables(values))
    return differences.with_references(referring, applied, cluster)
