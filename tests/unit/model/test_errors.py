from itertools import chain, repeat

from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.common.errors import InvalidError, Problem, abridged, one_line
from dra_driver.node.protocol import dra_pb2

ANY_TEXT = st.text(st.characters() | st.sampled_from("\n\r\x1b\x00\x85\u2028\u202e\ud800"))


@given(ANY_TEXT, st.sampled_from([1, 50, 5000]))
def test_any_text_becomes_one_short_line_that_protobuf_takes(text, times):
    line = one_line(text * times)
    assert line.isprintable()
    assert len(line.encode()) <= 1024
    assert one_line(line) == line
    assert dra_pb2.NodePrepareResourceResponse(error=line).error == line


def test_a_line_keeps_what_can_be_read_and_its_remedy():
    assert one_line('café "a\\b"\n\x1b[2J\ud800') == 'café "a\\b"\\n\\x1b[2J\\ud800'
    line = one_line(f"the cause {'x' * 9000}; the remedy")
    assert (line[:9], " ... " in line, line[-10:]) == ("the cause", True, "the remedy")


def test_endless_problems_are_cut_short():
    *listed, last = InvalidError(repeat(Problem("a", "is wrong"))).under("spec").problems
    assert (len(listed), str(last)) == (20, "only the first 20 errors are listed")


def test_no_number_of_warnings_hides_an_error():
    warning, error = Problem("a", "is odd", warning=True), Problem("b", "is wrong")
    assert abridged(chain(repeat(warning, 1000), [error])) == [*[warning] * 20, error]
