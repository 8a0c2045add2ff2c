"""Label selectors with the syntax and meaning of kubectl's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

_KEY = r"[A-Za-z0-9][-\w./]*"
_VALUE = r"[-\w.]*"
_TERM = re.compile(
    rf"""\s*(?: !\s*(?P<absent>{_KEY})
              | (?P<key>{_KEY})
                (?: \s*(?P<compare>==|=|!=)\s*(?P<value>{_VALUE})
                  | \s+(?P<set>in|notin)\s*\((?P<values>\s*[-\w.]+\s*(?:,\s*[-\w.]+\s*)*)\) )?
        )\s*(?:,(?!\s*$)|$)""",
    re.VERBOSE | re.ASCII,
)


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    values: tuple[str, ...] | None  # None asks only whether the label exists
    negated: bool = False

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = self.key in labels if self.values is None else labels.get(self.key) in self.values
        return found != self.negated

    def __str__(self) -> str:
        if self.values is None:
            return f"!{self.key}" if self.negated else self.key
        if len(self.values) == 1:
            return f"{self.key}{'!=' if self.negated else '='}{self.values[0]}"
        return f"{self.key} {'notin' if self.negated else 'in'} ({', '.join(self.values)})"


@dataclass(frozen=True, slots=True)
class Selector:
    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Selector":
        if not text.strip():
            raise ValueError("the selector is empty; write {} to match every cluster")
        requirements = []
        position = 0
        while position < len(text):
            term = _TERM.match(text, position)
            if not term:
                raise ValueError(
                    f'cannot read the selector at "{text[position:].strip()}"; '
                    'write terms such as "env=prod", "env in (a, b)" or "!legacy", joined by commas'
                )
            values = None
            if term["compare"] or term["set"]:
                values = tuple(value.strip() for value in (term["values"] or term["value"]).split(","))
            negated = bool(term["absent"]) or term["compare"] == "!=" or term["set"] == "notin"
            requirements.append(Requirement(term["absent"] or term["key"], values, negated))
            position = term.end()
        return cls(tuple(requirements))

    @classmethod
    def parse_loosely(cls, text: str) -> "Selector":
        """Reads what `str` makes of a selector whose labels hold characters that kubectl would refuse."""
        requirements = []
        for term in re.split(r",(?![^(]*\))", text):
            if found := re.fullmatch(r"(.+?) (in|notin) \((.*)\)", term):
                requirements.append(Requirement(found[1], tuple(found[3].split(", ")), found[2] == "notin"))
            elif found := re.fullmatch("(.+?)(!?=)(.*)", term):
                requirements.append(Requirement(found[1], (found[3],), found[2] == "!="))
            else:
                requirements.append(Requirement(term.removeprefix("!"), None, term.startswith("!")))
        return cls(tuple(requirements))

    def narrowed(self, by: "Selector | None") -> "Selector":
        return Selector(self.requirements + by.requirements) if by else self

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements)) or "{}"
