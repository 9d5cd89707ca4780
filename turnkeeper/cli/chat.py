"""`turnkeeper chat`: gets servers, an agent and workers ready, then hands over to a front end."""

import os
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from turnkeeper.cli import agents
from turnkeeper.cli.conversation import CliConversation
from turnkeeper.cli.deployment import start_or_join
from turnkeeper.cli.logs import log_to_file
from turnkeeper.cli.output import tell
from turnkeeper.cli.piped import chat_in_pipe
from turnkeeper.cli.plugins import publish_at_start
from turnkeeper.config.environment import load_settings
from turnkeeper.config.file import check_plain_name, load_config
from turnkeeper.core.errors import BadInput
from turnkeeper.core.inputs import DEFAULT_AGENT, Command, Source, Verb
from turnkeeper.core.settings import suggest
from turnkeeper.core.wire import Role
from turnkeeper.embedded.endpoints import write_endpoints
from turnkeeper.engine import Engine
from turnkeeper.journal.agents import PublishedAgent, published_agents
from turnkeeper.journal.database import Journal
from turnkeeper.journal.reads import read_status
from turnkeeper.snapshots.publish import Draft
from turnkeeper.workers.queues import describe_queues
from turnkeeper.workers.worker import run_workers

STARTER = (
    "This is a small starter model, which is often wrong. "
    "For a better one, use --model PROVIDER:NAME or write turnkeeper.toml."
)


@dataclass(frozen=True)
class _Wish:
    """The agents that the file and the options ask for, checked before any server starts."""

    configured: dict[str, Draft]
    agent: str
    with_model: Draft | None


async def chat(
    source: Source, model: Mapping[str, Any] | None, agent: str | None, host: str | None
) -> int:
    if host is not None:
        check_plain_name("--host", host)
    settings = load_settings()
    config = load_config(settings.config)
    log_to_file(settings.home, "chat.log")
    configured = await agents.configured_agents(config)
    name = agent or (next(iter(configured)) if len(configured) == 1 else DEFAULT_AGENT)
    wish = _Wish(
        configured, name, await agents.agent_with_model(model, config, name) if model else None
    )

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        deployment = await enter(
            start_or_join(settings, lambda: tell("Waiting for the home's servers…"))
        )
        engine = await enter(deployment.engine(config.limits, upgrade=True))
        own_database = deployment.ours and not settings.database_url
        name = await _publish(engine.journal, wish, own_database=own_database)
        serving = await _settle_session(engine, source, name, insist=bool(model or agent))
        await _see_to_workers(stack, engine, serving, host, alone=deployment.ours and own_database)
        if deployment.ours and deployment.embedded:
            write_endpoints(settings.home, deployment.embedded)

        conversation = CliConversation(engine, source, name)
        if not (os.isatty(0) and os.isatty(1)) or os.environ.get("TERM") == "dumb":
            return await chat_in_pipe(conversation)
        from turnkeeper.cli.terminal import chat_in_terminal

        await chat_in_terminal(conversation, settings.home / "history")
        return 0


async def _publish(journal: Journal, wish: _Wish, *, own_database: bool) -> str:
    """Publish the agents that this chat needs, and name the one for the Sessions that it opens."""
    drafts, name = dict(wish.configured), wish.agent
    taken = bool(drafts) or await agents.belongs_to_others(journal, own_database=own_database)
    if wish.with_model:
        digest = wish.with_model.snapshot.digest
        current = {each.name: each.snapshot for each in await published_agents(journal)}
        current |= {each: draft.snapshot.digest for each, draft in drafts.items()}
        # One person's --model must not change an agent that other conversations use.
        if taken and current.get(name) != digest:
            name = f"chat-{digest[:8]}"
        check_plain_name("--agent", name)
        drafts.setdefault(name, wish.with_model)
    elif not taken and name == DEFAULT_AGENT:
        tell(STARTER)
        drafts = await agents.starter_agents(journal)
    await publish_at_start(journal, drafts)
    return name


async def _settle_session(
    engine: Engine, source: Source, name: str, *, insist: bool
) -> PublishedAgent:
    """Return the agent that will answer.

    A Session never changes its agent. With `insist`, one that has another agent than `name` is
    closed and a new one is opened.
    """
    known = {agent.name: agent for agent in await published_agents(engine.journal)}
    status = await read_status(engine.journal, source)
    if status.agent in known and not insist:
        if status.agent != name and name in known:
            tell(f'This Session is with the agent "{status.agent}". /new starts one with "{name}".')
        return known[status.agent]
    if name not in known:
        raise BadInput(f'There is no agent "{name}". {suggest(name, list(known))} Use --agent.')
    if status.agent not in (None, name):
        if status.pending_count:
            raise BadInput(
                f'This conversation has open work with the agent "{status.agent}". '
                "Stop that first, or choose another conversation with -c."
            )
        await engine.command(source, Command(Verb.NEW))
        tell(f'The last Session was with the agent "{status.agent}", so a new one starts empty.')
    return known[name]


async def _see_to_workers(
    stack: AsyncExitStack, engine: Engine, agent: PublishedAgent, host: str | None, *, alone: bool
) -> None:
    """Run the roles that nobody else does. Tools, above all, may run elsewhere on purpose."""
    # `chat` connects to no chat app, so it could not deliver replies to one.
    roles: list[Role] = [role for role in Role if role is not Role.DELIVERY]
    if not alone:
        queues = await describe_queues(engine.dispatch, roles, [agent.host])
        roles = [queue.role for queue in queues if not queue.workers]
    if not {Role.CONTROL, Role.PROVIDER} & set(roles):
        return
    runtime = await stack.enter_async_context(run_workers(engine, roles, hosts={None, host}))
    if Role.PROVIDER not in roles:
        return
    if agent.host in (None, host):
        await agents.prepare(runtime.library, agent.name, agent.snapshot)
    else:
        tell(f'The agent "{agent.name}" needs a worker with --host {agent.host}.')
