import pytest

from turnkeeper.plugin import Result, ToolCall
from turnkeeper.testing import Chat, ScriptedModel

DEFERRED = {
    "create_invoice": "Bill a customer.",
    "listInvoices": "List what was billed.",
    "send_mail": "Send an email to a customer, such as an invoice.",
    "weather": "查询城市的天气预报。",
}


def chat_with(model, tools=DEFERRED, **settings):
    def setup(ctx):
        for name, description in tools.items():

            async def tool() -> str:
                return "ran"

            tool.__doc__ = description
            ctx.tool(name=name, deferred=True)(tool)

    return Chat({"agent-loop": {}, "tool-search": settings}, model=model, setup=setup)


def search(query):
    return ToolCall("tool_search", {"query": query})


def scope(request):
    return {tool.name for tool in request.tools} - {"tool_search"}


@pytest.mark.parametrize(
    ("query", "limit", "found"),
    [
        ("EMAIL", 5, {"send_mail"}),
        ("invoices", 5, {"create_invoice", "listInvoices", "send_mail"}),
        ("invoices", 2, {"create_invoice", "listInvoices"}),
        ("create_invoice, weather", 1, {"create_invoice", "weather"}),
        ("明天天气怎么样", 5, {"weather"}),
    ],
)
async def test_a_search_reveals_the_best_matches(query, limit, found):
    model = ScriptedModel(search(query), "done")
    async with chat_with(model, limit=limit) as chat:
        await chat.send("go")

    assert list(map(scope, model.requests)) == [set(), found]


@pytest.mark.parametrize("query", ["", "submarine", "(.*["])
async def test_a_search_that_finds_nothing_lists_names_and_reveals_none(query):
    model = ScriptedModel(search(query), "done")
    async with chat_with(model) as chat:
        [result] = (await chat.send("go")).results

    assert all(name in result.text for name in DEFERRED)
    assert scope(model.requests[1]) == set()


async def test_a_tool_runs_only_in_the_turn_that_found_it():
    mail = ToolCall("send_mail")
    model = ScriptedModel(mail, search("mail"), mail, "done", mail, "done")
    async with chat_with(model) as chat:
        early, _, found = (await chat.send("one")).results
        [later] = (await chat.send("two")).results

    assert found == Result("ran")
    assert not early.ok and not later.ok


async def test_an_agent_without_deferred_tools_is_told_so():
    async with chat_with(ScriptedModel(search("mail"), "done"), {}) as chat:
        assert (await chat.send("go")).results == [Result("There are no more tools to find.")]
