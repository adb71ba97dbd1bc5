"""Plays NVIDIA's device plugin and its DRA plugin to the guest's kubelet, with their sockets and their CDI files."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from dra_driver.node.protocol import dra_pb2, registration_pb2
from dra_driver.system.serving import rpc

KUBELET = Path("/var/lib/kubelet")
DRA_SOCKET = KUBELET / "plugins/gpu.nvidia.com/dra.sock"


def field(number, payload):
    return bytes([number << 3 | 2, len(payload)]) + payload


def list_and_watch(*_):
    yield field(1, field(1, b"GPU-0") + field(2, b"Healthy"))
    threading.Event().wait()


def prepare(request, _):
    response = dra_pb2.NodePrepareResourcesResponse()
    for claim in request.claims:
        device = {"name": f"{claim.uid}-gpu-0", "containerEdits": {"env": ["PREPARED_BY=other"]}}
        spec = {"cdiVersion": "0.5.0", "kind": "k8s.gpu.nvidia.com/claim", "devices": [device]}
        Path(f"/var/run/cdi/k8s.gpu.nvidia.com-claim_{claim.uid}.yaml").write_text(json.dumps(spec))
        ids = [f"{spec['kind']}={device['name']}"]
        response.claims[claim.uid].devices.add(pool_name="guest", device_name="gpu-0", cdi_device_ids=ids)
    return response


methods = {
    "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
    "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
    "Allocate": grpc.unary_unary_rpc_method_handler(lambda *_: field(1, b"")),
}
server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
server.add_insecure_port(f"unix:{KUBELET}/device-plugins/nvidia-gpu.sock")
server.start()
register = grpc.insecure_channel(f"unix:{KUBELET}/device-plugins/kubelet.sock").unary_unary(
    "/v1beta1.Registration/Register"
)
register(field(1, b"v1beta1") + field(2, b"nvidia-gpu.sock") + field(3, b"nvidia.com/gpu"))

info = registration_pb2.PluginInfo(
    type="DRAPlugin", name="gpu.nvidia.com", endpoint=str(DRA_SOCKET), supported_versions=["v1.DRAPlugin"]
)
registration = {
    "GetInfo": lambda *_: info,
    "NotifyRegistrationStatus": lambda *_: registration_pb2.RegistrationStatusResponse(),
}
dra = rpc.service_of(dra_pb2.DESCRIPTOR.services_by_name["DRAPlugin"], {"NodePrepareResources": prepare})
registrar = rpc.service_of(registration_pb2.DESCRIPTOR.services_by_name["Registration"], registration)
with rpc.serve([DRA_SOCKET, KUBELET / "plugins_registry/gpu.nvidia.com-reg.sock"], [dra, registrar], 4):
    threading.Event().wait()
