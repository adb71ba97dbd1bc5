from dra_driver.planning.status.pool_objects import KEPT_LABEL, keep, pools_of_values
from tests.support.manifests import DRIVER


def stored(name, labels, spec):
    metadata = {"name": name, "resourceVersion": "7", "labels": labels, "annotations": {"note": "theirs"}}
    return {"metadata": metadata, "spec": spec, "status": {"phase": "Running"}}


def test_only_labelled_objects_change_and_they_keep_what_others_added():
    labels = {KEPT_LABEL: DRIVER, "team": "a"}
    wanted = pools_of_values(dict.fromkeys(("new", "same", "changed", "taken"), '{"modes": ["Whole"]}'), DRIVER)
    changed = stored("changed", labels, {"modes": ["MIG"]})
    present = [stored("same", labels, {"modes": ["Whole"]}), changed, stored("gone", labels, {})]
    present += [stored("taken", {KEPT_LABEL: "another"}, {}), stored("unrelated", {}, {})]

    writes, taken = keep(wanted, present, DRIVER)

    assert writes.create == (wanted[0],)
    assert writes.update == (wanted[2] | {"metadata": changed["metadata"]},)
    assert (writes.delete, taken) == (("gone",), ["taken"])
