"""Shows that the state machine can fail: each fault here must break the promise that names it."""

from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.core.test_random_orders import Conversation
from turnkeeper.core.commands import retry, stop
from turnkeeper.core.gate import Admission, Gate
from turnkeeper.core.inputs import IfBusy
from turnkeeper.core.states import State
from turnkeeper.core.waiting import expired

QUICK = settings(max_examples=50, phases=[Phase.generate], report_multiple_bugs=False)
may_run, take_in, admit = Gate.may_run, Gate.take_in, Gate.admit


def queue_before_active(gate):
    return next(iter(gate.queue), gate.active)


def last_in_first_out(gate):
    return gate.active or next(reversed(gate.queue), None)


def run_anything_when_idle(gate, ticket):
    return may_run(gate, ticket) or not gate.busy


def read_while_busy(gate, ticket):
    return any(wait.ticket == ticket and wait.needs_read for wait in gate.waiting)


def overlook_gaps(gate, number, queued):
    gate.seen = max(gate.seen, number - 1)
    return take_in(gate, number, queued)


def forget_the_waiting(gate, now):
    return gate.first_in_line


def admit_without_limit(gate, if_busy, max_queued):
    return Admission() if if_busy is IfBusy.QUEUE else admit(gate, if_busy, max_queued)


def retry_for_ever(error, spent, now, limits):
    return now + timedelta(seconds=5)


def waiting_is_not_pending(state, *, reply_owed):
    return state in (State.QUEUED, State.RUNNING)


def stop_spares_the_waiting(command, facts):
    return stop(command, replace(facts, open=[m for m in facts.open if not m.reason]))


def stop_reaches_later_messages(command, facts):
    return stop(command, replace(facts, upto=10**6))


def retry_ignores_a_stop(command, facts):
    return retry(command, replace(facts, last_stop=0))


def retry_skips_the_spent(command, facts):
    return retry(command, replace(facts, open=[m for m in facts.open if m.due_at]))


def expire_at_half_time(messages, now, limits):
    return expired(messages, now + timedelta(seconds=limits.queue_expiry / 2), limits)


FAULTS = {
    "a stop left work open": ("commands.stop", stop_spares_the_waiting),
    "a command reached a later message": ("commands.stop", stop_reaches_later_messages),
    "a retry reached past a stop": ("commands.retry", retry_ignores_a_stop),
    "a retry left work asleep": ("commands.retry", retry_skips_the_spent),
    "old work held up a new message": ("waiting.should_give_way", lambda *_, **__: False),
    "a first attempt gave way": ("waiting.should_give_way", lambda _, gate, **__: bool(gate.queue)),
    "an overdue message ran": ("waiting.expired", lambda *_: []),
    "a message expired early": ("waiting.expired", expire_at_half_time),
    "too many messages wait": ("waiting.has_room_to_wait", lambda *_: True),
    "could wait was failed": ("waiting.has_room_to_wait", lambda count, _: count == 0),
    "two Turns are active": ("gate.Gate.first_in_line", property(queue_before_active)),
    "out of turn": ("gate.Gate.first_in_line", property(last_in_first_out)),
    "a stopped message ran": ("gate.Gate.may_run", run_anything_when_idle),
    "read while busy": ("gate.Gate.may_read", read_while_busy),
    "a message was skipped": ("gate.Gate.take_in", overlook_gaps),
    "work is stuck": ("gate.Gate.next_turn", forget_the_waiting),
    "the queue overflowed": ("gate.Gate.admit", admit_without_limit),
    "the attempts have no end": ("recovery.next_attempt", retry_for_ever),
    "pending is untrue": ("states.is_pending", waiting_is_not_pending),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_a_fault_planted_in_the_rules_is_found(monkeypatch, complaint):
    name, fault = FAULTS[complaint]
    monkeypatch.setattr(f"turnkeeper.core.{name}", fault)

    def search():
        """A fault may break other promises first, so go on until it breaks the one named."""
        for number in range(100):
            try:
                run_state_machine_as_test(seed(number)(lambda: Conversation()), settings=QUICK)
            except (AssertionError, RuntimeError) as error:
                yield str(error)

    assert any(complaint in failure for failure in search())
