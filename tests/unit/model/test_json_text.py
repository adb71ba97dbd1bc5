import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.common.json_text import DEEPEST, load_json

TEXT = st.text(st.sampled_from('[]{}"\\,a\n\ud800é'), max_size=6)
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
)


def levels(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if inner is None else 1 + max(map(levels, inner), default=0)


@given(VALUES, st.sampled_from([("[", "]"), ('{"]":', "}"), ('["[", [ ', "]]")]), st.sampled_from([201, 4900]))
def test_what_is_nested_too_deeply_spoils_nothing_beside_it(value, brackets, depth):
    neighbour, deep = json.dumps(value), f"{brackets[0] * depth}1{brackets[1] * depth}"
    before, pruned, after = load_json(f"[{neighbour},{deep},{neighbour}]".encode())
    assert before == after == value
    assert levels(pruned) == DEEPEST


def test_bytes_that_are_not_text_are_replaced():
    assert load_json(b'["a\xffb", "\\ud800", "c"]') == ["a\N{REPLACEMENT CHARACTER}b", "\ud800", "c"]


@pytest.mark.parametrize("raw", [b"", b"{", b'"a', b"[" * 5000, b"]" * 5000 + b"[" * 5000, b"9" * 5000])
def test_anything_else_is_a_value_error(raw):
    with pytest.raises(ValueError, match=r"Expecting|Unterminated|Exceeds"):
        load_json(raw)
