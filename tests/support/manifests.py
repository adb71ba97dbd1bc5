"""Builders for the objects that users write."""

DRIVER = "gpu.nvidia.com"


def gpu_config(sharing=None, kind="GpuConfig"):
    return {"apiVersion": "resource.nvidia.com/v1beta1", "kind": kind} | ({"sharing": sharing} if sharing else {})


def time_slicing(interval):
    return gpu_config({"strategy": "TimeSlicing", "timeSlicingConfig": {"interval": interval}})


def mps(kind="GpuConfig", *, threads=None, limit=None, limits=None, multi_user=None):
    settings = {
        "defaultActiveThreadPercentage": threads,
        "defaultPinnedDeviceMemoryLimit": limit,
        "defaultPerDevicePinnedMemoryLimit": limits,
        "multiUser": multi_user,
    }
    return gpu_config({"strategy": "MPS", "mpsConfig": {k: v for k, v in settings.items() if v is not None}}, kind)


def share_config(qos=None, **limits):
    fields = {"qos": qos, "limits": limits}
    return {"apiVersion": "gpu.dra-driver.dev/v1alpha1", "kind": "ShareConfig"} | {k: v for k, v in fields.items() if v}


def opaque(parameters, *requests, driver=DRIVER):
    return {"opaque": {"driver": driver, "parameters": parameters}} | ({"requests": list(requests)} if requests else {})


def ask(profile=None, **fields):
    """What a request asks for: a whole GPU, or a partition of that profile."""
    if profile is None:
        return {"deviceClassName": "gpu.nvidia.com"} | fields
    selector = {"cel": {"expression": f"device.attributes['{DRIVER}'].profile == '{profile}'"}}
    return {"deviceClassName": "mig.nvidia.com", "selectors": [selector]} | fields


def request(profile=None, name="gpu", **fields):
    return {"name": name, "exactly": ask(profile, **fields)}


def share(memory=None, compute=None, **fields):
    """A request in the share class."""
    amounts = {name: str(value) for name, value in {"memory": memory, "compute": compute}.items() if value}
    capacity = {"capacity": {"requests": amounts}} if amounts else {}
    return request(**{"deviceClassName": "share.gpu.nvidia.com"} | capacity | fields)


def claim(name, requests, config=(), constraints=()):
    spec = {"devices": {"requests": list(requests), "config": list(config), "constraints": list(constraints)}}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": name}, "spec": spec}


def template(name, requests, config=(), constraints=()):
    spec = claim(name, requests, config, constraints)["spec"]
    return claim(name, []) | {"kind": "ResourceClaimTemplate", "spec": {"spec": spec}}


def workload(name, *requests, config=(), constraints=(), node=None):
    """A template, and a pod of one container that uses it."""
    spec = {
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}],
        "containers": [{"name": "main", "image": "none", "resources": {"claims": [{"name": "gpu"}]}}],
        "nodeSelector": {"kubernetes.io/hostname": node} if node else {},
    }
    return [
        template(name, requests, config, constraints),
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec},
    ]


def pool(modes=None, *, name="pool", node=None, **spec):
    spec |= {"modes": modes} if modes is not None else {}
    spec |= {"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": node}}} if node else {}
    return {"apiVersion": "gpu.dra-driver.dev/v1alpha1", "kind": "GPUPool", "metadata": {"name": name}, "spec": spec}
