"""Whom Postgres runs as. It refuses root, and any user that the system has no name for."""

import os
import pwd
from dataclasses import dataclass
from pathlib import Path

from turnkeeper.programs import ProgramError, Subprocess


@dataclass(frozen=True)
class Account:
    """Runs a command as a user that Postgres accepts, with our own reach into the file system."""

    launcher: tuple[str, ...]
    uid: int
    """The owner that Postgres needs its data to have, as seen from outside."""

    def take(self, data: Path) -> None:
        """Become the owner of `data`, which a run under another launcher may have made."""
        owner = data.stat().st_uid
        if owner == self.uid:
            return
        if os.geteuid() != 0 or owner not in (0, _nobody().pw_uid):
            raise ProgramError(
                f"{data} belongs to user {owner}. "
                "Run Turnkeeper as that user, or set TURNKEEPER_HOME to another folder."
            )
        # The folder itself comes last, so an interrupted change is taken up again.
        for path in (*data.rglob("*"), data):
            os.lchown(path, self.uid, -1)


async def choose_account(postgres: Path, folder: Path) -> Account:
    """The first way that works here to run the program `postgres` in `folder`."""
    me = os.geteuid()
    if me != 0 and _has_name(me):
        return Account((), me)
    nobody = _nobody()
    uid, gid = nobody.pw_uid, nobody.pw_gid
    # In a user namespace we only look like `nobody`, so files below a 0700 folder stay in reach.
    disguised = ("unshare", "--user", f"--map-user={uid}", f"--map-group={gid}")
    # Containers often refuse those. There root becomes `nobody`, and keeps its access to files.
    demoted = (
        *("setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups"),
        *("--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
        "--securebits=+no_setuid_fixup",
    )
    probe = ("/bin/sh", "-c", 'cd "$1" && "$2" --version', "probe", folder, postgres)
    for account in (Account(disguised, me), Account(demoted, uid)):
        process = Subprocess([*account.launcher, *probe], log=folder / "setup.log")
        try:
            if await process.wait(0.005) == 0:
                return account
        finally:
            await process.stop()
    raise ProgramError(
        f"Postgres refuses to run as {'root' if me == 0 else 'a user with no name'}, and neither "
        "unshare nor setpriv works here. Run as an ordinary user, or set TURNKEEPER_DATABASE_URL."
    )


def _has_name(uid: int) -> bool:
    try:
        return bool(pwd.getpwuid(uid))
    except KeyError:
        return False


def _nobody() -> pwd.struct_passwd:
    try:
        return pwd.getpwnam("nobody")
    except KeyError:
        raise ProgramError(
            'Postgres needs an ordinary user, and this system has none named "nobody". '
            "Add one, or set TURNKEEPER_DATABASE_URL."
        ) from None
