import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.common.quantity import format_bytes, parse_quantity


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("10Gi", 10 << 30),
        ("1.5Gi", 1536 << 20),
        ("1G", 10**9),
        ("1e3", 1000),
        ("1E", 10**18),
        ("100m", 1),
        (2048, 2048),
    ],
)
def test_parses_as_kubernetes_does(text, amount):
    assert parse_quantity(text) == amount


@pytest.mark.parametrize(("text", "meant"), [("10GB", "10Gi"), ("10gi", "10Gi"), ("512 MiB", "512Mi"), ("4g", "4Gi")])
def test_a_misspelt_unit_gets_the_right_spelling(text, meant):
    with pytest.raises(ValueError, match=f'did you mean "{meant}"'):
        parse_quantity(text)


@pytest.mark.parametrize("value", ["", "Gi", "1e999999999", "9Ei", "1Gi\nquit", True, None, [1], float("nan")])
def test_refuses_what_is_no_quantity(value):
    with pytest.raises(ValueError, match="like 10Gi") as refusal:
        parse_quantity(value)
    assert "\n" not in str(refusal.value)


@given(st.integers(0, 1 << 22), st.sampled_from([1, 1000, 1 << 10, 1 << 20, 10**9, 1 << 40]))
def test_formatting_loses_nothing(count, scale):
    assert parse_quantity(format_bytes(count * scale)) == count * scale


def test_formats_in_the_largest_whole_unit():
    assert [format_bytes(n) for n in (40960 << 20, 4864 << 20, 0, 3000)] == ["40Gi", "4864Mi", "0", "3k"]
