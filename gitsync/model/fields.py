"""The kinds of field that the fleet's files and the settings are made of. Scalars arrive as the text typed."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    PlainSerializer,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel

from gitsync.base import patterns
from gitsync.base.goyaml import NULLS, Plain
from gitsync.base.text import parse_duration, without_credentials
from gitsync.model.selectors import Requirement, Selector


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_what_says_nothing(cls, data: Any) -> Any:
        """An empty field takes its default; `x-` fields only exist to hold anchors."""
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if not (_is_empty(value) or key.startswith("x-"))}


def _is_empty(value: Any) -> bool:
    return value is None or (type(value) is Plain and value in NULLS)


def refuse_empty(data: Any, name: str, danger: str) -> Any:
    """For a field whose default is the wide one, so that commenting its content out must not fall back to that."""
    if isinstance(data, dict) and name in data and _is_empty(data[name]):
        raise ValueError(f"{name} is empty, which {danger}; fill it in, or remove that line")
    return data


def matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f'"{without_credentials(text)}" is not {expected}')
        return text

    return AfterValidator(check)


def is_on_this_machine(registry: str) -> bool:
    """For a file that has no way to say plainHttp. Like Docker, gitsync assumes that for this machine alone."""
    return bool(re.match(r"oci://(localhost|127\.0\.0\.1|\[::1])(:\d+)?(/|$)", registry))


def _duration(value: Any) -> Any:
    return parse_duration(value) if isinstance(value, str) else value


def _repo_path(path: str) -> str:
    if "\\" in path:
        raise ValueError(f'"{path}" holds a backslash; separate folders with /')
    if path.startswith("/"):
        raise ValueError(f'"{path}" is absolute; write it from the repository\'s root')
    return "/".join(part for part in path.split("/") if part not in ("", "."))


def _pattern(text: str) -> str:
    try:
        patterns.compiled(text)
    except ValueError as error:
        raise ValueError(f'"{text}" is not a regular expression ({error}); for any text write .*') from None
    return text


def check_url(url: str) -> str:
    if without_credentials(url) != url:
        raise ValueError("the URL holds credentials or a query; give them to git or helm, not to the fleet repo")
    return url


class Expression(Model):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _values_fit_the_operator(self) -> "Expression":
        if bool(self.values) != self.operator.endswith("In"):
            raise ValueError("In and NotIn need values; Exists and DoesNotExist take none")
        return self


class LabelSelector(Model):
    match_labels: dict[str, str] = Field(default_factory=dict)
    match_expressions: tuple[Expression, ...] = ()


def _selector(value: Any, validate: Any) -> Selector:
    if isinstance(value, Selector):
        return value
    if isinstance(value, str):
        return Selector() if value == "{}" else Selector.parse(value)
    spec: LabelSelector = validate(value)
    return Selector(
        tuple(Requirement(key, (value,)) for key, value in spec.match_labels.items())
        + tuple(Requirement(e.key, e.values or None, "Not" in e.operator) for e in spec.match_expressions)
    )


def _selector_schema(_: Any, handler: Any) -> Any:
    from pydantic_core import core_schema

    spec = handler(LabelSelector)
    either = core_schema.union_schema([core_schema.str_schema(), spec])
    return core_schema.no_info_wrap_validator_function(_selector, spec, json_schema_input_schema=either)


_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
ANY_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})

Text = Annotated[str, ANY_SCALAR]
DnsLabel = Annotated[
    str, matching(f"(?=.{{1,63}}$){_LABEL}", "a name: use at most 63 lower-case letters, digits and hyphens")
]
ObjectName = Annotated[
    str, matching(rf"{_LABEL}(\.{_LABEL})*", "a name: use lower-case letters, digits, hyphens and dots")
]
Duration = Annotated[
    float,
    BeforeValidator(_duration),
    WithJsonSchema({"type": "string", "pattern": r"^(0|([0-9.]+(ms|s|m|h|d))+)$", "examples": ["5m"]}),
]
Pattern = Annotated[str, AfterValidator(_pattern)]
RepoPath = Annotated[str, AfterValidator(_repo_path)]
GitUrl = Annotated[
    str,
    AfterValidator(check_url),
    matching(
        r"(https?|ssh|git|file)://(?!-)[^\s\x00]+|(\w[-\w.]*@)?\w[-\w.]*:(?![:-]|//)[^\s\x00]+|/[^\n\x00]+",
        "a Git URL: use https://, ssh://, user@host:path or an absolute path",
    ),
]
WebUrl = Annotated[
    str,
    matching(r"https?://[^\s/@?#]+(/[^\s?#]*)?", "an http(s):// URL without credentials or a query"),
    AfterValidator(lambda url: url.rstrip("/")),
]
SelectorField = Annotated[Selector, GetPydanticSchema(_selector_schema), PlainSerializer(str)]
