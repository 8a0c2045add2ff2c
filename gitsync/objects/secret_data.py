"""Tells where the data of a live Secret has come from. Pure."""

import base64
import contextlib
from enum import Enum, auto

from gitsync.model.manifests import Json, Ref, annotations
from gitsync.objects import drift, kinds

_TOKEN = "kubernetes.io/service-account-token"


class Origin(Enum):
    RENDERED = auto()  # a new install would give it the same, or it has none
    RENEWABLE = auto()  # a generated certificate, a ServiceAccount's token, or an operator's copy of another secret
    GENERATED = auto()  # its manifest has it, and another render does not
    OUTSIDE_GIT = auto()  # no manifest has given it that
    UNKNOWN = auto()  # what it was made from cannot be rendered again


def has_the_data_of(ref: Ref, live: Json, manifest: Json | None) -> bool:
    return manifest is not None and _data(ref, live) == _data(ref, manifest)


def without_a_render(ref: Ref, live: Json, manifest: Json | None) -> Origin | None:
    """`manifest` is what its release has applied, if it has one. None if only a second render can tell."""
    if not _data(ref, live):
        return Origin.RENDERED
    if live.get("type") == _TOKEN or kinds.is_kept_equal_by_its_owner(live):
        return Origin.RENEWABLE
    is_as_applied = has_the_data_of(ref, live, manifest)
    # One of no release may be the only copy of a key, such as that of Sealed Secrets.
    has_a_maker = (
        manifest or live["metadata"].get("ownerReferences") or "cert-manager.io/certificate-name" in annotations(live)
    )
    if _is_a_certificate(_data(ref, live)) and (is_as_applied or (has_a_maker and not _was_written_by_hand(live))):
        return Origin.RENEWABLE
    return None if is_as_applied else Origin.OUTSIDE_GIT


def _data(ref: Ref, secret: Json) -> Json:
    return {key: value for key, value in drift.as_stored(ref, secret)["data"].items() if value}


def _is_a_certificate(data: Json) -> bool:
    """Whether it has one, and nothing but certificates and their keys."""
    with contextlib.suppress(ValueError, TypeError):
        texts = [base64.b64decode(value).lstrip() for value in data.values()]
        has_one = any(text.startswith(b"-----BEGIN CERTIFICATE-----") for text in texts)
        return has_one and all(text.startswith(b"-----BEGIN ") for text in texts)
    return False


def _was_written_by_hand(live: Json) -> bool:
    writers = (
        entry for entry in live["metadata"].get("managedFields") or () if "f:data" in (entry.get("fieldsV1") or ())
    )
    return any(str(entry.get("manager")).startswith("kubectl") for entry in writers)
