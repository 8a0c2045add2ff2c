"""Keeps secret values out of the errors that helm reports."""

import re

# The parts of helm's errors that are known to hold no value.
_SAFE = re.compile(
    r"[-\w./]+/templates/[-\w./]+(?::\d+){0,2}"
    r"|context deadline exceeded|timed out waiting for the condition|did not finish in \w+|resource not ready"
    r"|helm \w+ was killed before it finished"
    r"|(?:pre|post)-(?:install|upgrade|rollback|delete)|is forbidden|already exists|field is immutable"
    r"|invalid ownership metadata|no matches for kind \"\w+\"|nil pointer evaluating|YAML parse error"
    r"|execution error|denied the request|failed calling webhook|cannot unmarshal|illegal base64 data"
    r"|values don't meet the specifications of the schema|another operation \S+ is in progress"
    r"|\b(?:spec|metadata)(?:\.\w+|\[\d+\])+: (?:Invalid|Required|Unsupported|Duplicate) value"
)
# The API server quotes the whole patch of an object that it refuses, and helm names its kind before that.
_ABOUT_A_SECRET = re.compile(r"[kK]ind\W{0,6}Secret\b|Secret (\"\S+\" is invalid|in version)|stringData")


def redacted(text: str, has_secrets: bool) -> str:
    """Helm's error, cut down to phrases that are known to be safe if it may quote a secret.

    A chart can encode a secret anyhow, so searching for the secret itself would be no use.
    """
    cure = "; to take the object over, set takeOwnership: true" if "exists and cannot be imported" in text else ""
    if not has_secrets and not _ABOUT_A_SECRET.search(text):
        return text + cure
    phrases = "; ".join(dict.fromkeys(_SAFE.findall(text))) or "helm failed"
    return f"{phrases} (the rest is withheld, as it may quote a secret; see `helm history`, or run helm by hand){cure}"
