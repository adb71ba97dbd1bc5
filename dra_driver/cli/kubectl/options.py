"""kubectl's own options, and completion of their values."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from dra_driver.cli.kubectl.cluster import Cluster


def _names(read: Callable[["Cluster", str], list[str]]) -> Callable[[typer.Context, str], list[str]]:
    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        from dra_driver.cli.kubectl.cluster import Cluster
        from dra_driver.model.common.errors import DriverError

        try:
            cluster = Cluster(ctx.params.get("kubeconfig"), ctx.params.get("context"))
            return sorted(set(read(cluster, ctx.params.get("namespace") or cluster.namespace)))
        except DriverError:
            return []

    return complete


def _of(objects: list[dict[str, dict[str, str]]]) -> list[str]:
    return [each["metadata"]["name"] for each in objects]


def _contexts(ctx: typer.Context, incomplete: str) -> list[str]:
    from dra_driver.cli.kubectl.cluster import contexts_of, kubeconfig_files

    try:
        return list(contexts_of(kubeconfig_files(ctx.params.get("kubeconfig")) or ""))
    except Exception:  # a completion has nowhere to complain
        return []


def _pod_name(text: str) -> str:
    if name := text.removeprefix("pod/").removeprefix("pods/"):
        return name
    raise typer.BadParameter("it is empty", param_hint="POD")


def seconds_of(timeout: str) -> int:
    from dra_driver.model.api import parse
    from dra_driver.model.common.errors import DriverError

    try:
        return 0 if timeout == "0" else parse.duration(timeout)
    except ValueError as error:
        raise DriverError(f"--timeout: {error}") from None


node_names = _names(lambda cluster, _: [each.node_name for each in cluster.devices()])
_gpu_names = _names(lambda cluster, _: [f"{each.node_name}/{each.name}" for each in cluster.devices()])
pod_names = _names(lambda cluster, namespace: _of(cluster.within("/api/v1", "pods", namespace, metadata_only=True)))
_namespaces = _names(lambda cluster, _: _of(cluster.items("/api/v1/namespaces", metadata_only=True)))

Kubeconfig = Annotated[str | None, typer.Option(metavar="FILE", help="In place of KUBECONFIG and ~/.kube/config.")]
Context = Annotated[
    str | None, typer.Option(metavar="NAME", autocompletion=_contexts, help="The kubeconfig's context.")
]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", metavar="NAME", autocompletion=_namespaces, help="Only this namespace."),
]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Every namespace.")]
NodeLabels = Annotated[str | None, typer.Option("--selector", "-l", help="Only the nodes with these labels.")]
PodLabels = Annotated[str | None, typer.Option("--selector", "-l", help="Only the pods with these labels.")]
PodName = Annotated[str, typer.Argument(autocompletion=pod_names, callback=_pod_name, help="The pod's name.")]
SortBy = Annotated[
    Literal["idle", "memory", "compute", "allocated"] | None,
    typer.Option(help="The longest idle first, or the most memory or compute used, or the most memory allocated."),
]
Format = Literal["table", "wide", "json", "yaml"]
Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]
CostFormat = Literal["table", "wide", "json", "yaml", "csv"]
Watch = Annotated[bool, typer.Option("--watch", "-w", "-r", help="Refresh until interrupted.")]
Interval = Annotated[float, typer.Option(min=0.1, max=3600, help="Seconds between refreshes.")]
Gpus = Annotated[
    list[str] | None,
    typer.Argument(metavar="NODE/gpu-N | NODE | pool/NAME ...", autocompletion=_gpu_names, help="The GPUs."),
]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for whoever comes upon the cordon.")]
DryRunMode = Literal["none", "client", "server"]
DryRun = Annotated[
    DryRunMode, typer.Option(help="Only print what would happen. With server, the API server judges it.")
]
