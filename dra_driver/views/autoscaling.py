"""Whether any autoscaler would bring a node for a pod that has claims."""

from dataclasses import dataclass

from dra_driver.model.common.names import API_GROUP

HOLDER_LABEL = f"{API_GROUP}/node-holder"
"""On the Deployments that hold nodes for such pods, as in examples/autoscaling."""
REMEDY = "scale a Deployment of node holders on gpu_dra_pending_pods, as in examples/autoscaling"
DECLINED = "NotTriggerScaleUp"
ACCEPTED = "TriggeredScaleUp"
"""Cluster Autoscaler's Events on a pod."""


@dataclass(frozen=True)
class Autoscalers:
    karpenter: bool = False
    karpenter_heeds_claims: bool = False
    cluster_autoscaler: bool = False
    holders: bool = False

    def why_none_would(self, *, has_gpu_nodes: bool) -> str | None:
        """None if one might, or if the cluster has none and so nobody expects it."""
        if self.holders:
            return None
        if self.karpenter and not self.karpenter_heeds_claims:
            return "Karpenter ignores pods that have claims"
        if self.cluster_autoscaler and not has_gpu_nodes:
            return "with no GPU node to copy, Cluster Autoscaler does not know what devices a new one would have"
        return None
