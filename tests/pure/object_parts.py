"""What the releases in the world of objects are made of, what operators add to that, and what is protected there."""

from gitsync.model.manifests import Ref
from tests.support.cluster import config_map, crd, deployment, hook, namespace, secret, stateful_set, volume, widget

GROUP = "example.com"


def _in(home, obj):
    return obj | {"metadata": obj["metadata"] | {"namespace": home}}


def _only_v2(definition):
    return definition | {
        "spec": definition["spec"] | {"versions": [definition["spec"]["versions"][0] | {"name": "v2"}]}
    }


# What a release can be made of.
PARTS = {
    "map": _in("n", config_map("shared")),
    "map of another apiVersion": _in("n", config_map("shared")) | {"apiVersion": "v2"},
    "hook named like the map": hook(_in("n", config_map("shared")), "pre-install,pre-upgrade"),
    "delete hook": hook(_in("n", config_map("wipe")), "pre-delete"),
    "volume": _in("n", volume()),
    "stateful set": _in("n", stateful_set("db")),
    "encrypted secret": _in("n", secret("db", password="ENC[AES256_GCM,data:eA==,type:str]")),
    "namespace": namespace("m"),
    "map in the namespace": _in("m", config_map("inner")),
    "crd": crd(GROUP, colour={"type": "string"}),
    "crd without colour": crd(GROUP),
    "crd without v1": _only_v2(crd(GROUP, colour={"type": "string"})),
    "crd in crds/": crd(GROUP, colour={"type": "string"}, shape={"type": "string"}),
    "widget": _in("n", widget(GROUP, colour="red")),
    "database": _in("n", widget(GROUP) | {"metadata": {"name": "database"}}),
    "generated password": _in("n", secret("password", a="by chance")),
    "secret from Git": _in("n", secret("settings", a="as written")),
    "deployment": _in("n", deployment("app")),
}
_SERVER = _in("n", deployment("database-server"))
# What operators make: each owner, and what it owns.
OWNED = [
    (PARTS["database"], _SERVER),
    (_SERVER, _in("n", volume("database-data"))),
    (PARTS["stateful set"], _in("n", volume("data-db-0"))),
    (PARTS["map in the namespace"], _in("m", secret("token", a="made up"))),
]


def ref_of(obj):
    metadata = obj["metadata"]
    return Ref(obj["apiVersion"].rpartition("/")[0], obj["kind"], metadata.get("namespace", ""), metadata["name"])


CRD, WIDGET = ref_of(PARTS["crd"]), ref_of(PARTS["widget"])


def full_name(ref):
    return "/".join(filter(None, (ref.kind, ref.namespace, ref.name)))


_PRECIOUS_PARTS = ("volume", "namespace", "crd", "stateful set", "widget", "database", "generated password")
PRECIOUS = [full_name(ref_of(PARTS[part])) for part in _PRECIOUS_PARTS]
OWNED_BY_THEM = [full_name(ref_of(owned)) for _, owned in OWNED]


def refs_of(parts):
    """The objects of a manifest, which hooks and crds/ are no part of."""
    return {ref_of(PARTS[part]) for part in parts if "hook" not in part and "crds/" not in part}


def contents_of(ref, among):
    if ref.kind == "Namespace":
        return [other for other in among if other.namespace == ref.name]
    return [other for other in among if ref == CRD and other.group == GROUP]


def going_with(ref, objects):
    """What Kubernetes deletes along with an object."""
    found = [ref]
    for one in found:
        uid = objects[one]["metadata"]["uid"]
        owned = (
            r for r, obj in objects.items() if uid in (o["uid"] for o in obj["metadata"].get("ownerReferences", ()))
        )
        found += sorted({*contents_of(one, objects), *owned} - set(found))
    return found[1:]


def is_protected(ref, objects, protect=()):
    """Whether Git cannot make it again."""
    if ref.kind in ("PersistentVolumeClaim", "Namespace", "CustomResourceDefinition", "StatefulSet", *protect):
        return True
    if ref.kind == "Secret":
        return ref.name in ("password", "token")
    return ref.kind == "Widget" and bool(going_with(ref, objects))
