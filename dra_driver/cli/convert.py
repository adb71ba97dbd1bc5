"""`dra-driver convert`"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from dra_driver.cli import options
from dra_driver.model.common.errors import DriverError, InvalidError, printable
from dra_driver.model.common.names import DEFAULT_DRIVER

if TYPE_CHECKING:
    from dra_driver.cli.manifests.documents import ManifestFile
    from dra_driver.planning.conversion.manifests import Converter


def convert(
    files: options.Manifests,
    *,
    on: Annotated[list[str] | None, typer.Option("--with", metavar="DIALECT", help="Such as plain.")] = None,
    off: Annotated[list[str] | None, typer.Option("--without", metavar="DIALECT", help="Leave its pods alone.")] = None,
    values: options.Values = None,
    cluster: options.UsesCluster = False,
    kubeconfig: options.ClusterKubeconfig = None,
    context: options.ClusterContext = None,
    gates: options.Gates = "all",
    slots: Annotated[
        int, typer.Option(min=0, max=64, help="The pools' share.slots, where there is no consumable capacity.")
    ] = 0,
    round_up_shares: options.RoundUpShares = False,
    kueue: Annotated[
        bool, typer.Option("--kueue", help="One size for each request, as for workloads with Kueue's queue label.")
    ] = False,
    driver_name: options.DriverName = DEFAULT_DRIVER,
) -> None:
    """Print manifests that were written for other systems or older APIs as plain DRA manifests, or else nothing."""
    from dra_driver.cli.manifests import target
    from dra_driver.cli.manifests.files import manifest_files, manifests_in, read_file
    from dra_driver.model.kube.cluster import parse_gates
    from dra_driver.planning.conversion.inputs import Inputs
    from dra_driver.planning.conversion.manifests import Converter

    settings = target.read_values(values)
    read = []
    for path in manifest_files(files):
        try:
            read.append((printable(str(path)), read_file(path)))
        except DriverError as error:
            raise DriverError(f"{path}: {error}") from None
    inputs = Inputs(each for _, file in read for each in manifests_in(file))
    if cluster or kubeconfig or context:
        from dra_driver.cli.kubectl.cluster import Cluster

        found = target.of_cluster(Cluster(kubeconfig, context), inputs, settings, driver_name)
    else:
        found = target.described(inputs, settings, parse_gates(gates), slots)
    converter = Converter(
        inputs,
        driver_name,
        target.with_dialects(found.settings, on or (), off or ()),
        replace(found.fleet, most_sizes=1) if kueue else found.fleet,
        found.stored_profile,
        round_up_shares,
    )
    texts = [_converted(converter, *each) for each in read]
    if None in texts:
        raise typer.Exit(1)
    sys.stdout.buffer.write("---\n".join(filter(None, texts)).encode())


def _converted(converter: "Converter", name: str, file: "ManifestFile") -> str | None:
    """None after an error. Problems go to standard error."""
    from dra_driver.cli.manifests.files import describe, objects_in
    from dra_driver.cli.manifests.splicing import Change, splice
    from dra_driver.planning.webhooks.validation import check_manifest

    changes = []
    failed = False
    number = 0
    for warning in file.warnings:
        print(f"{name}: warning: {warning}", file=sys.stderr)
    for document in (each.value for each in file.documents):
        manifests = list(objects_in(document))
        results = []
        templates = list[object]()
        for manifest in manifests:
            number += 1
            try:
                conversion = converter.convert(manifest)
                problems = list(conversion.warnings)
                result = conversion.manifest
                if result and result != manifest:
                    problems += check_manifest(result, converter.driver)
                results += [result] if result else []
                templates += conversion.templates
            except InvalidError as error:
                problems = list(error.problems)
            for problem in problems:
                level = "warning" if problem.warning else "error"
                print(f"{name}: {level}: {describe(manifest, number)}: {problem}", file=sys.stderr)
                failed |= not problem.warning
        changes.append(Change(_holding(document, manifests, results), templates))
    rewritten = f"{name}: warning: it could not be edited in place, so it is laid out anew, with its comments on top"
    return None if failed else splice(file, changes, lambda: print(rewritten, file=sys.stderr))


def _holding(document: object, manifests: list[object], results: Sequence[object]) -> object:
    if results == manifests:
        return document
    if manifests == [document]:
        return next(iter(results), None)
    assert isinstance(document, dict)
    return document | {"apiVersion": "v1", "kind": "List", "items": results}
