"""The `tools` queue: one activity for each call."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from turnkeeper import telemetry
from turnkeeper.activities.runtime import (
    Runtime,
    fence_guard,
    guarded,
    implements,
    retry_while_postgres_is_down,
)
from turnkeeper.core.activities import TOOL
from turnkeeper.core.errors import ServerUnavailable, UnfitSnapshot
from turnkeeper.core.steps import OUTCOME_UNKNOWN, may_run_again
from turnkeeper.core.text import one_line
from turnkeeper.core.wire import Effect
from turnkeeper.journal import calls
from turnkeeper.journal.calls import CallClaim
from turnkeeper.journal.claims import Fenced
from turnkeeper.journal.database import Journal
from turnkeeper.journal.hints import STOPS
from turnkeeper.plugin import Call, Child, Entry, Result, ToolError
from turnkeeper.snapshots import candidates
from turnkeeper.snapshots.execute import find_tool, run_tool


@dataclass(kw_only=True, eq=False)
class LiveCall(Call):
    _journal: Journal = field(repr=False)
    _claim: CallClaim = field(repr=False)

    async def transcript(self) -> list[Entry]:
        return await retry_while_postgres_is_down(
            partial(calls.transcript_of_call, self._journal, self._claim)
        )

    async def stage(self, name: str, files: Mapping[str, str], config: Mapping[str, Any]) -> str:
        try:
            return await candidates.stage(self._journal, self._claim, name, files, config)
        except UnfitSnapshot as error:
            raise ToolError(f"Not installed: {error}") from None

    async def revert(self) -> bool:
        return await candidates.revert(self._journal, self._claim)


class ToolActivities:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._journal = runtime.journal

    @implements(TOOL)
    async def tool(self, effect: Effect) -> Effect:
        """Run a call, and return what it needs next."""
        journal = self._journal
        with self._runtime.hints.watch(STOPS, effect.work.ticket.turn_id) as hinted:
            if claim := await calls.claim_call(journal, effect):
                began, call = time.monotonic(), self._call(claim)
                span = telemetry.span("tool", claim.message.trace, call=effect.call)
                with suppress(Fenced), span:
                    outcome = await guarded(
                        self._run(claim, call),
                        fence_guard(hinted, partial(calls.holds_call, journal, claim)),
                    )
                    took = time.monotonic() - began
                    await retry_while_postgres_is_down(
                        partial(calls.record_call, journal, claim, outcome, call.revealed, took)
                    )
        return await calls.follow_call(journal, effect)

    def _call(self, claim: CallClaim) -> Call:
        work = claim.effect.work
        return LiveCall(
            id=claim.effect.call,
            binding=work.source.binding,
            conversation=work.source.name,
            session=claim.message.session,
            sender=claim.message.sender,
            depth=work.depth,
            request=claim.request,
            state=claim.state,
            _journal=self._journal,
            _claim=claim,
        )

    async def _run(self, claim: CallClaim, call: Call) -> Result | Child:
        limits = self._journal.limits
        may_run = partial(may_run_again, starts=claim.fence - 1, limits=limits)
        if not may_run(idempotent=True):  # loading its plugin may be what kills the worker
            return OUTCOME_UNKNOWN
        try:
            async with self._runtime.library.use(claim.snapshot) as agent:
                async with asyncio.timeout(limits.tool_timeout):
                    call.tools = await agent.registry.tools()
                tool = find_tool(call.tools, claim.revealed, claim.request.name)
                if not may_run(idempotent=bool(tool and tool.idempotent)):
                    return OUTCOME_UNKNOWN
                # Loading takes time, and no tool may start after a stop.
                if not await calls.holds_call(self._journal, claim):
                    raise Fenced
                return await run_tool(
                    call.tools,
                    claim.revealed,
                    call,
                    approved=claim.approved,
                    timeout=limits.tool_timeout,
                )
        except (Fenced, ServerUnavailable):
            raise
        except (Exception, SystemExit) as error:
            if claim.fence > 1:  # "Not run" would be true only of this attempt.
                return OUTCOME_UNKNOWN
            cause = one_line(str(error)) or type(error).__name__
            return Result(f"Not run: the tools could not be loaded: {cause}", ok=False)
