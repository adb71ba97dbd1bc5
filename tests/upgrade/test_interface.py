"""What the first release offered its users is still there. Its metrics are checked in test_in_place.py."""

import json
import re
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support import REPOSITORY, dra_driver, helm

CHART = "charts/gpu-dra-driver"


def lost(facts_of, released):
    before = set(facts_of(released))
    assert before
    return sorted(before - set(facts_of(REPOSITORY)))


def schema_facts(schema, path, root):
    """Each field, with the types and values that it takes and its default."""
    if not isinstance(schema, dict):
        return
    if reference := schema.get("$ref"):
        _, section, name = reference.split("/")
        yield from schema_facts(root[section][name], path, root)
    yield path
    types = schema.get("type", [])
    yield from (f"{path} is {each}" for each in ([types] if isinstance(types, str) else types))
    yield from (f"{path} = {each}" for each in schema.get("enum", [schema["const"]] if "const" in schema else []))
    if "default" in schema:
        yield f"{path} defaults to {schema['default']}"
    for name, child in schema.get("properties", {}).items():
        yield from [f"{path}.{name} may be left out"] * (name not in schema.get("required", ()))
        yield from schema_facts(child, f"{path}.{name}", root)
    for key in ("items", "additionalProperties"):
        yield from schema_facts(schema.get(key), f"{path}[]", root)
    for child in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from schema_facts(child, path, root)


def value_paths(values, path=""):
    for name, value in values.items():
        yield f"{path}.{name}"
        if isinstance(value, dict):
            yield from value_paths(value, f"{path}.{name}")


def test_commands_flags_variables_and_the_methods_of_machine(released):
    def facts(tree):
        return json.loads(subprocess.check_output([sys.executable, Path(__file__).with_name("interface.py")], cwd=tree))

    assert lost(facts, released) == []


def test_helm_values(released):
    def facts(tree):
        schema = json.loads((tree / CHART / "values.schema.json").read_text())
        yield from schema_facts(schema, "", schema)
        yield from value_paths(yaml.safe_load((tree / CHART / "values.yaml").read_text()))

    assert lost(facts, released) == []
    helm.render(yaml.safe_load((released / CHART / "values.yaml").read_text()))


def test_the_fields_of_custom_resources(released):
    def facts(tree):
        for path in (tree / CHART / "files").glob("*-crd.yaml"):
            spec = yaml.safe_load(path.read_text())["spec"]
            for version in spec["versions"]:
                kind = f"{spec['group']}/{version['name']} {spec['names']['kind']}"
                yield from (f"{kind} is called {name}" for name in spec["names"].get("shortNames", ()))
                yield from (f"{kind} shows {each['name']}" for each in version.get("additionalPrinterColumns", ()))
                yield from schema_facts(version["schema"]["openAPIV3Schema"], kind, {})

    assert lost(facts, released) == []


def test_the_fields_of_claim_parameters(released):
    def facts(tree):
        for path in (tree / "api/schemas").glob("*.json"):
            schema = json.loads(path.read_text())
            yield from schema_facts(schema, schema["title"], schema)

    assert lost(facts, released) == []


def test_alerts(released):
    def facts(tree):
        rules = (tree / CHART / "files/monitoring").glob("*.yaml")
        return [name for path in rules for name in re.findall(r"alert: (\w+)", path.read_text())]

    assert lost(facts, released) == []


def test_its_examples_are_valid(released):
    assert "error" not in dra_driver("validate", released / "examples").stdout
    assert "warning" not in dra_driver("validate", "--gates=all", released / "examples").stdout
