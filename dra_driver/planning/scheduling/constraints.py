"""The scheduler's filters other than the one for devices."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from dra_driver.model.common.objects import Object, matches_labels
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.taint import Toleration
from dra_driver.planning.scheduling.node_info import NodeInfo
from dra_driver.planning.scheduling.nodes import selects, why_excluded

_ANY_TAINT = (Toleration.of({"operator": "Exists"}),)

_Domains = dict[str, str]
"""For each of some pods, by UID, the value that its node has for a topology key."""


def _labels(node: NodeInfo) -> Mapping[str, str]:
    labels: Mapping[str, str] = node.node["metadata"].get("labels", {})
    return labels


@dataclass(frozen=True)
class NodeFilter:
    """For one pod. In each method, the pods with the UIDs in `gone` have left the cluster."""

    pod: Pod
    nodes: Mapping[str, NodeInfo]
    namespaces: Mapping[str, Mapping[str, str]]
    """The labels of each."""
    repelling: Sequence[Pod]
    """The pods that have a node and an anti-affinity."""
    selectors: Sequence[Object] = ()
    """The NodeSelectors of its volumes, and of its claims that are allocated."""
    by_claim: Set[str] = frozenset()
    """The extended resources that a claim serves."""

    def suits(self, node: NodeInfo) -> bool:
        """Whichever pods it has."""
        return not why_excluded(self.pod, node.node) and all(selects(each, node.node) for each in self.selectors)

    def accepts(self, node: NodeInfo, gone: Set[str] = frozenset()) -> bool:
        """`node` suits the pod, and is without the pods that are gone."""
        wanted = self.pod.constraints
        ports = (port for other in node.pods.values() for port in other.constraints.host_ports)
        return (
            node.has_resources_for([self.pod])
            and all(not n or n <= node.free(name) for name, n in wanted.resources.items() if name not in self.by_claim)
            and not (wanted.host_ports and any(it.conflicts_with(own) for it in ports for own in wanted.host_ports))
            and self._is_attracted(_labels(node), gone)
            and not self._is_repelled(_labels(node), gone)
            and all(_is_spread(*each, _labels(node), gone, self.pod) for each in self._spread)
        )

    def needs_one_of(self, uids: Set[str], node: NodeInfo) -> set[str]:
        """Those of these pods that its affinity asks for, if it would be unmet on that node without them."""
        wanted = {uid for _, domains in self._attracting for uid in domains}
        return set() if self._is_attracted(_labels(node), uids) else wanted & uids

    def _is_attracted(self, labels: Mapping[str, str], gone: Set[str]) -> bool:
        """The first of some pods that want to be near each other may go anywhere."""
        terms = self.pod.constraints.affinity
        if any(term["topologyKey"] not in labels for term in terms):
            return False
        found = [(key, _values(domains, gone)) for key, domains in self._attracting]
        if all(labels[key] in values for key, values in found):
            return True
        return not any(values for _, values in found) and all(self._selects(it, self.pod, self.pod) for it in terms)

    def _is_repelled(self, labels: Mapping[str, str], gone: Set[str]) -> bool:
        return any(labels.get(key) in _values(domains, gone) for key, domains in self._repelled_by)

    @cached_property
    def _attracting(self) -> list[tuple[str, _Domains]]:
        """A pod counts only if it matches all terms."""
        terms = self.pod.constraints.affinity
        placed = self._placed() if terms else ()
        matching = [each for each in placed if all(self._selects(term, self.pod, each) for term in terms)]
        return [self._domains(term, matching) for term in terms]

    @cached_property
    def _repelled_by(self) -> list[tuple[str, _Domains]]:
        own = [
            self._domains(term, [other for other in self._placed() if self._selects(term, self.pod, other)])
            for term in self.pod.constraints.anti_affinity
        ]
        return own + [
            self._domains(term, [other])
            for other in self.repelling
            for term in other.constraints.anti_affinity
            if other.uid != self.pod.uid and self._selects(term, other, self.pod)
        ]

    @cached_property
    def _spread(self) -> list[tuple[Object, set[str], _Domains]]:
        """Each constraint, with the domains that count and the pods in them."""
        found = []
        constraints = self.pod.constraints.spread
        keys = {each["topologyKey"] for each in constraints}
        for constraint in constraints:
            rules = self.pod.node_constraints
            if constraint.get("nodeAffinityPolicy") == "Ignore":
                rules = rules._replace(selector={}, affinity=None)
            if constraint.get("nodeTaintsPolicy") != "Honor":
                rules = rules._replace(tolerations=_ANY_TAINT)
            judged = self.pod._replace(node_constraints=rules)
            labelled = (node for node in self.nodes.values() if keys <= _labels(node).keys())
            nodes = {node.name: node for node in labelled if not why_excluded(judged, node.node)}
            term = {"labelSelector": constraint.get("labelSelector")}
            staying = (each for each in self._placed() if each.node_name in nodes and not each.is_terminating)
            key, domains = self._domains(constraint, [it for it in staying if self._selects(term, self.pod, it)])
            found.append((constraint, {_labels(node)[key] for node in nodes.values()}, domains))
        return found

    def _placed(self) -> Iterator[Pod]:
        return (pod for node in self.nodes.values() for pod in node.pods.values() if pod.uid != self.pod.uid)

    def _domains(self, term: Object, pods: Sequence[Pod]) -> tuple[str, _Domains]:
        key = term["topologyKey"]
        nodes = {pod.uid: self.nodes.get(pod.node_name or "") for pod in pods}
        values = {uid: _labels(node).get(key) for uid, node in nodes.items() if node}
        return key, {uid: value for uid, value in values.items() if value is not None}

    def _selects(self, term: Object, owner: Pod, other: Pod) -> bool:
        """Whether that term of `owner` is about `other`."""
        of_namespaces = term.get("namespaceSelector")
        listed = term.get("namespaces") or ([owner.namespace] if of_namespaces is None else [])
        is_near = other.namespace in listed or (
            of_namespaces is not None and matches_labels(of_namespaces, self.namespaces.get(other.namespace, {}))
        )
        selector = term.get("labelSelector")
        return is_near and selector is not None and matches_labels(selector, other.labels)


def _values(domains: _Domains, gone: Set[str]) -> list[str]:
    return [value for uid, value in domains.items() if uid not in gone]


def _is_spread(
    constraint: Object, counted: Set[str], domains: _Domains, labels: Mapping[str, str], gone: Set[str], pod: Pod
) -> bool:
    if constraint["topologyKey"] not in labels:
        return False
    pods = Counter(_values(domains, gone))
    least = min((pods[each] for each in counted), default=0) if len(counted) >= constraint.get("minDomains", 1) else 0
    itself = "labelSelector" in constraint and matches_labels(constraint["labelSelector"], pod.labels)
    return bool(pods[labels[constraint["topologyKey"]]] + itself - least <= constraint["maxSkew"])
