"""The commands under `turnkeeper plugin`, and their options."""

from pathlib import Path

from cyclopts import App

from turnkeeper.cli.options import Json
from turnkeeper.cli.process import run

plugin = App(name="plugin", help="Write, check, list and roll back plugins.")


@plugin.command(name="new")
def new_plugin(name: Path, /) -> int:
    """Make a working plugin with a test.

    Parameters
    ----------
    name
        Its folder, such as notes or plugins/notes.
    """
    from turnkeeper.cli import plugins

    return plugins.new(name)


@plugin.command
def check(path: list[Path], /, *, json: Json = False) -> int:
    """Read plugins without running them. Exits 1 on a broken contract.

    Parameters
    ----------
    path
        A plugin's folder, or a folder of plugins.
    """
    from turnkeeper.cli import plugins

    return plugins.check(path, json=json)


@plugin.command(name="list")
def list_agents(*, json: Json = False) -> int:
    """Show each agent's snapshot, plugins and history."""
    from turnkeeper.cli import plugins

    return run(plugins.list_agents(json=json))


@plugin.command
def rollback(agent: str | None = None, /, *, to: str | None = None, json: Json = False) -> int:
    """Publish an agent's previous snapshot again.

    Parameters
    ----------
    agent
        It may be left out for the only agent, or the default one.
    to
        The start of a digest from the agent's history.
    """
    from turnkeeper.cli import plugins

    return run(plugins.rollback(agent, to, json=json))
