"""Turns what helm and the API server say into messages: the object, the cause, and then a cure."""

import json
import re

from gitsync.base.text import one_line
from gitsync.helm import redaction
from gitsync.objects.refusals import IMMUTABLE

_LOG_LINE = re.compile(r"^(level=(INFO|WARN|DEBUG)|WARNING:|Warning:|[IWE]\d{4} |\w+\.go:\d+: |Use --debug).*$", re.M)
_QUOTED = r'"(?:[^"\\]|\\.)*"'
# What is taken out, or put in fewer words. The server quotes whole objects before it says what is wrong with them.
_REWRITES = [
    (r"Error: ((INSTALLATION|UPGRADE) FAILED: )?|\b\d+ errors? occurred:\s+\* |failed to create resource: ", ""),
    (rf'(\s*"" is invalid: )?patch: Invalid value: {_QUOTED}: ', " "),
    (r"Invalid value: [\w.*&\[\]]*\{.*?\}\]?: (?=[a-z`])", "Invalid value: "),
    (r'(?:create: failed to create: )?Secret "sh\.helm\.release\.\S+" is invalid: ', "Helm's record is invalid: "),
    (r'cannot patch "([^"]+)" with kind (\w+): (?=\2[\w.]* "\1" is invalid)', ""),
    (r'cannot patch "([^"]+)" with kind (\w+): ', r"\2/\1 cannot be changed: "),
    (r'\b([A-Z]\w+)(?:\.[\w.]+)? "([^"]+)" is invalid: ', r"\1/\2 is invalid: "),
]
_RECORD_TOO_LARGE = r"[\w ]*Helm's record is invalid: data: Too long: [\w ]+"
_MEND = "mend the chart or its values"
SHRINK_THE_RECORD = (
    "Helm keeps a release's chart, values and manifest in one Secret of at most 1 MiB, compressed; list large "
    "files in .helmignore, move CRDs to a subchart's crds/ or to a release of their own, or split the chart"
)
# The first that fits.
_CURES = [
    (
        r"Helm's record is invalid: .*Too long|create: failed to create: .*(too large|larger than max)",
        SHRINK_THE_RECORD,
    ),
    (r"exists and cannot be imported", "to take the object over, set takeOwnership: true"),
    (r'cannot \w+ resource "customresourcedefinitions', "grant it in RBAC; or, if others install them, set crds: skip"),
    (r'cannot \w+ resource "|attempting to grant RBAC', "grant it in RBAC"),
    (r"exceeded quota", "ask for less, or raise the ResourceQuota"),
    (r"is being terminated", "it is tried again once the namespace is gone"),
    (r"failed calling webhook", "mend that webhook, or put its release in dependsOn"),
    (
        r"(?:is invalid|denied)\b.*(?:" + IMMUTABLE.pattern + ")",
        "that is immutable, so undo it, or list the object under recreate",
    ),
    (r"denied (the )?request|violates PodSecurity", "change the object so that the policy allows it"),
    (r"no matches for kind", "install its CRD and put that release in dependsOn, or use a version that is served"),
    (r"deadline exceeded|timed out waiting|resource not ready", "mend what is not ready, or raise timeout"),
    (r"BackoffLimitExceeded|DeadlineExceeded|\b(pod|job) \S+ failed", "see its pod's log"),
    (
        r"is invalid|cannot unmarshal|cannot be handled as|illegal base64|not declared in schema|/templates/"
        r"|parse error|don't meet the specifications",
        _MEND,
    ),
]


def tidied(said: str) -> str:
    """An error without log lines and dumps of objects. It may still quote a secret."""
    said = _LOG_LINE.sub("", said)
    for pattern, replacement in _REWRITES:
        said = re.sub(pattern, replacement, said)
    return " ".join(said.split())


def without_values(said: str) -> str:
    return re.sub(_QUOTED, "", tidied(said))


def cause(said: str, has_secrets: bool) -> str:
    """The error as it may be shown. Helm joins the errors of several objects, and each is judged alone."""
    text = tidied(said)
    if re.fullmatch(_RECORD_TOO_LARGE, text):
        return text
    parts = [text] if has_secrets else re.split(r" && (?=[A-Z]\w+/\S+ (?:is|cannot) )", text)
    return one_line("; ".join(one_line(redaction.redacted(part, has_secrets)) for part in parts), 1500)


def explained(said: str, has_secrets: bool) -> str:
    """The cause, and then the cure if one is known."""
    return "; ".join(filter(None, (cause(said, has_secrets), cure(said))))


def cure(said: str) -> str:
    text = tidied(said)
    return next((words for pattern, words in _CURES if re.search(pattern, text)), "")


def is_syntax_error(said: str) -> bool:
    """Whether a template cannot even be read, which no value and no cluster would change."""
    return bool(re.search(r"(?<!YAML )\bparse error", said))


def is_about_the_chart(said: str) -> bool:
    """Whether the chart or its values are at fault, and not the cluster or the machine."""
    of_the_chart = (
        r"/templates/|parse error|don't meet the specifications|chart requires kubeVersion|Chart\.yaml"
        r"|resource name may not be empty|(apiVersion|kind) not set"
    )
    return bool(re.search(of_the_chart, tidied(said))) and "error calling lookup" not in said


def warnings_in(stderr: str) -> list[str]:
    """Helm's own warnings, and those of the API server that it passes on."""
    found = []
    for line in (match[0] for match in _LOG_LINE.finditer(stderr)):
        quoted = re.search(rf"(?:msg=|\] )({_QUOTED})", line)
        text = _unquoted(quoted[1]) if quoted else re.sub(r"^(\w+\.go:\d+: |[IWE]\d{4} .*?\] )", "", line)
        is_warning = line.startswith(("W", "level=WARN")) or text.lower().startswith("warning")
        if is_warning and not re.search(r' error=|" failed: ', line):  # those repeat the error
            found.append(one_line(re.sub("(?i)^warning: ", "", text)))
    return list(dict.fromkeys(found))


def warnings_in_header(header: str) -> list[str]:
    """The texts in an HTTP Warning header."""
    return [one_line(_unquoted(text)) for text in re.findall(_QUOTED, header)]


def _unquoted(text: str) -> str:
    try:
        return str(json.loads(text))
    except ValueError:  # Go has escapes that JSON lacks
        return text[1:-1]
