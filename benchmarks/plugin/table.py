"""The results beside their targets."""

from dra_driver.views.text import table


def _against(ms, base, most):
    return f"{ms:.2f} ms, {ms / base:.2f} x", f"{base:.2f} ms", f"{most} x", ms <= most * base


def rows(own):
    """The key of each, its title, what was measured, its floor or base, the target and whether that is met."""
    for key, title, most in (("paced", "Whole GPU, paced", 1.3), ("backToBack", "Back to back", 2)):
        yield key, title, *_against(own[key]["ms"], own[key]["floorMs"], most)
    floor_apart = own["backToBack"]["floorApartMs"]
    yield "", "  with the floor's parts timed apart", *_against(own["backToBack"]["ms"], floor_apart, 2)
    yield "", "  against one claim GET", *_against(own["backToBack"]["ms"], own["backToBack"]["getMs"], 3)
    empty = own["held0"]
    yield "held0", "A share, on an empty node", f"{empty['ms']:.2f} ms", f"{empty['floorMs']:.2f} ms", "", None
    for held in (60, 384):
        yield f"held{held}", f"With {held} held, against that", *_against(own[f"held{held}"]["ms"], empty["ms"], 1.2)
    runs = own["smiRuns"]
    yield "timeSlice", "With a time slice", f"{own['timeSlice']['ms']:.1f} ms", "", "", None
    for key, title, most in (
        ("first", "the first", 1),
        ("changed", "another length", 1),
        ("alreadySet", "the same", 0),
    ):
        yield "", f"  runs of nvidia-smi: {title}", runs[key], "", most, runs[key] <= most
    mps = own["mps"]
    burst = own["concurrent"]
    mig = own["mig"]
    idle = own["idle"]
    yield "mps", f"With MPS ({own['tools']})", f"{mps['ms']:.1f} ms", "", "100 ms", mps["ms"] <= 100
    measured, floors, _, is_met = _against(burst["ms"], 64 * floor_apart, 2.5)
    yield "concurrent", "64 concurrent shares", measured, floors, "2.5 x", is_met
    yield "", f"{mig['partitions']} partitions, against one GPU's", *_against(mig["ms"], mig["oneGpuMs"], 1.3)
    yield "", "Start to slices published", f"{own['start']['ms']:.0f} ms", "", "800 ms", own["start"]["ms"] <= 800
    yield "", "Idle memory", f"{idle['memoryMiB']:.1f} MiB", "", "70 MiB", idle["memoryMiB"] <= 70
    yield "", "Idle CPU", f"{idle['cpuPercent']:.3f}%", "", "0.2%", idle["cpuPercent"] <= 0.2
    yield "", "API requests for a prepare", idle["requestsForPrepare"], "", 1, idle["requestsForPrepare"] <= 1
    yield "", "When idle, but for watches", idle["otherThanWatches"], "", 0, not idle["otherThanWatches"]


def _of_peer(result):
    if "ms" not in result:
        return "refused" if result else ""
    beside = f", floor {result['floorMs']:.2f} ms" if "floorMs" in result else ""
    return f"{result['ms']:.2f} ms{beside}"


def lines(own, peer):
    def row(key, title, *cells):
        theirs = [_of_peer(peer.get(key, {}))] if peer else []
        return [title, *cells[:-1], {True: "met", False: "MISSED", None: ""}[cells[-1]], *theirs]

    return table(
        ["MEDIAN", "MEASURED", "FLOOR", "TARGET", "RESULT", *["PEER"] * bool(peer)], (row(*it) for it in rows(own))
    )
