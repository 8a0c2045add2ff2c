"""The variables of a Kustomization, and its objects with them: as Flux applies them, and as gitsync will have them."""

import base64
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from gitsync.base import goyaml
from gitsync.fleet.schema import Cluster
from gitsync.fleet.values import UNAMBIGUOUS, substitute
from gitsync.importers.differences import escaped
from gitsync.importers.flux.substitution import substituted
from gitsync.objects import diff
from gitsync.objects.manifests import Json


@dataclass
class Variables:
    values: dict[str, str] = field(default_factory=dict)
    encrypted: dict[str, tuple[str, str]] = field(default_factory=dict)  # the namespace and name of each one's Secret
    unseen: list[str] = field(default_factory=list)  # the sources that are not in the repository
    always: bool = False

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
                    self.set(name, base64.b64decode(text).decode() if is_secret and field_name == "data" else text)

    def set(self, name: str, text: str) -> None:
        self.values[name] = text.replace("\n", "")  # as Flux does
        self.encrypted.pop(name, None)

    def where(self, name: str) -> str | None:
        """Where Flux reads a variable whose value the repository does not tell."""
        if name in self.encrypted:
            return f"the encrypted Secret {'/'.join(self.encrypted[name])}"
        return " or ".join(self.unseen) or None if name not in self.values else None

    def applied(self, text: str) -> str:
        """As Flux applies it; but a variable that is not known is gitsync's reference to it."""
        return self.with_references(text, ())

    def with_references(self, text: str, names: Collection[str]) -> str:
        """With gitsync's references for these variables too, wherever they stand for their plain value."""

        def resolve(name: str, of: Callable[[str], str]) -> str:
            value = self.values.get(name, "")
            is_kept = self.where(name) or (name in names and name in self.values and of(value) == value)
            return f"${{cluster.vars.{name}}}" if is_kept else of(value)

        return substituted(text, resolve) if self else text


def as_text(value: Any) -> str:
    return str(value) if isinstance(value, str) else goyaml.to_json(value)


def reconciled(referring: Any, applied: Any, values: dict[str, str]) -> Any:
    """Returns `referring`, but with the `applied` value wherever gitsync's substitution would not give that.

    Flux substitutes in the text, so there a variable can be a list, or a number such as 0.5.
    """
    if isinstance(referring, dict) and isinstance(applied, dict) and list(referring) == list(applied):
        return {key: reconciled(referring[key], value, values) for key, value in applied.items()}
    if isinstance(referring, list) and isinstance(applied, list) and len(referring) == len(applied):
        return [reconciled(*pair, values) for pair in zip(referring, applied, strict=True)]
    if isinstance(referring, str) and (names := references_in(referring)):
        known = {name: goyaml.Plain(text) if UNAMBIGUOUS.fullmatch(text) else text for name, text in values.items()}
        cluster = Cluster.model_construct(vars={name: known.get(name, f"${{cluster.vars.{name}}}") for name in names})
        for form in (referring, str(referring), goyaml.Plain(referring)):
            if diff.same(substitute(form := escaped(form, _A_VARIABLE), cluster), applied):
                return form
    return escaped(applied, _A_VARIABLE)


_A_VARIABLE = r"vars\.\w+\}"


def references_in(value: Any) -> set[str]:
    return set(re.findall(r"\$\{cluster\.vars\.(\w+)\}", goyaml.to_json(value)))
