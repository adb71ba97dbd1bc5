"""`dra-driver usage`."""

from dra_driver.cli.options import PLUGINS, DriverName, Output, PluginsDir
from dra_driver.cli.output import show
from dra_driver.model.common.names import DEFAULT_DRIVER


def usage(
    driver_name: DriverName = DEFAULT_DRIVER, plugins_dir: PluginsDir = PLUGINS, output: Output = "table"
) -> None:
    """Show what each share on this node uses, by its own account. Run it in the plugin's pod."""
    from dra_driver.node.limits.usage import usage_of_shares

    shares = usage_of_shares(plugins_dir / driver_name)

    def amount(value: object, unit: str) -> str:
        return "" if value is None else f"{value}{unit}"

    rows = [
        (
            f"{share['namespace']}/{share['claim']}",
            share["device"],
            amount(share["memoryUsedMiB"], "Mi"),
            amount(share["memoryLimitMiB"], "Mi"),
            amount(share["busyPercent"], "%"),
            amount(share["computeRequest"], "%"),
            amount(share["computeLimit"], "%"),
            share["qos"],
        )
        for share in shares
    ]
    headers = ("CLAIM", "DEVICE", "MEMORY", "MEMORY-LIMIT", "BUSY", "COMPUTE-REQUEST", "COMPUTE-LIMIT", "QOS")
    show(output, shares, headers, rows)
