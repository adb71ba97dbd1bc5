"""Writes the files that follow from others: protobuf messages and the claim parameters' JSON Schemas."""

import json
import sys
from importlib.resources import files
from pathlib import Path

from grpc_tools import protoc

from dra_driver.model.api.parameters import ALL_KINDS

API = Path(__file__).resolve().parent.parent / "api"
WELL_KNOWN_TYPES = files("grpc_tools") / "_proto"


def generate_messages(sources: Path, package: Path) -> None:
    package.mkdir(parents=True, exist_ok=True)
    options = [f"-I{sources}", f"-I{WELL_KNOWN_TYPES}", f"--python_out={package}", f"--pyi_out={package}"]
    if protoc.main(["protoc", *options, *sorted(map(str, sources.glob("*.proto")))]):
        sys.exit("protoc failed")


def generate(root: Path) -> None:
    generate_messages(API / "kubelet", root / "dra_driver/node/protocol")
    generate_messages(API / "kubernetes", root / "dra_driver/kube/protocol")
    schemas = root / "api/schemas"
    schemas.mkdir(parents=True, exist_ok=True)
    for name, kind in ALL_KINDS.items():
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **kind.model_json_schema()}
        (schemas / f"{name}.json").write_text(json.dumps(schema, indent=2) + "\n")


if __name__ == "__main__":
    generate(Path(sys.argv[1]))
