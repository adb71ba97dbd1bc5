"""`dra-driver convert`"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dra_driver.cli.options import DriverName, Gates, RoundUpShares
from dra_driver.model.common.errors import DriverError, InvalidError, printable, quote, suggest
from dra_driver.model.common.names import DEFAULT_DRIVER

if TYPE_CHECKING:
    from dra_driver.cli.manifests.documents import ManifestFile
    from dra_driver.model.api.translation import TranslationSettings
    from dra_driver.planning.conversion.manifests import Converter


def convert(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Manifests, directories of them, or -.")],
    *,
    on: Annotated[list[str] | None, typer.Option("--with", metavar="DIALECT", help="Such as plain.")] = None,
    off: Annotated[list[str] | None, typer.Option("--without", metavar="DIALECT", help="Leave its pods alone.")] = None,
    values: Annotated[
        Path | None, typer.Option(help="The chart's values, whose `translate` then holds here too.")
    ] = None,
    cluster: Annotated[
        bool, typer.Option("--cluster", help="Read the GPUs, pools, profiles and gates from the cluster.")
    ] = False,
    kubeconfig: Annotated[str | None, typer.Option(metavar="FILE", help="For --cluster, which it implies.")] = None,
    context: Annotated[str | None, typer.Option(metavar="NAME", help="For --cluster, which it implies.")] = None,
    gates: Gates = "all",
    slots: Annotated[
        int, typer.Option(min=0, max=64, help="The pools' share.slots, where there is no consumable capacity.")
    ] = 0,
    round_up_shares: RoundUpShares = False,
    kueue: Annotated[
        bool, typer.Option("--kueue", help="One size for each request, as for workloads with Kueue's queue label.")
    ] = False,
    driver_name: DriverName = DEFAULT_DRIVER,
) -> None:
    """Print manifests that were written for other systems or older APIs as plain DRA manifests, or else nothing."""
    from dra_driver.cli.manifests.files import manifest_files, manifests_in, read_file
    from dra_driver.model.kube.cluster import CONSUMABLE_CAPACITY, parse_gates
    from dra_driver.planning.conversion.manifests import Converter
    from dra_driver.planning.translation.fleet import fleet_of

    settings = _settings(values, on or (), off or ())
    read = []
    for path in manifest_files(files):
        try:
            read.append((printable(str(path)), read_file(path)))
        except DriverError as error:
            raise DriverError(f"{path}: {error}") from None
    manifests = [each for _, file in read for each in manifests_in(file)]
    if cluster or kubeconfig or context:
        converter = _for_cluster(manifests, settings, driver_name, kubeconfig, context)
    else:
        pools = [it for it in manifests if isinstance(it, dict) and it.get("kind") == "GPUPool"]
        has_capacity = CONSUMABLE_CAPACITY in parse_gates(gates)
        fleet = fleet_of((), pools, settings.models, has_capacity=has_capacity, slots=slots)
        converter = Converter(manifests, driver_name, settings, fleet)
    converter.round_up_shares = round_up_shares
    if kueue:
        converter.fleet = replace(converter.fleet, most_sizes=1)
    texts = [_converted(converter, *each) for each in read]
    if None in texts:
        raise typer.Exit(1)
    sys.stdout.buffer.write("---\n".join(filter(None, texts)).encode())


def _settings(values: Path | None, on: Sequence[str], off: Sequence[str]) -> "TranslationSettings":
    from dra_driver.cli.manifests.files import read_manifests
    from dra_driver.model.api.translation import Dialects, TranslationSettings
    from dra_driver.model.common.decoding import Lenient, decode

    class Values(Lenient):
        translate: TranslationSettings = TranslationSettings()

    try:
        settings = decode(Values, read_manifests(values)[0] if values else {}).translate
    except DriverError as error:
        raise DriverError(f"{values}: {error}") from None
    switches = dict.fromkeys(on, True) | dict.fromkeys(off, False)
    for name in switches.keys() - Dialects.model_fields.keys():
        raise DriverError(f"unknown dialect {quote(name)}; {suggest(name, Dialects.model_fields)}")
    return settings.model_copy(update={"dialects": settings.dialects.model_copy(update=switches)})


def _for_cluster(
    manifests: list[object], settings: "TranslationSettings", driver: str, kubeconfig: str | None, context: str | None
) -> "Converter":
    from dra_driver.cli.kubectl.cluster import Cluster
    from dra_driver.kube.api import POOLS
    from dra_driver.kube.features import keeps_capacity
    from dra_driver.kube.profiles import find_profile
    from dra_driver.planning.conversion.manifests import Converter
    from dra_driver.planning.translation.fleet import fleet_of, kind_of

    cluster = Cluster(kubeconfig, context)
    kinds = [kind_of(each) for each in cluster.devices() if each.driver == driver]
    has_capacity = keeps_capacity(cluster.api, cluster.namespace)
    fleet = fleet_of(kinds, cluster.items(POOLS), settings.models, has_capacity=has_capacity)
    return Converter(
        manifests,
        driver,
        settings,
        fleet,
        lambda where, name: find_profile(cluster.api, where or cluster.namespace, name),
    )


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
