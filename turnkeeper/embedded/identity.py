"""Naming a process in a file. A pid alone will not do, since pids are reused."""

import sys
from pathlib import Path
from typing import Any


def identify(pid: int) -> dict[str, Any]:
    """A JSON value that only this process will ever match."""
    return {"pid": pid, "started": _started(pid)}


def is_running(identity: object) -> bool:
    """Whether the process that `identify` described still runs."""
    match identity:
        case {"pid": int(pid), "started": str(started)} if pid > 0:
            return _started(pid) == started
    return False


if sys.platform == "linux":

    def _started(pid: int) -> str | None:
        # Ticks since boot, because psutil's start time moves whenever the clock is set.
        try:
            stat = Path(f"/proc/{pid}/stat").read_bytes()
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        except OSError:
            return None
        fields = stat.rpartition(b")")[2].decode().split()
        state, threads, ticks = fields[0], fields[17], fields[19]
        # A zombie's other threads hold its ports and files until the last of them has ended.
        return None if state in "ZX" and int(threads) <= 1 else f"{boot}+{ticks}"

else:

    def _started(pid: int) -> str | None:
        import psutil

        try:
            process = psutil.Process(pid)
            return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
        except psutil.Error:
            return None
