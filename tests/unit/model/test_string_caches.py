"""The names and UIDs in a stream of JSON are not kept once their objects have gone."""

import json
import sys
import uuid

import pytest

from dra_driver.model.api.usage import Usage
from dra_driver.model.common.json_text import load_json


@pytest.mark.parametrize(
    "key_of",
    [lambda raw: next(iter(load_json(raw)["gpus"])), lambda raw: next(iter(Usage.model_validate_json(raw).gpus))],
    ids=["watch event", "usage"],
)
def test_no_cache_holds_a_key(key_of):
    key = key_of(json.dumps({"gpus": {str(uuid.uuid4()): {}}}).encode())
    unshared = str(uuid.uuid4())
    assert sys.getrefcount(key) == sys.getrefcount(unshared)
