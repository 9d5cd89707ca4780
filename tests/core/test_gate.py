from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from turnkeeper.core.gate import Admission, Gate, Ticket, Wait
from turnkeeper.core.inputs import IfBusy
from turnkeeper.core.states import Reason

NOW = datetime(2030, 1, 1, tzinfo=UTC)
SOON, LATER = NOW + timedelta(seconds=1), NOW + timedelta(hours=1)
A, B, C = (Ticket(f"key-{id}", id, 1, "default") for id in "abc")


@pytest.mark.parametrize("if_busy", IfBusy)
def test_an_idle_gate_admits_under_any_policy_even_with_messages_waiting(if_busy):
    assert Gate(waiting=[Wait(A, Reason.QUOTA, NOW)]).admit(if_busy, 1) == Admission()


@pytest.mark.parametrize(
    ("gate", "if_busy", "expected"),
    [
        (Gate(active=A), IfBusy.QUEUE, Admission()),
        (Gate(active=A), IfBusy.REJECT, Admission(rejection="busy")),
        (Gate(queue=[A]), IfBusy.REJECT, Admission(rejection="busy")),
        (Gate(active=A, queue=[B]), IfBusy.INTERRUPT, Admission(interrupts=A)),
        (Gate(queue=[B]), IfBusy.INTERRUPT, Admission(interrupts=B)),
        (Gate(active=A, queue=[B, C]), IfBusy.QUEUE, Admission(rejection="queue_full")),
        (Gate(active=A, queue=[B, C]), IfBusy.INTERRUPT, Admission(rejection="queue_full")),
    ],
)
def test_a_busy_gate_admits_by_policy(gate, if_busy, expected):
    assert gate.admit(if_busy, 2) == expected


def test_only_the_first_in_line_may_run():
    gate = Gate(queue=[A, B], waiting=[Wait(C, Reason.QUOTA, NOW)])
    assert [gate.may_run(ticket) for ticket in (A, B, C)] == [True, False, False]
    assert not gate.may_run(replace(A, turn=2))
    assert gate.next_turn(NOW) == A


def test_the_oldest_continuation_that_is_due_goes_next():
    waits = [Wait(A, Reason.QUOTA, SOON), Wait(B, Reason.RETRY, NOW), Wait(C, Reason.QUOTA, LATER)]
    gate = Gate(waiting=waits)
    assert (gate.next_turn(NOW), gate.next_turn(SOON)) == (B, A)
    assert [gate.next_alarm(now) for now in (NOW, SOON, LATER)] == [SOON, LATER, None]


def test_a_wait_whose_attempts_are_spent_starts_nothing():
    gate = Gate(waiting=[Wait(A, Reason.QUOTA, None), Wait(B, Reason.ADOPTION, None)])
    assert not gate.may_run(A)
    assert (gate.next_turn(LATER), gate.next_read(LATER), gate.next_alarm(NOW)) == (None,) * 3


def test_adoption_reads_only_while_idle_and_never_starts_a_turn():
    idle = Gate(waiting=[Wait(A, Reason.ADOPTION, NOW)])
    assert (idle.next_read(NOW), idle.next_turn(NOW), idle.may_run(A)) == (A, None, False)
    assert not idle.status().waiting[0].read_deferred
    for busy in replace(idle, active=B), replace(idle, queue=[B]):
        assert (busy.may_read(A), busy.next_read(NOW)) == (False, None)
        assert busy.status().waiting[0].read_deferred


def test_a_signal_is_taken_once_and_a_gap_or_a_command_needs_the_journal():
    gate = Gate()
    assert gate.take_in(1, A) and gate.take_in(1, A)
    assert not gate.take_in(3, C)
    assert not gate.take_in(1, C)
    assert not gate.take_in(2, None)
    assert gate == Gate(seen=1, queue=[A])


def test_begin_neither_revives_an_ended_turn_nor_displaces_an_active_one():
    gate = Gate(queue=[A, B])
    gate.begin(C)
    assert gate.active is None
    gate.begin(A)
    gate.begin(B)
    status = gate.status()
    assert (status.gate, status.active, status.queued) == ("busy", "a", ["b"])
