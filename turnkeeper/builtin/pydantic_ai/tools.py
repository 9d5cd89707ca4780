"""The agent's tools on the tools queue: how a call gets there, runs, and tells how it ended."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    FunctionToolset,
    ModelRetry,
    ToolCallPart,
    ToolFailed,
    ToolReturn,
    ToolReturnPart,
)

from turnkeeper.plugin import Call, Result, Tool, ToolError

from .app import App
from .progress import NEEDS_APPROVAL, Note, Progress

NOT_HERE = "This tool runs outside the agent, which is not possible here."

_RETRY = "Try again: "
_A_FILE = "[A file, which cannot be shown.]"
_THE_REST = "pydantic-ai"


class Toolbox:
    """Function tools are known beforehand. The rest, known only in a run, share a fallback."""

    def __init__(self, app: App, idempotent: Sequence[str]) -> None:
        self._app = app
        toolsets = [each for each in app.agent.toolsets if isinstance(each, FunctionToolset)]
        names = [name for toolset in toolsets for name in toolset.tools]
        self._tools = {
            name: Tool(
                name=name,
                description="A tool of the Pydantic AI agent, which checks the arguments itself.",
                schema={"type": "object"},
                run=self._run,
                idempotent=name in idempotent,
                fallback=name == _THE_REST,
            )
            for name in (*names, *idempotent, _THE_REST)
        }

    async def tools(self) -> list[Tool]:
        return list(self._tools.values())

    def owns(self, tool: Tool) -> bool:
        return self._tools.get(tool.name) is tool

    async def _run(self, call: Call, arguments: dict[str, Any]) -> Result:
        progress = Progress.from_state(call.state)
        note = progress.round.notes.get(call.request.id, Note())
        part = ToolCallPart(call.request.name, arguments, call.id)
        part.args = part.args_as_json_str()  # a strict type takes from JSON what it won't from data
        async with self._app.open(call, **progress.run_options(await call.transcript())) as run:
            await progress.take_up(run)
            manager = run.ctx.deps.tool_manager
            assert manager.ctx is not None
            manager.ctx.retries[part.tool_name] = note.retry
            # The Step has seen to it that the model had found the tool.
            manager.ctx.discovered_tool_names.add(part.tool_name)
            if note.capability:
                manager.ctx.loaded_capability_ids.add(note.capability)
                manager = await manager.for_run_step(manager.ctx)
            try:
                valid = await manager.validate_tool_call(
                    part, approved=note.approved, wrap_validation_errors=False
                )
                value = await manager.execute_tool_call(valid, wrap_validation_errors=False)
            except (ModelRetry, ValidationError) as error:
                return Result(f"{_RETRY}{error}", ok=False)
            except ToolFailed as error:
                return Result(error.message, ok=False)
            except ApprovalRequired:
                if note.approved:
                    raise ToolError("The tool asked for approval after it was given.") from None
                return NEEDS_APPROVAL
            except CallDeferred:
                return Result(NOT_HERE, ok=False)
        return Result(_text_of(value))


def returned(result: Result) -> str:
    """Return or raise what the tool did."""
    if result.ok:
        return result.text
    if result.text.startswith(_RETRY):
        raise ModelRetry(result.text.removeprefix(_RETRY))
    raise ToolFailed(result.text)


def _text_of(value: Any) -> str:
    more: Any = None
    if isinstance(value, ToolReturn):
        value, more = value.return_value, value.content
    part = ToolReturnPart("", value)
    items = [part.model_response_str(), *part.files]
    items += [more] if isinstance(more, str) else more or []
    return "\n".join(item if isinstance(item, str) else _A_FILE for item in items if item)
