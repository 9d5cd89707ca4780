from datetime import UTC, datetime, timedelta

import pytest

from turnkeeper.core.failures import QuotaExceeded
from turnkeeper.core.gate import Gate, Ticket
from turnkeeper.core.limits import Limits
from turnkeeper.core.message import Message
from turnkeeper.core.quota import Caller, Move, Spent, next_move, spread
from turnkeeper.core.recovery import soonest_attempt
from turnkeeper.core.states import State
from turnkeeper.core.waiting import should_give_way, woken

START = datetime(2030, 1, 1, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("probed", "refused_at", "caller", "now", "move"),
    [
        (0, 0, Caller(at(3), refused=False, patient=True), 3, Move.PROBE),
        (0, 0, Caller(at(1), refused=False, patient=True), 1, timedelta(seconds=1)),
        (0, 0, Caller(at(1), refused=False, patient=False), 1, Move.TAKE_VERDICT),
        (0, 0, Caller(at(1), refused=True, patient=True), 2, timedelta(seconds=0.5)),
        (0, 0, Caller(at(1), refused=True, patient=True), 2.5, Move.PROBE),
        (2, 0, Caller(at(1), refused=False, patient=True), 3, timedelta(seconds=1)),
        (2, 2, Caller(at(1), refused=False, patient=True), 3, Move.TAKE_VERDICT),
        (12, 0, Caller(at(1), refused=False, patient=True), 13, Move.TAKE_VERDICT),
    ],
)
def test_a_caller_probes_waits_or_takes_a_verdict(probed, refused_at, caller, now, move):
    assert next_move(Spent("", None, at(probed), at(refused_at)), caller, at(now)) == move


def test_messages_are_spread_in_order_and_within_bounds():
    assert START == spread(START, 0) < spread(START, 1) < spread(START, 10**6) <= at(120)


@pytest.mark.parametrize(("resets", "due"), [((900, 30), 30), ((900, None), 60), ((10, None), 10)])
def test_a_message_waits_for_the_soonest_of_its_models(resets, due):
    errors = [QuotaExceeded("", resets_at=each and at(each)) for each in resets]
    assert soonest_attempt(errors, 0, START, Limits()) == at(due)


def test_resets_that_keep_proving_false_give_way_to_the_backoff():
    now, waits = START, 0
    while due := soonest_attempt(
        [QuotaExceeded("", resets_at=now + timedelta(seconds=47))], waits, now, Limits()
    ):
        now, waits = due, waits + 1
    assert now - START > timedelta(days=7)


def message(**fields):
    names = {"key": "k", "id": "m", "agent": "a", "number": 1, "session": 1}
    return Message(**names, created_at=START, **fields)


@pytest.mark.parametrize(("failing", "wakes"), [({"a"}, True), ({"a", "b", "c"}, False)])
def test_a_message_is_not_woken_for_models_that_are_spent_again(failing, wakes):
    waiting = message(state=State.WAITING, waits_for=["a", "b"], attempts=1)
    assert bool(woken(waiting, failing, START)) is wakes


@pytest.mark.parametrize("anchored", [False, True])
def test_a_continuation_gives_way_unless_a_native_agent_has_it(anchored):
    gate = Gate(queue=[Ticket("other", "n", 1, "a")])
    continuation = message(state=State.RUNNING, turns=2)
    assert should_give_way(continuation, gate, anchored=anchored) is not anchored
