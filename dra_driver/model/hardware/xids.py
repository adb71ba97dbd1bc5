"""The immediate action for each XID, by NVIDIA's XID catalogue of October 2025."""

from enum import Enum, auto


class XidAction(Enum):
    IGNORE = auto()
    RESTART_APP = auto()
    FOLLOWS_ANOTHER = auto()
    """It only accompanies the XID that tells what to do."""
    RESET_GPU = auto()
    INVESTIGATE = auto()
    """A reboot, a workflow of its own or a call to support. Also of every XID that the catalogue lacks."""


_XIDS = {
    XidAction.IGNORE: (14, 37, 38, 43, 44, 63, 66, 67, 92, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160, 161),
    XidAction.RESTART_APP: (
        *(8, 11, 13, 25, 31, 32, 39, 40, 41, 60, 68, 69, 70, 71, 72, 75, 76, 77, 80, 82, 83, 84, 85, 86, 88, 89, 94),
        *(96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135, 139),
    ),
    XidAction.FOLLOWS_ANOTHER: (45, 154),
    XidAction.RESET_GPU: (46, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158),
}
_ACTIONS = {xid: action for action, xids in _XIDS.items() for xid in xids}
# The first driver that reports, as a recovery action, whether the XID needs the reset.
_RECOVERY_ACTION_FROM = {109: 570}

APPLICATION_XIDS = frozenset({*_XIDS[XidAction.RESTART_APP], 43, 109})
"""These end an application's work on the GPU."""
MEMORY_XIDS = {
    63: "it has marked a faulty part of its memory for retirement",
    92: "it corrects memory errors at a high rate",
    94: "it has contained a memory error that ECC could not correct",
}
"""These leave the GPU fit for work, but can be the first signs of a failing one."""


def xid_action(xid: int) -> XidAction:
    return _ACTIONS.get(xid, XidAction.INVESTIGATE)


def is_fatal(xid: int, driver_version: str) -> bool:
    """Whether the XID alone makes the GPU unfit for new work."""
    if xid in _RECOVERY_ACTION_FROM:
        return int(driver_version.partition(".")[0]) < _RECOVERY_ACTION_FROM[xid]
    return xid_action(xid) in (XidAction.RESET_GPU, XidAction.INVESTIGATE)
