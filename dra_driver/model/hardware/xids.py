"""What each XID means for a GPU, by the immediate actions in NVIDIA's XID catalogue of October 2025."""

_IGNORE = (14, 37, 38, 43, 44, 63, 66, 67, 92, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160, 161)
_RESTART_APP = (
    *(8, 11, 13, 25, 31, 32, 39, 40, 41, 60, 68, 69, 70, 71, 72, 75, 76, 77, 80, 82, 83, 84, 85, 86, 88, 89, 94),
    *(96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135, 139),
)
_FOLLOWS_ANOTHER = (45, 154)  # these only accompany the XID that says what to do
# Any other needs a reset, a reboot, a workflow of its own or a call to support, or is not in the catalogue.
_HARMLESS = frozenset({*_IGNORE, *_RESTART_APP, *_FOLLOWS_ANOTHER})
# The first driver that reports, as a recovery action, whether the XID needs the reset.
_RECOVERY_ACTION_FROM = {109: 570}

FALLEN_OFF_THE_BUS = 79
APPLICATION_XIDS = frozenset({*_RESTART_APP, 43, 109})
"""These end an application's work on the GPU."""
MEMORY_XIDS = {
    63: "it has marked a faulty part of its memory for retirement",
    92: "it corrects memory errors at a high rate",
    94: "it has contained a memory error that ECC could not correct",
}
"""These leave the GPU fit for work, but can be the first signs of a failing one."""


def is_fatal(xid: int, driver_version: str) -> bool:
    """Whether the XID alone makes the GPU unfit for new work."""
    if xid in _RECOVERY_ACTION_FROM:
        return int(driver_version.partition(".")[0]) < _RECOVERY_ACTION_FROM[xid]
    return xid not in _HARMLESS
