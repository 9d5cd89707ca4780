"""The route, the client's method and the command that add up tokens."""

import asyncio
import json
from dataclasses import asdict
from datetime import date, datetime, timedelta, timezone

import pytest

from tests.gateway.support import TOKEN, gateway, problem
from tests.support.command_line import CommandLine
from tests.support.models import hang, say
from tests.support.processes import until
from turnkeeper import Client
from turnkeeper.journal.usage import GROUPINGS, read_usage
from turnkeeper.plugin import Usage

TWO_MODELS = """
    from turnkeeper.plugin import REACT, Answer, Child, Effects, Usage

    def apply(ctx, config):
        async def react(turn):
            if turn.depth:
                turn.count(Usage(7, 1), model="small")
            elif turn.state is None:
                turn.count(Usage(1000, 50, 800, 30), model="large")
                return Effects([Child("help")], state=True)
            else:
                turn.count(Usage(20, 2), model="small")
            return Answer("Done.")

        ctx.provide(REACT, react)
"""
LARGE, ONE_MESSAGE = Usage(1000, 50, 800, 30), Usage(1027, 53, 800, 30)


@pytest.fixture
async def planner(rig):
    return await rig.start(agent=rig.plugin("planner", TWO_MODELS))


async def groups(api, **query):
    report = (await api.get("/v1/usage", params=query)).json()
    found = {group["key"]: Usage(**group["usage"]) for group in report["groups"]}
    assert Usage(**report["total"]) == sum(found.values(), Usage())
    return found


async def add_turns_of_the_first_release(rig, count, first):
    """One an hour, each with its tokens in its own row."""
    await rig.journal.fetch(
        """INSERT INTO turns (id, message, work, ordinal, status, input_tokens, output_tokens,
                              started_at, ended_at)
           SELECT 'old' || n, key, key, 100 + n, 'completed', 9, 4,
                  $2::text::timestamptz + n * interval '1 hour', now()
           FROM (SELECT key FROM messages LIMIT 1) m, generate_series(0, $1 - 1) n""",
        *(count, first),
    )


async def test_two_models_a_child_and_the_first_releases_tokens_all_count(planner, rig):
    message = await rig.ask("plan")
    assert message.turns[0].models == {"large": LARGE, "small": Usage(20, 2)}
    await add_turns_of_the_first_release(rig, 1, "2025-01-01Z")
    await rig.publish(rig.plugin("planner", TWO_MODELS), name="other")
    await rig.ask("plan", to="bob", agent="other")

    async with gateway(rig) as api:
        by_model, by_agent = await groups(api, by="model"), await groups(api, by="agent")

    assert by_model == {"large": LARGE + LARGE, "small": Usage(54, 6), None: Usage(9, 4)}
    assert by_agent == {"default": ONE_MESSAGE + Usage(9, 4), "other": ONE_MESSAGE}


async def test_a_stopped_step_gives_an_estimate_that_is_marked(api, rig, model):
    model.on("long", say("word " * 100), hang())
    await rig.ask("hello")
    assert not (exact := (await groups(api, by="model"))["m"]).estimated
    await rig.send("long")
    await rig.event("delta", message="long")

    await rig.command("stop")

    async def estimated():
        return (used := (await groups(api, by="model"))["m"]).estimated and used

    used = await until(estimated)
    assert used.input_tokens > exact.input_tokens
    assert used.output_tokens >= exact.output_tokens + 100
    assert (await rig.message("long")).turns[0].usage.estimated


async def test_a_range_holds_its_start_and_not_its_end_and_days_are_utc(planner, rig):
    await rig.ask("plan")
    await rig.journal.fetch("UPDATE usage SET at = '2025-01-02T00:00Z'")
    await add_turns_of_the_first_release(rig, 1, "2025-01-01T23:59:59Z")
    first, second = {"2025-01-01": Usage(9, 4)}, {"2025-01-02": ONE_MESSAGE}

    async with gateway(rig) as api:
        assert [*(await groups(api)).items()] == [*first.items(), *second.items()]
        assert await groups(api, since="2025-01-02") == second
        assert await groups(api, until="2025-01-02") == first
        assert await groups(api, since="2025-01-02T01:00+01:00") == second
        assert await groups(api, since="2025-01-03") == {}

        def blocking():
            midnight = datetime(2025, 1, 2, 8, tzinfo=timezone(timedelta(hours=8)))
            with Client(str(api.base_url), token=TOKEN) as client:
                return client.usage(by="agent", since=date(2025, 1, 1), until=midnight)

        [group] = (await asyncio.to_thread(blocking)).groups
        assert (group.key, group.usage) == ("default", Usage(9, 4))


async def test_a_bad_parameter_is_named(lone_api):
    for query, named in [
        ({"by": "modle"}, 'Did you mean "model"?'),
        ({"since": "yesterday"}, '"since"'),
        ({"since": "2026"}, '"since"'),
        ({"until": ""}, '"until"'),
        ({"until": "0001-01-01T00:00+05:00"}, '"until"'),
        ({"since": "2025-01-02", "until": "2025-01-02"}, "later"),
    ]:
        response = await lone_api.get("/v1/usage", params=query)
        assert problem(response) == (422, "invalid_input")
        assert named in response.json()["detail"]


async def test_a_range_reads_only_its_own_part_of_history(planner, rig):
    await rig.ask("plan")
    await add_turns_of_the_first_release(rig, 5_000, "2020-01-01Z")
    await rig.journal.fetch(
        """INSERT INTO usage SELECT id, 1, 'm', 1, 1, 0, 0, false, started_at FROM turns
           WHERE starts_with(id, 'old')"""
    )
    await rig.journal.fetch("ANALYZE")
    plans = []

    class Explaining:
        async def fetch(self, query, *arguments):
            explain = f"EXPLAIN (ANALYZE, FORMAT JSON) {query}"
            plans.append((await rig.journal.value(explain, *arguments))[0]["Plan"])
            return []

    def most_rows(node):
        own = (node["Actual Rows"] + node.get("Rows Removed by Filter", 0)) * node["Actual Loops"]
        return max([own, *map(most_rows, node.get("Plans", []))])

    for by in GROUPINGS:
        await read_usage(Explaining(), by, "2020-02-01", "2020-02-02")
        assert 48 <= most_rows(plans[-1]) < 200, json.dumps(plans[-1])


async def test_the_command_prints_a_table_or_json(planner, rig, tenant, tmp_path):
    await rig.ask("plan")
    await rig.journal.fetch("UPDATE usage SET estimated = true WHERE model = 'small'")
    async with CommandLine(tmp_path) as cli:
        cli.environment |= tenant.environment
        table = await cli.run("usage", "--by", "model")
        report = await cli.json("usage", "--since", "2025-01-01", "--until", "2999-01-01")
        refused = await cli.run("usage", "--since", "soon")

    assert table.out.splitlines() == [
        "MODEL  INPUT  CACHED  OUTPUT  REASONING",
        "large  1,000  800     50      30",
        "small  27     0       3       0          includes estimates",
        "Total  1,027  800     53      30         includes estimates",
    ]
    assert (report["by"], report["total"]) == ("day", asdict(ONE_MESSAGE) | {"estimated": True})
    assert refused.status and not refused.out and "such as 2026-01-31" in refused.err
