"""Owning a home, and writing its files."""

import contextlib
import errno
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from turnkeeper.core.errors import TurnkeeperError


class HomeInUse(TurnkeeperError):
    """Another process runs this home's servers."""


@contextlib.contextmanager
def own(home: Path) -> Iterator[None]:
    """Hold the home's lock. The kernel releases it however this process ends."""
    import filelock

    lock = filelock.FileLock(home / "lock", blocking=False, thread_local=False)
    with explained(home):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise HomeInUse(
                f"Another Turnkeeper process runs the servers of {home}. "
                "Stop it, or set TURNKEEPER_HOME to another folder."
            ) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def explained(home: Path) -> Iterator[None]:
    """Turn a failure of the file system into one line."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cause = "it is not a folder" if error.errno == errno.EEXIST else error.strerror or error
        raise TurnkeeperError(
            f"Cannot use {error.filename or home}: {cause}. "
            f"{'Free some space' if full else 'Mend that'}, "
            "or set TURNKEEPER_HOME to another folder."
        ) from error


def disk_is_full(folder: Path) -> bool:
    """Whether less than a megabyte is left there, or no room for another file."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    return disk.f_bavail * disk.f_frsize < 1e6 or disk.f_favail == 0 < disk.f_files


def write_private(path: Path, text: str) -> None:
    """Replace a file atomically and durably, with mode 0600."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_record(path: Path) -> dict[str, Any]:
    """A JSON object, which is empty if the file is missing or damaged."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}
