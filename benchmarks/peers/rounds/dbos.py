"""DBOS: one workflow with two steps a round."""

from functools import partial

from dbos import DBOS

from benchmarks.peers.common import main
from benchmarks.peers.dbos import STREAM, connect, work
from benchmarks.peers.rounds.calls import call_model, call_tool

model, tool = DBOS.step()(call_model), DBOS.step()(call_tool)


@DBOS.workflow(name="rounds")
async def rounds(text: str, streamed: bool) -> None:
    said = await model([{"role": "user", "content": text}])
    while "tool_calls" in said:
        said = await model([said, await tool(said)])
    await DBOS.write_stream_async(STREAM, ("answered", said["content"]))


if __name__ == "__main__":
    main(work, partial(connect, "rounds"))
