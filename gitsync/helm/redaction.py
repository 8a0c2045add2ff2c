"""Keeps secret values out of what helm and the API server say."""

import re

from gitsync.objects.refusals import IMMUTABLE

_OBJECT = r"[A-Z]\w+/[-\w.:]+"
# The parts of an error that are known to hold no value.
_SAFE = re.compile(
    rf"{_OBJECT} (?:is invalid|cannot be \w+)"
    r"|[-\w./]+/templates/[-\w./]+(?::\d+){0,2}"
    r"|context deadline exceeded|timed out waiting for the condition|did not finish in \w+|resource not ready"
    r"|helm \w+ was killed before it finished|BackoffLimitExceeded|DeadlineExceeded"
    r"|(?:pre|post)-(?:install|upgrade|rollback|delete)|is forbidden|already exists|exceeded quota"
    r'|cannot \w+ resource "[a-z/]+"|is being terminated|[Rr]equest entity too large'
    r"|invalid ownership metadata|no matches for kind \"\w+\"|nil pointer evaluating|(?:YAML )?parse error"
    r"|execution error|denied (?:the )?request|failed calling webhook|illegal base64 data"
    r"|cannot unmarshal(?: (?:number|string|bool|array|object) into Go struct field [\w.]+ of type [\w.]+)?"
    r"|values don't meet the specifications of the schema|another operation \S+ is in progress"
    r"|\b(?:spec|metadata|data|type|roleRef)(?:\.\w+|\[\d+\])*: "
    r"(?:(?:Invalid|Required|Unsupported|Duplicate) value|Forbidden|Not found|Too long|Too many)"
    rf"|(?:must be no more than|may not be more than|must have at most) \d+ \w+|field is immutable|{IMMUTABLE.pattern}"
)
# The API server quotes the whole patch of an object that it refuses, and helm names its kind before that.
_ABOUT_A_SECRET = re.compile(
    r"[kK]ind\W{0,6}Secret\b|\bSecret(/\S+ (is|cannot)| in version)|stringData|secrets \"\S+\" is forbidden: (?!User)"
)
_SAFE_WARNING = re.compile(
    r'unknown field "[-\w.\[\]]+"|[Tt]his chart is deprecated|would violate PodSecurity "[-\w:.]+"'
    r"|[-\w./]+ \w+ is deprecated in v[\d.]+\+(?:, unavailable in v[\d.]+\+)?(?:; use [-\w./]+ \w+)?"
    r"|(?:cannot overwrite table with non table|skipped value) for [-\w.]+|destination for [-\w.]+ is a table"
)
_WITHHELD = "(the rest is withheld, as it may quote a secret)"


def redacted(text: str, has_secrets: bool) -> str:
    """An error, cut down to phrases that are known to be safe if it may quote a secret.

    A chart can encode a secret anyhow, so searching for the secret itself would be no use.
    """
    if not has_secrets and not _ABOUT_A_SECRET.search(text):
        return text
    return f"{'; '.join(dict.fromkeys(_SAFE.findall(text))) or 'it failed'} {_WITHHELD}"


def redacted_warning(text: str, has_secrets: bool) -> str:
    if not (has_secrets or _ABOUT_A_SECRET.search(text)) or _SAFE_WARNING.fullmatch(text):
        return text
    return f"{'; '.join(_SAFE_WARNING.findall(text)) or 'helm or the server warned'} {_WITHHELD}"
