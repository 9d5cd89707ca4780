"""Pydantic AI on Temporal: its agent runs in a workflow, and makes each call an activity."""

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow

    from benchmarks.peers.rounds.pydantic_ai_agent import agent
    from benchmarks.peers.rounds.temporal import serve


@workflow.defn
class Chat(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (agent,)

    @workflow.run
    async def run(self, text: str) -> str:
        return (await agent.run(text)).output


if __name__ == "__main__":
    serve(Chat, plugins=[PydanticAIPlugin()])
