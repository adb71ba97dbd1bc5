"""`dra-driver simulate`"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, TypeVar

import typer

from dra_driver.cli.options import Output
from dra_driver.cli.output import show
from dra_driver.model.errors import DriverError, quote, suggest

_T = TypeVar("_T")


def simulate(
    *,
    nodes: Annotated[Path, typer.Option(metavar="CSV", help="With the columns cpu_milli, memory_mib and gpu.")],
    pods: Annotated[Path, typer.Option(metavar="CSV", help="With cpu_milli, memory_mib, num_gpu and gpu_milli.")],
    load: Annotated[int, typer.Option(min=1, max=1000, help="What the pods ask for, in percent of all GPUs.")] = 130,
    policy: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Can be repeated. All if absent.")] = None,
    seeds: Annotated[str, typer.Option(metavar="FIRST-LAST", help="A run for each. Or one number.")] = "42",
    output: Output = "table",
) -> None:
    """Replay a trace of pods, and report how much of the GPUs each placement policy allocates."""
    from concurrent.futures import ProcessPoolExecutor

    from dra_driver.views.simulation.replay import POLICIES, replay
    from dra_driver.views.simulation.trace import read_nodes, read_pods

    for name in policy or ():
        if name not in POLICIES:
            raise DriverError(f"there is no policy {quote(name)}; {suggest(name, POLICIES)}")
    chosen, trace = _parse_seeds(seeds), (_read(nodes, read_nodes), _read(pods, read_pods))
    with ProcessPoolExecutor() as workers:
        started = {name: workers.map(partial(replay, *trace, load, name), chosen) for name in policy or POLICIES}
        runs = {name: list(outcomes) for name, outcomes in started.items()}
    reports: list[dict[str, Any]] = [
        {
            "policy": name,
            "allocation": fmean(each.allocation for each in outcomes),
            "fragmentation": fmean(each.fragmentation for each in outcomes),
            "runs": [{"seed": seed, **each._asdict()} for seed, each in zip(chosen, outcomes, strict=True)],
        }
        for name, outcomes in runs.items()
    ]
    rows = ([it["policy"], f"{it['allocation']:.2f}%", f"{it['fragmentation']:.2f}%"] for it in reports)
    show(output, reports[0] if len(reports) == 1 else reports, ["POLICY", "ALLOCATION", "FRAGMENTATION"], rows)


def _parse_seeds(text: str) -> range:
    found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", text)
    if not found or not 0 < len(seeds := range(int(found[1]), int(found[2] or found[1]) + 1)) <= 1000:
        raise DriverError(
            f"cannot read {quote(text)} as seeds; write one number, or a range of up to 1000 such as 42-51"
        )
    return seeds


def _read(path: Path, parse: Callable[[str], _T]) -> _T:
    try:
        return parse(path.read_text(encoding="utf-8-sig"))
    except (DriverError, UnicodeError) as error:
        raise DriverError(f"{path}: {error}") from None
