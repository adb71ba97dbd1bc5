"""`dra-driver validate`"""

from dataclasses import replace

import typer

from dra_driver.cli import options
from dra_driver.model.common.errors import DriverError, printable
from dra_driver.model.common.names import DEFAULT_DRIVER


def validate(
    files: options.Manifests,
    *,
    values: options.Values = None,
    cluster: options.UsesCluster = False,
    kubeconfig: options.ClusterKubeconfig = None,
    context: options.ClusterContext = None,
    gates: options.Gates = "none",
    round_up_shares: options.RoundUpShares = False,
    driver_name: options.DriverName = DEFAULT_DRIVER,
) -> None:
    """Check manifests as the API server and the webhook would. Exits with 1 on any error.

    With --cluster, each object is also sent as a dry run, which stores nothing.
    """
    from dra_driver.cli.kubectl.cluster import Cluster
    from dra_driver.cli.manifests import target
    from dra_driver.cli.manifests.documents import ManifestFile
    from dra_driver.cli.manifests.dry_run import DryRun
    from dra_driver.cli.manifests.files import describe, manifest_files, manifests_in, read_file
    from dra_driver.cli.manifests.validator import Validator
    from dra_driver.model.kube.cluster import parse_gates
    from dra_driver.planning.conversion.inputs import Inputs

    enabled = parse_gates(gates)
    settings = target.read_values(values)
    read: list[tuple[str, ManifestFile | DriverError]] = []
    for path in manifest_files(files):
        try:
            read.append((printable(str(path)), read_file(path)))
        except DriverError as error:
            read.append((printable(str(path)), error))
    inputs = Inputs(each for _, file in read if isinstance(file, ManifestFile) for each in manifests_in(file))
    validator = Validator(inputs, driver_name, target.described(inputs, settings, enabled), round_up_shares, None)
    if cluster or kubeconfig or context:
        found = Cluster(kubeconfig, context)
        real = target.of_cluster(found, inputs, settings, driver_name)
        validator = replace(validator, target=real, dry_run=DryRun(found, inputs))
    failed = False
    for name, file in read:
        if isinstance(file, DriverError):
            print(f"{name}: error: {file}")
            failed = True
            continue
        for warning in file.warnings:
            print(f"{name}: warning: {warning}")
        valid = True
        manifests = manifests_in(file)
        for number, manifest in enumerate(manifests, start=1):
            for problem in validator.check(manifest):
                print(f"{name}: {'warning' if problem.warning else 'error'}: {describe(manifest, number)}: {problem}")
                valid &= problem.warning
        if valid:
            print(f"{name}: ok ({len(manifests)} object{'s' * (len(manifests) != 1)})")
        failed |= not valid
    raise typer.Exit(int(failed))
