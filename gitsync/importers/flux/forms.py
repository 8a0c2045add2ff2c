"""The form in which gitsync gets what Flux has applied to one cluster: with its variables as the cluster's `vars`."""

import base64
import re
from typing import Any

from gitsync.importers import building, differences
from gitsync.importers.drafts import Conversion, Place, Unconvertible
from gitsync.importers.flux.variables import Variables, reconciled
from gitsync.importers.flux.walk import Applied, Kustomization, Walk
from gitsync.model import envsubst
from gitsync.model.manifests import Json
from gitsync.model.values import MARKER, parse_values
from gitsync.objects.other_tools import flux_policy


class Forms:
    """A variable that has one value on the whole cluster stays a variable. Any other is written out."""

    def __init__(self, walk: Walk, cluster: str, conversion: Conversion) -> None:
        self._cluster = cluster
        self._conversion = conversion
        seen: dict[str, set[str | None]] = {}
        everyone = walk.kustomizations.values()
        for applied in walk.applied():
            for name in envsubst.names_in(applied.built.text) if applied.variables else ():
                seen.setdefault(name, set()).add(applied.variables.values.get(name))
        for one in everyone:  # what is encrypted or remote may name any of them
            for name in one.variables.values.keys() - seen.keys() if one.has_unseen_text else ():
                seen[name] = {other.variables.values.get(name, one.variables.values[name]) for other in everyone}
        self._shared = {
            name: value
            for name, (value, *others) in seen.items()
            if value is not None and not others and MARKER not in value
        }
        self._defined = {name for one in walk.applied() for name in (*one.variables.values, *one.variables.encrypted)}

    def of(self, applied: Applied) -> Json:
        referring = building.read(applied.variables.with_references(applied.built.text, self._shared))
        form: Json = reconciled(referring, applied.obj, self._shared)
        return form

    def values_in(self, applied: Applied, key: str) -> tuple[Json, str]:
        """The values under one key of a ConfigMap, and their text."""
        text, referring = applied.obj["data"][key], self.of(applied)["data"][key]
        if applied.obj["kind"] == "Secret":
            text = referring = base64.b64decode(text).decode()
        return reconciled(parse_values(referring), parse_values(text), self._shared), str(referring)

    def text_of(self, applied: Applied) -> str:
        """Its document as people wrote it, with the variables as they will be."""
        if not applied.variables:
            return applied.built.source
        # Kustomize drops comments, so Flux never sees what they hold.
        lines = re.split(r"(?m)(^\s*#.*$)", applied.built.source)
        try:
            return "".join(
                part if n % 2 else applied.variables.with_references(part, self._shared) for n, part in enumerate(lines)
            )
        except Unconvertible:
            return applied.built.source

    def substitute_of(self, one: Kustomization, visible: str = "") -> Json | None:
        """The `substitute` for text that cannot be read now. `visible` is the part of it that can."""
        if not (variables := one.variables):
            return None
        if unknown := [*variables.unseen, *sorted({variables.where(name) or "" for name in variables.encrypted})]:
            cure = "the plan names each that has no default, to be added to substitute"
            self._conversion.warn(
                one.place, f"its encrypted or remote files may have variables of {unknown[0]}; {cure}"
            )
        found = {}
        for name in sorted({*variables.values, *envsubst.names_in(visible)}):
            is_a_variable = variables.where(name) or self._shared.get(name, ...) == variables.values.get(name)
            found[name] = f"{MARKER}vars.{name}}}" if is_a_variable else variables.values.get(name, "")
        self.note_references(one.place, variables, found)
        return found

    def note_references(self, place: Place, variables: Variables, written: Any) -> None:
        """Gives the cluster the variables that are written, or asks for them."""
        conversion = self._conversion
        for name in sorted(differences.variables_in(written)):
            if name in self._shared and not variables.where(name):
                conversion.clusters[self._cluster].setdefault("vars", {})[name] = self._shared[name]
            elif where := variables.origin_of(name):
                conversion.asked.setdefault(self._cluster, {})[name] = f"from {where}"
                cure = f"add {name} to vars in clusters/{self._cluster}.yaml, or import again with --var {name}=VALUE"
                secret = "; if it is a secret, put what needs it in a SOPS file instead" if "Secret" in where else ""
                conversion.leave(place, f"only the cluster knows ${{{name}}}, from {where}; {cure}{secret}")

    def note(self, applied: Applied, written: Any) -> list[str]:
        """Notes the variables of what is written. Returns what would be wrong if that ran as it is."""
        variables, conversion = applied.variables, self._conversion
        self.note_references(applied.place, variables, written)
        named = set(re.findall(r"(?<!\$)\$\{(\w+)\}", applied.built.text))
        if variables:
            for name in sorted(name for name in named - variables.values.keys() if not variables.where(name)):
                conversion.warn(applied.place, f"${{{name}}} is defined nowhere, and is empty, as it is under Flux")
        elif flux_policy(applied.obj, "substitute") != "disabled" and (names := sorted(named & self._defined)):
            what = f"{applied.place.file} has ${{{names[0]}}}, but its Kustomization substitutes nothing"
            return [f"{what}; if a webhook or a patch adds substituteFrom, import again with --substitute-from"]
        return [
            f"{applied.place.file} has a function or a default on ${{{name}}}, which only the cluster knows; "
            f"import again with --var {name}=VALUE, or --var {name}= if it is not set"
            for name in sorted(variables.changed_unseen(applied.built.text))
        ]
