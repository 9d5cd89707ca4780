"""One conversation with an agent, run Step by Step in this process."""

import asyncio
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from turnkeeper.core.text import clean
from turnkeeper.core.transcript import withheld
from turnkeeper.plugin import (
    MODEL,
    PREPARE,
    REACT,
    Anchor,
    Answer,
    Ask,
    Attachment,
    Child,
    Context,
    Effects,
    Entry,
    Model,
    Result,
    StepError,
    ToolCall,
)
from turnkeeper.snapshots.agent import Agent
from turnkeeper.snapshots.build import build_snapshot
from turnkeeper.snapshots.execute import needs_approval, run_tool
from turnkeeper.snapshots.snapshot import Snapshot
from turnkeeper.testing.memory import Candidate, MemoryCall, MemoryTurn, Reply, Session, stored


class Chat:
    """Loads `plugins`, a table as in `turnkeeper.toml` whose paths start at `base`.

    `model` becomes the agent's `MODEL`, and `setup` is handed a `Context` to add tools or services
    that the test needs. `approve` stands for the person: a verdict, or a function that gives one.
    """

    agent: Agent
    """The agent that answers the next message. A promoted candidate takes its place."""

    def __init__(
        self,
        plugins: Mapping[str, Mapping[str, Any]],
        *,
        model: Model | None = None,
        setup: Callable[[Context], object] | None = None,
        approve: bool | Callable[[ToolCall | Ask], bool] = False,
        base: Path | str = ".",
        max_steps: int = 50,
        tool_timeout: float = 60,
    ) -> None:
        self.approve = approve
        self.max_steps = max_steps
        self.tool_timeout = tool_timeout
        self._snapshot = build_snapshot(plugins, Path(base))
        self._model = model
        self._setup = setup
        self._session = Session()
        self._agents = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self.agent = await self._load(self._snapshot)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._agents.aclose()

    @property
    def transcript(self) -> list[Entry]:
        return list(self._session.entries)

    @property
    def memory(self) -> dict[str, Any]:
        """What plugins have kept in this Session with `Turn.remember`."""
        return self._session.memory

    async def prepare(self) -> None:
        """Emit `PREPARE`, as `chat` and `up` do."""
        await self.agent.registry.emit(PREPARE, None)

    def new(self) -> None:
        """Open the next Session, as `/new` does."""
        self._session = Session(self._session.number + 1)

    async def send(
        self,
        text: str,
        *,
        sender: str | None = None,
        attachments: Sequence[Attachment] = (),
        anchor: Anchor | None = None,
        earlier_anchors: Sequence[Anchor] = (),
    ) -> Reply:
        """Run one Turn to its answer. Cancel it to act as `/stop`.

        The anchors let a native agent be tested as if an earlier attempt or Turn had left them.
        """
        turn = MemoryTurn(
            id=uuid.uuid4().hex,
            binding="test",
            conversation="test",
            session=self._session.number,
            text=clean(text),
            sender=sender,
            attachments=attachments,
            anchor=anchor,
            earlier_anchors=earlier_anchors,
            _registry=self.agent.registry,
            _session=self._session,
            _reply=Reply(anchor=anchor),
        )
        candidate = Candidate(self.agent, self._load)
        try:
            return await self._run(turn, candidate)
        except asyncio.CancelledError:
            candidate.staged = None
            raise
        finally:
            self.agent = candidate.agent

    async def _load(self, snapshot: Snapshot) -> Agent:
        def setup(ctx: Context) -> object:
            if self._model:
                ctx.provide(MODEL, self._model)
            return self._setup and self._setup(ctx)

        agent = await Agent.load(snapshot, setup)
        self._agents.push_async_callback(agent.aclose)
        return agent

    async def _run(self, turn: MemoryTurn, candidate: Candidate) -> Reply:
        session, reply = turn._session, turn._reply
        start = len(session.entries)
        session.add(
            Entry("user", turn.text, sender=turn.sender, attachments=tuple(turn.attachments))
        )
        for step in range(self.max_steps):
            turn.reset()
            try:
                outcome = await turn.require(REACT)(turn)
            except asyncio.CancelledError:
                if reply.streamed:
                    session.add(Entry("assistant", clean(reply.streamed)))
                raise
            except StepError as error:
                if error.code == "refused":
                    asked, *done = session.entries[start:]
                    session.entries[start:] = withheld(asked, done)
                raise
            if isinstance(outcome, Answer):
                reply.text, reply.attachments = clean(outcome.text), outcome.attachments
                session.add(_said(outcome))
                return reply
            if not isinstance(outcome, Effects):
                raise TypeError(f"REACT must return an Answer or Effects, not {outcome!r}")
            turn.state = stored(outcome.state)
            await self._perform_all(turn, candidate, outcome, step)
        raise StepError(f"The Turn had no answer after {self.max_steps} Steps.", code="step_limit")

    async def _perform_all(
        self, turn: MemoryTurn, candidate: Candidate, effects: Effects, step: int
    ) -> None:
        ids = [f"{turn.id}-{step}-{index}" for index in range(len(effects.wanted))]
        results = [Result("The Turn ended before this call did.", ok=False)] * len(ids)
        revealed = turn._revealed

        async def perform(index: int) -> None:
            effect = effects.wanted[index]
            results[index] = await self._perform(turn, candidate, effect, ids[index], revealed)

        try:
            async with asyncio.TaskGroup() as group:
                for index in range(len(ids)):
                    group.create_task(perform(index))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            turn.results = results
            turn._reply.results += results
            _record(turn._session, effects, ids, results)

    async def _perform(
        self,
        turn: MemoryTurn,
        candidate: Candidate,
        effect: ToolCall | Ask | Child,
        call_id: str,
        revealed: frozenset[str],
    ) -> Result:
        if isinstance(effect, Ask):
            allowed = self._allows(turn, effect)
            return Result("Allowed." if allowed else "Denied.", allowed)
        if isinstance(effect, Child):
            return await self._run_child(turn, candidate, effect, call_id)
        tools = await turn._registry.tools()
        call = MemoryCall(
            id=call_id,
            binding=turn.binding,
            conversation=turn.conversation,
            session=turn.session,
            sender=turn.sender,
            depth=turn.depth,
            request=replace(effect, id=effect.id or call_id),
            state=stored(turn.state),
            tools=tools,
            _session=turn._session,
            _candidate=candidate,
        )
        approved = needs_approval(tools, revealed, effect) and self._allows(turn, effect)
        outcome = await run_tool(
            tools, revealed, call, approved=approved, timeout=self.tool_timeout
        )
        turn._revealed |= call.revealed
        if isinstance(outcome, Child):
            return await self._run_child(turn, candidate, outcome, call_id)
        return outcome

    async def _run_child(
        self, parent: MemoryTurn, candidate: Candidate, child: Child, turn_id: str
    ) -> Result:
        turn = MemoryTurn(
            id=turn_id,
            binding=parent.binding,
            conversation=parent.conversation,
            session=parent.session,
            text=child.text,
            sender=parent.sender,
            depth=parent.depth + 1,
            _registry=candidate.agent.registry,
            _session=Session(parent.session),
            _reply=Reply(),
        )
        parent._reply.children.append(turn._reply)
        try:
            return Result((await self._run(turn, candidate)).text)
        except StepError as error:
            return Result(error.message, ok=False)

    def _allows(self, turn: MemoryTurn, request: ToolCall | Ask) -> bool:
        turn._reply.asked.append(request)
        return self.approve(request) if callable(self.approve) else self.approve


def _record(session: Session, effects: Effects, ids: list[str], results: list[Result]) -> None:
    """Only tool calls enter the transcript. Other effects are known to the Step alone."""
    pairs = [
        (replace(effect, id=effect.id or call_id), result)
        for effect, call_id, result in zip(effects.wanted, ids, results, strict=True)
        if isinstance(effect, ToolCall)
    ]
    if pairs or effects.text:
        session.add(
            replace(_said(effects), calls=tuple(call for call, _ in pairs)),
            *(
                Entry("tool", it.text, attachments=it.attachments, call_id=call.id, ok=it.ok)
                for call, it in pairs
            ),
        )


def _said(step: Answer | Effects) -> Entry:
    files = tuple(step.attachments)
    return Entry("assistant", clean(step.text), attachments=files, reasoning=step.reasoning)
