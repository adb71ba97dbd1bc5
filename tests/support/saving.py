"""The ways in which people save a manifest."""

import json

import yaml
from hypothesis import strategies as st


def quoted(value):
    """With each number in quotes."""
    if isinstance(value, dict):
        return {key: quoted(each) for key, each in value.items()}
    return str(value) if type(value) is int else value


def _anchored(manifest):
    """By way of a merge key."""
    spec = yaml.safe_dump(manifest["spec"], default_flow_style=True, width=10_000).strip()
    return yaml.safe_dump({key: manifest[key] for key in manifest if key != "spec"}) + f"spec:\n  <<: &spec {spec}\n"


def _listed(manifest):
    return {"apiVersion": "v1", "kind": "List", "items": [manifest]}


def _in_typed_list(manifest):
    bare = {key: manifest[key] for key in ("metadata", "spec")}
    return {"apiVersion": manifest["apiVersion"], "kind": f"{manifest['kind']}List", "items": [bare]}


_YAML = [
    yaml.safe_dump,
    _anchored,
    lambda manifest: yaml.safe_dump(manifest, default_flow_style=True, explicit_end=True),
    lambda manifest: yaml.safe_dump(manifest, default_style='"', indent=4),
    lambda manifest: yaml.safe_dump(_listed(manifest)),
]
_JSON = [
    json.dumps,
    lambda manifest: json.dumps(manifest, indent="\t"),
    lambda manifest: json.dumps(_listed(_listed(manifest)), indent=2),
    lambda manifest: json.dumps(_in_typed_list(manifest)),
]


@st.composite
def saved(draw, manifests):
    """The bytes of one file that holds them."""
    if draw(st.booleans()):
        text = "\n".join(draw(st.sampled_from(_JSON))(each) for each in manifests)
    else:
        between = st.sampled_from(["---\n", "---\n---\n", "--- # next\n# nothing\n\n---\n", "---\t\n"])
        text = "# saved\n" + "".join(draw(between) + draw(st.sampled_from(_YAML))(each) for each in manifests)
        text += draw(st.sampled_from(["", "---", "\n\n"]))
    newline = draw(st.sampled_from(["\n", "\r\n"]))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
    return text.replace("\n", newline).encode(encoding)
