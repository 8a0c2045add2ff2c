"""Converts the releases of an evaluated helmfile."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gitsync.base.errors import FileError, GitsyncError
from gitsync.base.goyaml import to_json
from gitsync.base.text import duration, listing, without_credentials
from gitsync.fleet import manifest_text
from gitsync.importers import assignments, differences
from gitsync.importers.drafts import Conversion, Draft, Layer, Place, Unconvertible, converting, given
from gitsync.importers.helmfile import known_fields
from gitsync.importers.helmfile.evaluation import State, evaluate
from gitsync.importers.helmfile.outside import Outside
from gitsync.model.manifests import Json
from gitsync.model.values import EncryptedValues, merge, read_layer
from gitsync.objects import diff

_OUTSIDE = "an environment's secrets, a variable or a command"
_NAME_IT = "give a variable that is no secret with --var"


def convert(
    file: str, environments: Mapping[str, str | None], helm: str, variables: Mapping[str, Mapping[str, str]]
) -> Conversion:
    """`{cluster}` in the file's name stands for each cluster's. `variables` are those of --var, by cluster."""
    conversion = Conversion()
    paths = {cluster: Path(file.replace("{cluster}", cluster)).absolute() for cluster in environments}
    for cluster, environment in environments.items():
        if not paths[cluster].exists():
            raise GitsyncError(f"{paths[cluster]} does not exist; name a helmfile, or a folder of them")
        outside = Outside.of(paths[cluster], variables[cluster], conversion)
        states, others = evaluate(paths[cluster], environment or "default", helm, outside)
        if not any(state.releases for state in states):
            raise GitsyncError(f'{file} has no release in the environment "{environment or "default"}"; check its name')
        if [len(state.releases) for state in states] != [len(state.releases) for state in others]:
            raise GitsyncError(f"which releases {file} has depends on {_OUTSIDE}; {_NAME_IT}, or make that a value")
        contexts = [[_context_of(state, environment or "default") for state in run] for run in (states, others)]
        if contexts[0] != contexts[1]:
            raise GitsyncError(f"the kubeContext of {file} depends on {_OUTSIDE}; {_NAME_IT}")
        conversion.clusters[cluster] = given(
            context=next(filter(None, contexts[0]), None), labels=given(env=environment)
        )
        for state, other in zip(states, others, strict=True):
            _convert_state(cluster, state, other, conversion)
    return conversion


def _context_of(state: State, environment: str) -> str | None:
    of_the_environment = (state.content.get("environments") or {}).get(environment) or {}
    context: str | None = of_the_environment.get("kubeContext") or _defaults(state).get("kubeContext")
    return context


def _defaults(state: State) -> Json:
    return {
        name: value
        for name, value in (state.content.get("helmDefaults") or {}).items()
        if value or name == "createNamespace"
    }


def _convert_state(cluster: str, state: State, other: State, conversion: Conversion) -> None:
    file = os.path.relpath(state.file)
    lines = manifest_text.decoded(state.file.read_bytes()).split("\n")
    if state.content.get("hooks"):
        conversion.leave(
            Place(file, None, "Hook", "hooks"), "gitsync runs no commands; move them to CI, or to a chart's hook"
        )
    for number, release in enumerate(state.releases):
        named = re.compile(rf"""\s*(- )?name: ["']?{re.escape(release["name"])}["']?\s*(#.*)?""")
        line = next((at for at, text in reversed(list(enumerate(lines, 1))) if named.fullmatch(text)), None)
        place = Place(file, line, "Release", release["name"])
        with converting(conversion, place):
            if _is_installed(release, state) != _is_installed(other.releases[number], other):
                raise Unconvertible(f"whether it is installed depends on {_OUTSIDE}; {_NAME_IT}")
            if not _is_installed(release, state):
                conversion.warn(place, f"is not installed on {cluster}, and so is left out there")
                continue
            one, twin = (_Release(each, number, conversion).draft(cluster, place) for each in (state, other))
            conversion.add(_without_secrets(one, twin))


def _is_installed(release: Json, state: State) -> bool:
    switch: Any = state.content.get("renderedvalues") or {}
    for key in release["condition"].split(".") if release.get("condition") else ():
        switch = switch[key]
    return bool(release.get("installed", True) and (switch is True or not release.get("condition")))


def _without_secrets(draft: Draft, twin: Draft) -> Draft:
    """Takes out each value that differs with other stand-ins, as it is made from a secret, a variable or a command."""

    def all_but_values(one: Draft) -> object:
        files = [(layer.path, layer.entry, layer.ciphertext) for layer in one.layers]
        return one.chart, one.release, one.patches, one.options, one.depends_on, one.missing, files

    if all_but_values(draft) != all_but_values(twin):
        raise Unconvertible(f"more than its values depends on {_OUTSIDE}; {_NAME_IT}, or write this release by hand")
    pairs = [(one.values, other.values) for one, other in zip(draft.layers, twin.layers, strict=True)]
    paths = [field.path for pair in (*pairs, (draft.values, twin.values)) for field in diff.fields(*pair)]
    if paths:
        draft.missing.append(
            f"{listing(paths, 10)} is made from {_OUTSIDE}; put that in a SOPS file, in valuesFiles, or {_NAME_IT}"
        )
        draft.values = differences.common([draft.values, twin.values])
        draft.layers = [
            replace(layer, values=differences.common([one or {}, other or {}]), text="") if one != other else layer
            for layer, (one, other) in zip(draft.layers, pairs, strict=True)
        ]
    return draft


@dataclass
class _Release:
    state: State
    number: int
    conversion: Conversion

    @property
    def spec(self) -> Json:
        """With helmDefaults filled in."""
        return _defaults(self.state) | self.state.releases[self.number]

    def draft(self, cluster: str, place: Place) -> Draft:
        spec, context = self.spec, self.conversion.clusters[cluster].get("context")
        if self.state.releases[self.number].get("kubeContext") not in (None, context or cluster):
            raise Unconvertible(
                f"it goes to the context {spec['kubeContext']}; add that cluster, and the release by hand"
            )
        namespace = self.state.content.get("namespace") or spec.get("namespace")
        draft = Draft(cluster, namespace or "default", spec["name"], spec["name"], place, chart=self._chart())
        if not namespace:
            self.conversion.warn(
                place, "it names no namespace; default is taken, so check that its context has no other"
            )
        draft.layers = [layer for field in ("values", "secrets") for layer in self._layers(field, draft)]
        draft.values = differences.escaped(self._assigned(draft))
        draft.patches = differences.escaped(list(self._patches()))
        draft.depends_on = ["/".join([draft.namespace, *need.split("/")][-2:]) for need in spec.get("needs") or ()]
        is_atomic = spec.get("atomic") or spec.get("rollbackOnFailure")
        waits = spec.get("wait") or is_atomic
        draft.options = given(
            wait=None if waits else False,
            waitForJobs=False if waits and not spec.get("waitForJobs") else None,
            onFailure=None if is_atomic else "keep",
            timeout=duration(spec["timeout"]) if spec.get("timeout", 300) not in (0, 300) else None,
            maxHistory=spec.get("historyMax"),
            createNamespace=False if spec.get("createNamespace") is False else None,
            takeOwnership=spec.get("takeOwnership") or None,
            crds="skip" if spec.get("skipCRDs") else "create",  # as helm itself has it
        )
        if references := sorted(set(re.findall(r"\b(?:secret)?ref\+\w+://", repr([draft.layers, draft.values])))):
            draft.missing.append(f"it has values from {listing(references)}; use valuesFrom or a SOPS file for those")
        if spec.get("hooks"):
            draft.missing.append("gitsync runs no commands; move its hooks to CI, or to a hook of the chart")
        # helmfile prints some fields that nobody has set.
        for fields, content in ((known_fields.STATE, self.state.content), (known_fields.RELEASE, spec)):
            fields.check({name: value for name, value in content.items() if value}, draft, self.conversion)
        return draft

    def _chart(self) -> Json | str:
        spec = self.spec
        chart, version = spec["chart"], str(spec.get("version") or (">0.0.0-0" if spec.get("devel") else "*"))
        alias, _, name = chart.partition("/")
        repository = next((r for r in self.state.content.get("repositories") or () if r["name"] == alias), None)
        plain = given(plainHttp=(spec.get("plainHttp") or (repository or {}).get("plainHttp")) or None)
        if repository and repository.get("verify"):
            raise Unconvertible(f"the repository {alias} has verify, and gitsync checks no provenance; remove that")
        if repository and name:
            url = without_credentials(repository["url"].rstrip("/"))
            if url != repository["url"].rstrip("/") or repository.get("username") or repository.get("certFile"):
                place = Place(os.path.relpath(self.state.file), None, "Repository", alias)
                self.conversion.warn(place, "its credentials are not carried over; give them to the daemon's helm")
            if repository.get("oci") or url.startswith("oci://"):
                return {"oci": f"oci://{url.removeprefix('oci://')}/{name}", "version": version} | plain
            return {"repo": url, "name": name, "version": version}
        if chart.startswith("oci://"):
            return (
                {"oci": chart} | ({} if re.search("[@:]", chart.rpartition("/")[2]) else {"version": version}) | plain
            )
        if found := re.fullmatch(r"git::(.+?\.git)(?:@|//)([^?]*)(?:\?.*?\bref=([^&]+).*)?", chart):
            return given(git=without_credentials(found[1]), ref=found[3], path=found[2])
        if (self.state.file.parent / chart / "Chart.yaml").is_file():
            return self.conversion.files.add_chart(self.state.file.parent / chart)
        cure = "if it is a folder of manifests, write a release with manifests"
        raise Unconvertible(f"{without_credentials(chart)} is no chart's folder, and in no listed repository; {cure}")

    def _layers(self, field: str, draft: Draft) -> Iterator[Layer]:
        for entry in self.spec.get(field) or ():
            if not isinstance(entry, str):
                if field == "secrets":
                    raise Unconvertible("it has secrets that are no file; put them in a SOPS file, and import again")
                yield Layer(f"values/{draft.release}.yaml", differences.escaped(entry))
            elif files := self.state.files_for(self.spec, entry):
                yield from (self._file(file, field, draft) for file in files)
            elif (
                self.spec.get("missingFileHandler", self.state.content.get("missingFileHandler") or "Error") == "Error"
            ):
                path = f"values/{without_credentials(entry).replace('../', '').removeprefix('./')}"
                draft.missing.append(
                    f"{without_credentials(entry)} is not here; import again once it is, or add it as {path}"
                )
                yield Layer(entry={"path": path, "optional": True})

    def _file(self, file: Path, field: str, draft: Draft) -> Layer:
        path = f"values/{os.path.relpath(file, self.state.file.parent).replace('../', '').removeprefix('values/')}"
        if (self.number, file) in self.state.rendered:
            values = differences.escaped(self.state.rendered[self.number, file])
            return Layer(f"values/{draft.release}-{file.name.removesuffix('.gotmpl')}", values)
        content = file.read_bytes()
        if file.suffix == ".gotmpl" and b"ref+" in content:
            draft.missing.append(f"the template {file.name} has ref+ URLs; write it out, with valuesFrom for those")
            return Layer(entry={"path": path.removesuffix(".gotmpl"), "optional": True})
        try:
            layer = read_layer(content, path)
        except FileError as error:
            raise Unconvertible(str(error.problem(os.path.relpath(file)))) from None
        if isinstance(layer, EncryptedValues):
            if file.suffix == ".gotmpl":
                draft.missing.append(f"{file.name} is a template once it is decrypted; take its template actions out")
            return Layer(path, ciphertext=content)
        if field == "secrets":
            raise Unconvertible(f"{os.path.relpath(file)} is not encrypted, and so is not copied; encrypt it with sops")
        return Layer(path, differences.escaped(layer.values), manifest_text.decoded(content))

    def _assigned(self, draft: Draft) -> Json:
        """As helmfile passes them to helm, which takes --set first, then --set-string, and then --set-file."""

        def escaped(value: Any) -> str:
            return re.sub("[{},]", r"\\\g<0>", value if isinstance(value, str) else to_json(value))

        pairs: list[tuple[str, Any]] = []
        files: list[tuple[str, Any]] = []
        for field in ("set", "setString"):
            for entry in self.spec.get(field) or ():
                name, as_text = escaped(entry["name"]), field == "setString"
                if entry.get("value") not in (None, ""):  # helmfile passes over an empty one
                    pairs += assignments.of(name, escaped(entry["value"]), as_text=as_text)
                elif entry.get("file") and not as_text:
                    files.append((name, (self.state.file.parent / entry["file"]).read_bytes().decode()))
                elif entry.get("values"):
                    pairs += assignments.of(name, f"{{{','.join(map(escaped, entry['values']))}}}", as_text=as_text)
        if any("[" in path for path, _ in pairs) and any(layer.values is None for layer in draft.layers):
            draft.missing.append("it sets one item of a list that an encrypted file may have; write the whole list")
        return assignments.as_values([*pairs, *files], merge(layer.values or {} for layer in draft.layers))

    def _patches(self) -> Iterator[Json]:
        for field in ("strategicMergePatches", "jsonPatches"):
            for entry in self.spec.get(field) or ():
                if isinstance(entry, str) and entry.endswith(".gotmpl"):
                    raise Unconvertible(f"the patch {entry} is a template; write it out, and import again")
                text = (
                    manifest_text.decoded((self.state.file.parent / entry).read_bytes())
                    if isinstance(entry, str)
                    else ""
                )
                for patch in [found for found, _ in manifest_text.documents(text)] or [entry]:
                    yield patch if field == "jsonPatches" else {"patch": patch}
