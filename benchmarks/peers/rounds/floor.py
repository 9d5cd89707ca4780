"""The floor: a bare Temporal workflow with two activities a round."""

from datetime import timedelta

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    from benchmarks.peers.rounds.calls import Json, call_model, call_tool
    from benchmarks.peers.rounds.temporal import serve

LIMIT = timedelta(minutes=1)


@activity.defn
async def model(messages: list[Json]) -> Json:
    return await call_model(messages)


@activity.defn
async def tool(asking: Json) -> Json:
    return await call_tool(asking)


@workflow.defn
class Floor:
    @workflow.run
    async def run(self, text: str) -> str:
        latest = [{"role": "user", "content": text}]
        while True:
            said = await workflow.execute_activity(model, latest, start_to_close_timeout=LIMIT)
            if "tool_calls" not in said:
                return said["content"]
            result = await workflow.execute_activity(tool, said, start_to_close_timeout=LIMIT)
            latest = [said, result]


if __name__ == "__main__":
    serve(Floor, [model, tool])
