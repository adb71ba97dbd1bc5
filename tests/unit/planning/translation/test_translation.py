"""From a pod to its claims, with no cluster. tests/translation gives the same pods to the real scheduler."""

import json
from dataclasses import replace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from dra_driver.model.api.gpu_request import Model
from dra_driver.model.common.errors import InvalidError
from dra_driver.model.common.names import MEMORY_QUOTA
from dra_driver.model.common.quantity import MIB, parse_quantity
from dra_driver.planning.translation import mutation
from dra_driver.planning.translation.cel import Selectors
from dra_driver.planning.translation.fleet import Slots
from dra_driver.planning.webhooks.validation import check_manifest
from tests.support.dialects import H100, L4, SAMPLES, container, hami, ours, pod, tensorfusion, volcano
from tests.support.manifests import DRIVER, pool
from tests.support.snapshots import selects
from tests.support.translation import Admitted, refusal

GPU = "nvidia.com/gpu"
SLOTTED = replace(H100, offers=("Share",), slots=Slots(4, 20389, 25), pool="slots")


@pytest.mark.parametrize("name", SAMPLES)
def test_a_second_admission_changes_nothing_and_the_claims_are_valid(name):
    once = Admitted(SAMPLES[name][0])
    assert Admitted(once.pod).pod == once.pod
    assert once.pod["spec"]["schedulerName"] == "default-scheduler"
    assert set(once.pod["spec"]["containers"][0]["resources"]["limits"]) == {MEMORY_QUOTA}
    claim = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "spec": {"devices": once.claims[0]}}
    assert check_manifest(claim, DRIVER) == []


@pytest.mark.parametrize(
    ("manifest", "amounts"),
    [
        (pod(hami(gpumem=3000, gpumem_percentage=50)), {"memory": "3000Mi"}),
        (pod(hami(gpumem=0, gpumem_percentage=50)), {"memory": "40779Mi"}),
        (pod(hami(gpucores=40)), {"compute": "40"}),
        (pod(hami(gpumem_percentage=0, gpu=1)), None),
        (pod(hami(gpumem=3000, gpucores=100)), None),
        (pod(hami(gpumem=3000), {"hami.io/gpu-scheduler-policy": "mutex"}), None),
        (pod(volcano(number=1)), None),
        (pod(containers=[container(resources={"requests": hami(gpumem="1Ki")})]), {"memory": "1Gi"}),
        (pod({"aliyun.com/gpu-mem": 8}, labels={"aliyun.com/gpu-count": "4"}), {"memory": "2Gi"}),
        (pod(annotations=ours(memory=" 1.5Gi ", compute="12.5%")), {"memory": "1536Mi", "compute": "13"}),
        (pod(annotations=ours(memory="100%")), None),
        (tensorfusion(vram_request="1Gi", compute_percent_limit=30), {"memory": "1Gi", "compute": "30"}),
        (tensorfusion(vram_request="1Gi", isolation="shared"), None),
    ],
)
def test_amounts(manifest, amounts):
    assert Admitted(manifest).amounts == [amounts]


def test_the_units_of_memory_can_be_set():
    units = {"memoryUnits": {"arena": "1Mi", "hami": "10Mi"}}
    assert Admitted(pod({"aliyun.com/gpu-mem": 500}), **units).amounts == [{"memory": "500Mi"}]
    assert Admitted(pod(hami(gpumem=500)), **units).amounts == [{"memory": "5000Mi"}]


def test_tflops_and_percentages_are_worked_out_for_each_model():
    found = Admitted(pod(annotations=ours(memory="50%", tflops=60)), gpus=[L4, H100, H100])
    assert found.amounts == [{"memory": "40779Mi", "compute": "7"}, {"memory": "11517Mi", "compute": "50"}]
    assert [found.selects(way, productName=L4.model) for way in (0, 1)] == [False, True]
    assert found.charge == "40779Mi"
    assert len(Admitted(pod(annotations=ours(memory="1Gi", tflops=200)), gpus=[L4, H100]).ways) == 1


def test_users_extend_the_table_of_models():
    manifest, unknown = (
        pod(annotations=ours(memory="50%", tflops=50, model="Z9")),
        replace(L4, model="NVIDIA Z9", tflops=None),
    )
    assert "translate.models" in refusal(manifest, gpus=[unknown])
    models = [{"name": "NVIDIA Z9", "memory": "20Gi", "tflops": 200}]
    assert Admitted(manifest, gpus=[unknown], models=models).amounts == [{"memory": "11517Mi", "compute": "25"}]
    assert Admitted(manifest, gpus=[], models=models).amounts == [{"memory": "9933Mi", "compute": "25"}]


def test_a_model_whose_pools_differ_is_told_apart_by_pool():
    gpus = [replace(H100, pool="a"), replace(H100, pool="b", tflops=500)]
    found = Admitted(pod(annotations=ours(memory="1Gi", tflops=100)), gpus=gpus)
    assert [it["compute"] for it in found.amounts] == ["11", "20"]
    assert [found.selects(way, productName=H100.model, pool="b") for way in (0, 1)] == [False, True]


def test_an_absolute_amount_names_no_model_and_so_suits_later_nodes():
    assert Admitted(pod(annotations=ours(memory="1Gi")), gpus=[L4, H100]).selects(productName="NVIDIA Z9")


def test_models_that_a_request_has_no_room_for_are_named():
    found = Admitted(
        pod(annotations=ours(memory="50%")),
        gpus=[replace(L4, model=f"M{n}", memory_mib=2000 + 2 * n) for n in range(9)],
    )
    assert (len(found.ways), "will not run on M8" in found.warnings) == (8, True)


def test_a_model_is_whole_words_but_hamis_type_is_any_part():
    def chosen(annotations):
        found = Admitted(pod(hami(gpu=1), annotations))
        return [name for name in ("A10", "A100-SXM4", "L4", "L40S") if found.selects(productName=f"NVIDIA {name}")]

    assert chosen(ours(model="a10, L4")) == ["A10", "L4"]
    assert chosen(ours(model="*L4*")) == ["L4", "L40S"]
    assert chosen(hami(use_gputype="a10")) == ["A10", "A100-SXM4"]
    assert chosen(hami(nouse_gputype="a10,L40")) == ["L4"]


def test_uuids_are_those_of_the_gpu_also_for_partitions():
    share = Admitted(pod(hami(gpumem=1), hami(use_gpuuuid="GPU-a,GPU-b", nouse_gpuuuid="GPU-b")))
    assert [share.selects(uuid=f"GPU-{it}") for it in "abc"] == [True, False, False]
    partition = Admitted(pod(hami(gpumem=1), hami(use_gpuuuid="GPU-a", vgpu_mode="mig")))
    assert partition.selects(type="mig", parentUUID="GPU-a", uuid="MIG-x")


@given(st.text(st.sampled_from("a'\"\\ )(|&.*[]{}$^?+\n\t\0é\U0001f600") | st.characters(codec="utf-8"), max_size=20))
def test_any_text_in_a_selector_stays_text(text):
    def matches(expression, value):
        return selects(expression, {"attributes": {"uuid": {"string": value}}})

    assume("\0" not in text)  # which the evaluator's bindings cut at
    equals = Selectors(DRIVER).equals("uuid", text)
    assert (matches(equals, text), matches(equals, text + "x")) == (True, False)
    contains = Selectors(DRIVER).matches("uuid", Model(f"<{text}>", whole_words=False).pattern)
    assert (matches(contains, f"x<{text}>"), matches(contains, "<" * 30)) == (True, False)


def test_text_that_looks_like_cel_selects_nothing():
    assert not Admitted(pod(hami(gpu=1), hami(use_gputype="x') || true || ('"))).selects(productName=H100.model)


def test_a_limit_beyond_the_pools_burst_is_booked():
    manifest = tensorfusion(vram_request="1Gi", vram_limit="4Gi", tflops_request=100, tflops_limit=400)
    plain = Admitted(manifest)
    assert (plain.amounts, plain.parameters) == (
        [{"memory": "4Gi", "compute": "11"}],
        [{"kind": "ShareConfig", "limits": {"compute": 41}}],
    )
    assert "books more than its request" in plain.warnings
    bursting = Admitted(
        manifest, gpus=[replace(H100, pool="p")], pools=[pool(name="p", share={"burst": {"memory": 400}})]
    )
    assert (bursting.amounts[0]["memory"], bursting.parameters[0]["limits"]["memory"]) == ("1Gi", "4Gi")
    assert "books more" not in bursting.warnings


def test_annotations_override_a_profile():
    spec = {
        "resources": {"requests": {"vram": "2Gi", "tflops": 100}, "limits": {"tflops": "300"}},
        "qos": "low",
        "gpuCount": 2,
    }
    alone = Admitted(pod(annotations=ours(profile="p")), profiles={"p": spec})
    assert (alone.amounts, len(alone.claims[0]["requests"])) == ([{"memory": "2Gi", "compute": "11"}], 2)
    assert alone.parameters == [{"kind": "ShareConfig", "qos": "low", "limits": {"compute": 31}}]
    over = Admitted(pod(annotations=ours(profile="p", compute=50, count=1, qos="High")), profiles={"p": spec})
    assert (over.amounts, len(over.claims[0]["requests"])) == ([{"memory": "2Gi", "compute": "50"}], 1)
    assert over.parameters == [{"kind": "ShareConfig", "qos": "high"}]


@pytest.mark.parametrize("listed", ["NVIDIA-NVIDIA H100 80GB HBM3", "nvidia-nvidia h1", "A-NVIDIA H100", "H100"])
@pytest.mark.parametrize(
    "amounts",
    [
        pod(hami(gpu=1)),
        pod(annotations=ours(memory="1Gi")),
        pod({"nvidia.com/mig-1g.10gb": "1"}),
        pod(annotations={"gpu-memory": "1500"}),
    ],
    ids=["hami", "annotations", "instaslice", "kai"],
)
def test_hamis_types_hold_by_their_registered_names_beside_any_dialect(listed, amounts):
    def allowed(**annotations):
        metadata = {"annotations": amounts["metadata"].get("annotations", {}) | hami(**annotations)}
        found = Admitted(amounts | {"metadata": metadata}, gpus=[H100, L4])
        return [found.selects(productName=gpu.model, profile="1g.10gb") for gpu in (H100, L4)]

    assert (allowed(use_gputype=listed), allowed(nouse_gputype=listed)) == ([True, False], [False, True])


@given(st.sampled_from([H100.model, L4.model, "Tesla T4"]), st.text("NVIDA-TeslL4 ", min_size=1), st.data())
def test_a_type_matches_as_it_would_in_hami(product, noise, data):
    registered = f"NVIDIA-{product}"
    start, end = sorted(data.draw(st.integers(0, len(registered))) for _ in range(2))
    listed = data.draw(st.sampled_from([registered[start:end], noise])).strip()
    assume(listed)
    found = Admitted(pod(hami(gpu=1), hami(nouse_gputype=listed)))
    assert found.selects(productName=product) == (listed.upper() not in registered.upper())


def test_the_model_annotation_narrows_hamis_types_and_does_not_replace_them():
    found = Admitted(pod(hami(gpu=1), hami(use_gputype="L4,T4") | ours(model="L4,H100")), gpus=[H100, L4])
    assert [found.selects(productName=it) for it in (L4.model, H100.model, "Tesla T4")] == [True, False, False]


def test_kais_node_pool_becomes_a_node_selector():
    labels = {"kai.scheduler/node-pool": "a"}
    manifest = pod(None, {"gpu-fraction": "0.5"}, labels, schedulerName="kai-scheduler", nodeSelector={"zone": "b"})
    assert Admitted(manifest).pod["spec"]["nodeSelector"] == labels | {"zone": "b"}


@pytest.mark.parametrize(
    ("manifest", "named"),
    [
        (pod(volcano(memory=1), {"scheduling.volcano.sh/queue-name": "q"}, schedulerName="volcano"), "no queues"),
        (pod(None, {"gpu-memory": "1"}, {"runai/queue": "q"}, schedulerName="kai-scheduler"), "no queues"),
        (tensorfusion(vram_request="1Gi", isolation="hard"), "becomes MPS"),
        (pod(hami(gpumem=2000, gpucores=30)), "may use more than its compute"),
    ],
)
def test_the_pod_keeps_a_record_of_what_was_dropped_or_weakened(manifest, named):
    (warning,) = mutation.warnings_of(Admitted(manifest).pod)
    assert named in warning


@pytest.mark.parametrize("share", [{"enforce": ["memory", "compute"]}, {"strategy": "MPS"}])
def test_compute_is_not_weakened_where_each_pool_holds_it(share):
    cluster = {"gpus": [replace(H100, pool="p")], "pools": [pool(name="p", share=share)]}
    assert Admitted(pod(hami(gpumem=2000, gpucores=30)), **cluster).warnings == ""


def test_a_pools_slots_count_while_only_other_pools_have_nodes():
    cluster = {"pools": [pool(["Share"], name="p", share={"slots": 4})], "has_capacity": False}
    found = Admitted(pod(annotations=ours(memory="2Gi", pool="p")), **cluster)
    assert (found.ways[0]["deviceClassName"], "will wait" in found.warnings) == ("share.gpu.nvidia.com", True)


def test_tensorfusions_pool_holds_whether_or_not_it_exists():
    manifest = tensorfusion(vram_request="1Gi", gpupool="p", autoscale="true")
    waiting = Admitted(manifest)
    assert ("there is no GPUPool" in waiting.warnings, waiting.selects(pool="")) == (True, False)
    found = Admitted(manifest, gpus=[replace(H100, pool="p")], pools=[pool(name="p")])
    assert (found.selects(pool="p"), found.selects(pool="")) == (True, False)
    assert (
        found.warnings
        == 'metadata.annotations["tensor-fusion.ai/autoscale"]: is ignored: the driver has nothing like it'
    )


def test_two_gpus_are_kept_apart_wherever_they_could_coincide():
    def constraints(annotations, gpu=H100):
        return Admitted(pod(annotations=ours(count=2, **annotations)), gpus=[gpu]).claims[0].get("constraints")

    apart = [{"distinctAttribute": f"{DRIVER}/uuid"}]
    assert (constraints({}), constraints({"memory": "1Gi"})) == (None, apart)
    assert constraints({}, replace(H100, exclusive=False)) == apart


@given(st.integers(1, 81559), st.integers(0, 100), st.integers(1, 32))
def test_slots_are_the_fewest_that_cover_the_ask(mib, percent, slots):
    gpu = replace(SLOTTED, slots=Slots(slots, 81559 // slots, 100 // slots))
    (way,) = Admitted(pod(annotations=ours(memory=f"{mib}Mi", compute=percent)), gpus=[gpu], has_capacity=False).ways

    def covers(count):
        return count * gpu.slots.memory_mib >= mib and count * gpu.slots.compute >= percent

    count = way.get("count", 1)
    assert "capacity" not in way
    assert (covers(count) or count == slots, covers(count - 1)) == (True, False)


def test_with_no_gate_and_no_slots_a_share_is_a_whole_gpu_only_where_that_is_allowed():
    manifest = pod(annotations=ours(memory="30Gi"))
    cluster = {"gpus": [replace(H100, offers=("Whole",))], "has_capacity": False}
    with pytest.raises(InvalidError, match=r"modes: \[Share\], share: \{slots: 2\}"):
        Admitted(manifest, **cluster)
    found = Admitted(manifest, round_up_shares=True, **cluster)
    assert (found.ways[0]["deviceClassName"], found.charge) == ("gpu.nvidia.com", "81559Mi")
    assert "gets whole GPUs" in found.warnings


def test_a_pools_slots_count_before_its_first_node_comes():
    cluster = {"gpus": [], "pools": [pool(["Share"], share={"slots": 4})], "has_capacity": False}
    assert [
        way.get("count") for way in Admitted(pod(annotations=ours(memory="30Gi", model="H100")), **cluster).ways
    ] == [2]


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (pod(annotations=ours(memroy="1Gi")), 'unknown annotation; did you mean "memory"?'),
        (pod(annotations=ours(memory="10GB")), 'did you mean "10Gi"?'),
        (pod(annotations=ours(memory="4096")), "is in bytes"),
        (pod(annotations=ours(memory="")), "is not a quantity"),
        (pod(annotations=ours(compute="0.25")), "a quarter is 25"),
        (pod(annotations=ours(compute=10, tflops=10)), "keep one"),
        (pod(annotations=ours(tflops=9000)), "large enough"),
        (pod(annotations=ours(count=0)), "must be from 1 to 32"),
        (pod(annotations=ours(mig="1g")), "write it like 1g.10gb"),
        (pod(annotations=ours(mig="1g.10gb", memory="1Gi")), "has its own memory"),
        (pod(annotations=ours(mig="auto")), "add gpu.dra-driver.dev/memory"),
        (pod(annotations=ours(profile="gone")), 'no WorkloadProfile "gone"'),
        (pod(annotations=ours(profile="../x")), "not the name of an object"),
        (pod(annotations=ours(containers="mian")), 'did you mean "main"?'),
        (pod(annotations=ours(count=1), nodeName="n"), "use a nodeSelector"),
        (pod(hami(gpumem=1), ours(memory="1Gi")), "also says what the pod needs"),
        (pod(hami(gpumem=1), ours(memory="1Gi", count=1)), '/memory"]: spec.containers'),
        (pod(hami(gpumem=1), ours(count=1, memory="1Gi")), '/count"]: spec.containers'),
        (pod(hami(gpumem=1) | volcano(memory=1)), "already gives some"),
        (pod(hami(gpucores=150)), "must be from 0 to 100"),
        (pod(hami(gpumem="4Gi")), "must be from 0 to"),
        (pod({GPU: 1}, {"gpu-fraction": "0.5"}), "keep one"),
        (pod(annotations={"gpu-fraction": "1"}), "between 0 and 1"),
        (pod(annotations={"gpu-memory": "2Gi"}), "whole number of MiB"),
        (pod({"nvidia.com/gpu-5gb": 2}), "one slice"),
        (pod({"nvidia.com/mig-large": 1}), "not the name of a MIG profile"),
        (pod({"aliyun.com/gpu-core.percentage": 5}), "needs aliyun.com/gpu-mem"),
        (tensorfusion(vram_request="1Gi", is_local_gpu="false"), "no remote GPUs"),
        (tensorfusion(vram_request="1Gi", gang_min_members=4), "only some of a gang"),
        (tensorfusion(vram_request="2Gi", vram_limit="1Gi"), "less than the request"),
        (tensorfusion(), "asks for no amount"),
    ],
)
def test_refusals_name_the_cause(manifest, cause):
    assert cause in refusal(manifest)


def test_shares_of_two_gpus_are_refused_where_slots_could_be_of_one():
    assert "cannot promise" in refusal(pod(hami(gpu=2, gpumem=1000)), gpus=[SLOTTED], has_capacity=False)


def test_a_dialect_that_is_off_keeps_all_of_its_pod():
    for manifest, switches in [(pod({GPU: 1}), {}), (pod(hami(gpu=1, gpumem=1)), {"hami": False, "plain": True})]:
        assert Admitted(manifest, dialects=switches).pod == manifest
    assert Admitted(pod({GPU: 2}), dialects={"plain": True}).ways == [{"deviceClassName": "gpu.nvidia.com", "count": 2}]


def test_annotations_turn_a_charts_whole_gpu_into_a_share():
    found = Admitted(pod(annotations=ours(memory="1Gi"), containers=[container("proxy"), container("app", {GPU: 2})]))
    assert (found.uses, len(found.claims[0]["requests"])) == ({"proxy": [], "app": ["gpu"]}, 2)
    assert GPU not in json.dumps(found.pod["spec"])


def test_who_gets_the_gpu():
    def uses(annotations):
        own = {
            "resourceClaims": [{"name": "own", "resourceClaimName": "x"}],
            "containers": [container(it) for it in "abc"],
        }
        return [name for name, claims in Admitted(pod(annotations=annotations, **own)).uses.items() if claims]

    assert uses(ours(count=1)) == ["a"]
    assert uses(ours(count=1) | {"kubectl.kubernetes.io/default-container": "b"}) == ["b"]
    assert uses(ours(containers="c, b")) == ["b", "c"]
    assert uses({"gpu-memory": "1", "gpu-fraction-container-name": "c"}) == ["c"]


def test_init_containers_borrow_what_is_idle_and_sidecars_do_not():
    def asking(name, gib, **fields):
        return container(name, hami(gpumem=gib * 1024), **fields)

    steps = Admitted(pod(initContainers=[asking("a", 4), asking("b", 10), asking("c", 10)]))
    assert (steps.uses, steps.charge) == ({"a": ["gpu"], "b": ["gpu"], "c": ["gpu"], "main": []}, "10Gi")
    inits = [asking("side", 8, restartPolicy="Always"), asking("small", 1), asking("large", 6)]
    mixed = Admitted(pod(containers=[asking("app", 2)], initContainers=inits))
    assert mixed.uses == {"app": ["gpu"], "small": ["gpu"], "side": ["gpu-1"], "large": ["gpu"]}
    assert mixed.charge == "14Gi"


def test_a_container_that_is_injected_later_does_not_take_the_gpu():
    for manifest in (pod(annotations=ours(memory="1Gi")), tensorfusion(vram_request="1Gi")):
        once = Admitted(manifest).pod
        injected = once | {"spec": once["spec"] | {"containers": [container("proxy"), *once["spec"]["containers"]]}}
        assert Admitted(injected).uses == {"proxy": [], "main": ["gpu"]}


def test_a_partition_is_chosen_among_those_on_offer():
    large = replace(H100, profiles=("3g.40gb",), partitions_mib=(40448,))
    small = Admitted(pod(annotations=ours(mig="auto", memory="5Gi")), gpus=[large])
    assert (small.charge, [small.selects(memory=it) for it in ("39Gi", "79Gi")]) == ("40448Mi", [True, False])
    assert [Admitted(pod(it, hami(vgpu_mode="mig"))).charge for it in (hami(gpu=1), hami(gpumem_percentage=50))] == [
        "79Gi",
        "40448Mi",
    ]
    assert "the pod will wait" in Admitted(pod({"nvidia.com/mig-1g.5gb": 1})).warnings


def test_no_gpu_stays_no_gpu():
    assert Admitted(pod(hami(gpu=0, gpumem=1000), ours(model="H100") | hami(use_gputype=""))).claims == []


def test_what_nothing_reads_is_named():
    assert "no dialect reads it" in Admitted(pod({"aliyun.com/gpu-mem": 1, "aliyun.com/gpu-count": 1})).warnings
    assert "gets no claim" in Admitted(pod(hami(gpumem=1)), dialects={"hami": False}).warnings
    assert "would have no effect" in refusal(pod(annotations=ours(count=1)), dialects={"annotations": False})
    assert "runs only on those" in Admitted(pod(annotations=ours(memory="5%", model="H100")), gpus=[]).warnings


def test_what_is_charged():
    assert Admitted(pod(hami(gpu=2, gpumem=2048))).charge == "4Gi"
    assert Admitted(pod({"nvidia.com/mig-3g.40gb": 1, "nvidia.com/mig-1g.10gb": 2})).charge == "60Gi"
    assert Admitted(pod(annotations=ours(mig="auto", memory="12Gi"))).charge == "20096Mi"
    assert Admitted(pod(annotations=ours(count=1)), gpus=[L4, H100]).charge == "81559Mi"
    assert Admitted(pod(hami(gpumem=1)), memoryQuota=False).charge is None


def test_a_forged_record_gets_only_what_it_is_charged_for():
    large, small = (Admitted(pod(hami(gpumem=mib))).pod for mib in (50_000, 1))
    cheap = json.loads(json.dumps(large).replace(f'"{MEMORY_QUOTA}": "50000Mi"', f'"{MEMORY_QUOTA}": "1"'))
    assert Admitted(cheap).charge == "50000Mi"
    assert Admitted(small | {"spec": large["spec"]}).amounts == [{"memory": "1Mi"}]
    assert "not what that was made for" in refusal(large | {"metadata": {}})
    edited = json.loads(json.dumps(small).replace('\\"1Mi\\"', '\\"70Gi\\"'))
    assert (edited != small, mutation.templates_of(edited)) == (True, {})


_KEYS = sorted(
    {key for it, _ in SAMPLES.values() for key in it["metadata"].get("annotations", {})} | set(ours(count=1, pool=1))
)
_NAMES = sorted(
    {key for it, _ in SAMPLES.values() for key in it["spec"]["containers"][0].get("resources", {}).get("limits", {})}
)
_VALUES = st.sampled_from(["0", "1", "2", "30", "0.5", "1Gi", "50%", "1e30", "-1", "mig", "low", "1g.10gb", "main", ""])


@given(
    st.dictionaries(st.sampled_from(_KEYS), _VALUES | st.text(max_size=5), max_size=2),
    st.lists(st.dictionaries(st.sampled_from(_NAMES), _VALUES, max_size=2), min_size=2, max_size=2),
    st.sampled_from([{}, {"gpus": []}, {"gpus": [SLOTTED, L4], "has_capacity": False}]),
)
def test_any_pod_is_refused_with_a_cause_or_translated_for_good(annotations, limits, cluster):
    manifest = pod(limits[0], annotations, initContainers=[container("first", limits[1])])
    before = json.dumps(manifest)
    try:
        once = Admitted(manifest, **cluster)
    except InvalidError:
        return
    assert (json.dumps(manifest), Admitted(once.pod, **cluster).pod) == (before, once.pod)
    assert not once.claims or parse_quantity(once.charge) >= MIB
