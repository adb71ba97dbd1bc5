"""Opaque parameters in bytes that the driver's own client would not write."""

from contextlib import contextmanager
from unittest.mock import patch

from dra_driver.kube import api

HERE = "HERE"
SPELLINGS = {
    "spaces": b'{ "a": [1, 2],\n\t"b": {} }',
    "key order": b'{"b":1,"a":2}',
    "escapes": '{"a":"<&> \\u0041 \\/ é \u2028"}'.encode(),
    "numbers": b'{"a":[1.0,1e2,-0,0.10,12345678901234567890]}',
    "a key twice": b'{"a":1,"a":2}',
    "no UTF-8": b'{"a":"\xff \\ud800"}',
}


@contextmanager
def spelt(raw):
    """In the block, requests to the API server have these bytes in the place of the string HERE."""
    dump = api.dump_json
    with patch.object(api, "dump_json", lambda value: dump(value).replace(dump(HERE), raw)):
        yield
