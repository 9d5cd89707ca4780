"""Where a query repeats one of core's rules for speed, the two agree on every kind of row."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count, product

import pytest

from turnkeeper.core import quota, waiting
from turnkeeper.core.inputs import Source
from turnkeeper.core.limits import Limits
from turnkeeper.core.replies import Kind
from turnkeeper.core.states import OPEN, State, is_pending
from turnkeeper.journal import quotas, reads, sweep
from turnkeeper.journal.conversation import MESSAGE_COLUMNS, message_of
from turnkeeper.journal.database import open_journal

NAMES = map(str, count())
HOUR = timedelta(hours=1)


@pytest.fixture
async def journal(tenant):
    async with open_journal(tenant.database, Limits(queue_expiry=7200)) as journal:
        yield journal


async def insert(journal, table, returning, **row):
    places = ", ".join(f"${n + 1}" for n in range(len(row)))
    query = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({places}) RETURNING {returning}"
    return (await journal.fetch(query, *row.values()))[0]


async def store(journal, state, *, replies=(), silent_for=HOUR, **columns):
    """A message in a conversation of its own, whose name is the message's key."""
    key, last_input_at = next(NAMES), datetime.now(UTC) - silent_for
    (conversation,) = await insert(
        journal, "conversations", "id", binding="api", name=key, last_input_at=last_input_at
    )
    row = {"key": key, "id": key, "conversation": conversation, "number": 1, "session": 1}
    row |= {"digest": b"", "agent": "default", "text": "", "urgent": False, "state": state}
    row |= {State.ANSWERED: {"answer": ""}, State.WAITING: {"reason": "quota"}}.get(state, {})
    message = message_of(await insert(journal, "messages", MESSAGE_COLUMNS, **row | columns))
    for kind, delivery in replies:
        reply = {"conversation": conversation, "message": key, "kind": kind, "state": delivery}
        await insert(journal, "replies", "id", key=next(NAMES), text="", **reply)
    return message


def names(found):
    return sorted(each.source.name for each in found)


async def test_every_readback_counts_as_pending_what_core_does(journal):
    deliveries = "owed", "delivered", "unknown", "abandoned"
    single = [[reply] for reply in [*product(Kind, deliveries), (Kind.PROGRESS, "showing")]]
    both = [[(Kind.NOTICE, notice), (Kind.ANSWER, "owed")] for notice in ("owed", "delivered")]
    pending = {}
    for state, replies in product(State, [[], *single, *both]):
        # Progress, approvals and remarks are not what the person is waiting to hear.
        owed = (Kind.ANSWER, "owed") in replies or (Kind.NOTICE, "owed") in replies
        message = await store(journal, state, replies=replies)
        pending[message.key] = int(is_pending(state, reply_owed=owed))

    listed = (await reads.list_pending(journal, limit=1000)).pending
    assert Counter(each.conversation for each in listed) == Counter(pending)
    conversations = (await reads.list_conversations(journal, limit=1000)).conversations
    assert {each.conversation: each.pending_count for each in conversations} == pending
    for key, expected in pending.items():
        assert (await reads.read_status(journal, Source("api", key))).pending_count == expected
    assert (await reads.read_health(journal)).pending_count == sum(pending.values()) > 0


async def test_the_sweep_finds_overdue_what_core_would_expire(journal):
    now, limit = datetime.now(UTC), timedelta(seconds=journal.limits.queue_expiry)
    ages = [0 * limit, 0.95 * limit, 1.001 * limit, 50 * limit]
    messages = [await store(journal, s, created_at=now - age) for s, age in product(State, ages)]

    expired = sorted(each.key for each in waiting.expired(messages, now, journal.limits))

    assert names(await sweep.overdue(journal)) == expired != []


async def test_the_sweep_keeps_a_run_for_just_the_states_that_core_calls_open(journal):
    silent_for = timedelta(seconds=journal.limits.quiet_period) + HOUR
    messages = [await store(journal, state, silent_for=silent_for) for state in State]
    open_ = sorted(each.key for each in messages if each.state in OPEN)
    settled = sorted(each.key for each in messages if each.state not in OPEN)

    assert names(await sweep.with_open_work(journal)) == open_
    assert names(await sweep.quiet(journal)) == settled
    assert {row["state"] for row in await reads.count_open(journal)} == OPEN


async def test_the_sleepers_are_those_that_core_would_wake_once_a_model_serves(journal):
    now = datetime.now(UTC)
    for key, spent in ("spent", True), ("down", False):
        times = {"probed_at": now, "refused_at": now}
        await insert(journal, "failing_models", "key", key=key, spent=spent, cause="", **times)
    models = [None, ["back"], ["spent"], ["down"], ["spent", "down"], ["spent", "back"]]
    attempts = [0, quota.EARLY_ATTEMPTS - 1, quota.EARLY_ATTEMPTS]
    messages = [
        await store(journal, State.WAITING, waits_for=keys, early_attempts=early, due_at=due_at)
        for keys, early, due_at in product(models, attempts, [None, now + HOUR, now - HOUR])
    ]
    served = [each for each in messages if "back" in (each.waits_for or ["back"])]
    wakeable = sorted(each.key for each in served if waiting.woken(each, set(), now))

    sleepers = await quotas.sleepers(journal)

    # The query leaves it to the rule to pass over one that is due anyway.
    due = {each.key for each in messages if each.due_at and each.due_at < now}
    assert names(each for each in sleepers if each.key not in due) == wakeable != []
    assert names([each for each in sleepers if await quotas.wake(journal, each)]) == wakeable
