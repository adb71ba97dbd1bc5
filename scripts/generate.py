"""Writes the files that follow from others: kubelet's messages and the claim parameters' JSON Schemas."""

import json
import sys
from pathlib import Path

from grpc_tools import protoc

from dra_driver.model.parameters import ALL_KINDS

SOURCES = Path(__file__).resolve().parent.parent / "api/kubelet"


def generate(root: Path) -> None:
    messages, schemas = root / "dra_driver/node/protocol", root / "api/schemas"
    for directory in (messages, schemas):
        directory.mkdir(parents=True, exist_ok=True)
    sources = sorted(map(str, SOURCES.glob("*.proto")))
    if protoc.main(["protoc", f"-I{SOURCES}", f"--python_out={messages}", f"--pyi_out={messages}", *sources]):
        sys.exit("protoc failed")
    for name, kind in ALL_KINDS.items():
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **kind.model_json_schema()}
        (schemas / f"{name}.json").write_text(json.dumps(schema, indent=2) + "\n")


if __name__ == "__main__":
    generate(Path(sys.argv[1]))
