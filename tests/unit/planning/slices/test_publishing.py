from hypothesis import given
from hypothesis import strategies as st

from dra_driver.planning.slices.publishing import plan_writes

NODE = {"name": "node", "uid": "1"}


def pool(*contents):
    described = {"name": "node", "generation": 1, "resourceSliceCount": len(contents)}
    return [{"metadata": {"name": f"s{n}"}, "spec": {"pool": described, "devices": c}} for n, c in enumerate(contents)]


def apply(wanted, present, most=None):
    writes = plan_writes(wanted, present, NODE)
    stored = {each["metadata"]["name"]: each for each in present}
    puts = [(each["metadata"]["name"], each) for each in (*writes.update, *writes.create)]
    stored |= dict([*dict.fromkeys(writes.delete_first).items(), *puts, *dict.fromkeys(writes.delete).items()][:most])
    return [each for _, each in sorted(stored.items()) if each]


def generations(present):
    return [each["spec"]["pool"]["generation"] for each in present]


def test_the_generation_rises_only_for_a_change_of_several_slices():
    present = apply(pool("a", "b"), [])
    assert generations(apply(pool("a", "x"), present)) == [1, 1]
    assert generations(apply(pool("a", "b"), present[:1])) == [1, 1]
    assert generations(apply(pool("x", "y"), present)) == [2, 2]
    assert generations(apply(pool("a"), present)) == [2]


def test_a_slice_is_replaced_with_no_gap_but_one_of_another_pool_goes_first():
    (old,) = apply(pool("a"), [])
    wanted = [pool("ab")[0] | {"metadata": {"name": "s0-2"}}]
    assert [generations(apply(wanted, [old], done)) for done in range(3)] == [[1], [1, 2], [2]]
    old["spec"]["pool"]["name"] = "another"
    assert [len(apply(wanted, [old], done)) for done in range(3)] == [1, 0, 1]


def test_slices_follow_a_node_that_was_made_again():
    (update,) = plan_writes(pool("a"), apply(pool("a"), []), {"name": "node", "uid": "2"}).update
    assert update["metadata"]["ownerReferences"][0]["uid"] == "2"


CONTENTS = st.lists(st.sampled_from("abc"), min_size=1, max_size=4)


@given(CONTENTS, CONTENTS, st.integers(0, 4))
def test_an_interrupted_change_never_mixes_layouts_and_is_finished_by_the_next_try(old, new, done):
    partial = apply(pool(*new), apply(pool(*old), []), done)
    newest = [each for each in partial if generations([each])[0] == max(generations(partial))]
    seen = {(int(each["metadata"]["name"][1:]), each["spec"]["devices"]) for each in newest}
    assert seen <= set(enumerate(old)) or seen <= set(enumerate(new))

    finished = apply(pool(*new), partial)
    assert [each["spec"]["devices"] for each in finished] == new
    assert len(set(generations(finished))) == 1
    assert not plan_writes(pool(*new), finished, NODE)
