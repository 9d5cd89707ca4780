"""The code of the latest release, which a fleet is upgraded from."""

import subprocess
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
_RELEASES = tomllib.loads((CHECKOUT / "tests/upgrades/released.toml").read_text())
VERSION = list(_RELEASES)[-1]


def export(folder):
    """Write it to `folder`. Python takes it for `turnkeeper` when that is on its path."""
    commit = _RELEASES[VERSION]["commit"]
    archive = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        raise RuntimeError(
            f"Release {VERSION} cannot be exported: {archive.stderr.decode().strip()}. "
            f"The checkout needs its history back to {commit}. Try: git fetch --unshallow"
        )
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder
