"""The form in which gitsync gets what Flux has applied to one cluster: with its variables as the cluster's `vars`."""

import base64
import re
from typing import Any

from gitsync.importers.drafts import Conversion, Unconvertible
from gitsync.importers.flux import building, variables
from gitsync.importers.flux.variables import reconciled, references_in
from gitsync.importers.flux.walk import Applied, Walk, policy
from gitsync.model.manifests import Json
from gitsync.model.values import parse_values


class Forms:
    """A variable that has one value on the whole cluster stays a variable. Any other is written out."""

    def __init__(self, walk: Walk, cluster: str, conversion: Conversion) -> None:
        self._cluster = cluster
        self._conversion = conversion
        seen: dict[str, set[str | None]] = {}
        for applied in walk.applied():
            for name in variables.names_in(applied.built.text) if applied.variables else ():
                seen.setdefault(name, set()).add(applied.variables.values.get(name))
        self._shared = {name: value for name, (value, *others) in seen.items() if value is not None and not others}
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

    def note(self, applied: Applied, written: Any) -> list[str]:
        """Notes the variables of what is written. Returns what would be wrong if that ran as it is."""
        variables, conversion = applied.variables, self._conversion
        for name in sorted(references_in(written)):
            if where := variables.where(name):
                conversion.asked.setdefault(self._cluster, {})[name] = f"from {where}"
                cure = f"add {name} to vars in clusters/{self._cluster}.yaml, or import again with --var {name}=VALUE"
                secret = "; if it is a secret, put what needs it in a SOPS file instead" if "Secret" in where else ""
                conversion.leave(applied.place, f"only the cluster knows ${{{name}}}, from {where}; {cure}{secret}")
            elif name in self._shared:
                conversion.clusters[self._cluster].setdefault("vars", {})[name] = self._shared[name]
        named = set(re.findall(r"(?<!\$)\$\{(\w+)\}", applied.built.text))
        if variables:
            for name in sorted(name for name in named - variables.values.keys() if not variables.where(name)):
                conversion.warn(applied.place, f"${{{name}}} is defined nowhere, and is empty, as it is under Flux")
        elif policy(applied.obj, "substitute") != "disabled" and (names := sorted(named & self._defined)):
            what = f"{applied.place.file} has ${{{names[0]}}}, but its Kustomization substitutes nothing"
            return [f"{what}; if a webhook or a patch adds substituteFrom, import again with --substitute-from"]
        return []
