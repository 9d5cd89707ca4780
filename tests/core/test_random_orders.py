"""Drives the pure rules through random orders of messages, commands, mishaps and outcomes."""

import sys
from datetime import timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.core.simulation import ANCHOR, LIMITS, Journal, Run
from turnkeeper.core import states
from turnkeeper.core.effects import Answer
from turnkeeper.core.failures import QuotaExceeded, StepError, Unavailable
from turnkeeper.core.inputs import IfBusy, Verb
from turnkeeper.core.states import Reason, State, TurnStatus
from turnkeeper.core.trajectory import NativeTurn, ThreadMark, Trajectory
from turnkeeper.core.wire import BareCommand


def trajectory(status, *, idle=True, **fields):
    mark = ThreadMark(idle)
    return Trajectory("thread", mark, (NativeTurn("t", status, (ANCHOR,), **fields),), mark)


ANSWER, FOUND = Answer("done"), trajectory("completed", answer="done")
OUTCOMES = st.sampled_from([Unavailable("down"), QuotaExceeded("spent"), ANSWER, StepError("bad")])
TRAJECTORIES = st.sampled_from(
    [
        trajectory("running", idle=False),
        FOUND,
        trajectory("interrupted"),
        trajectory("failed", error=QuotaExceeded("spent")),
    ]
)
RESULTS = st.tuples(OUTCOMES, st.booleans(), TRAJECTORIES)
"""What a Step would end in, whether a native agent holds its message, and what a read would see."""
VERBS = st.sampled_from([Verb.RETRY, Verb.ADOPT, Verb.STOP, Verb.NEW])
FATES = st.sampled_from(["in the inbox", "taken in", "lost"])
INDEX = st.integers(0, 20)


class Conversation(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.journal = Journal()
        self.run = None
        self.activities = []
        self.signals = []
        """All that were ever sent. Any of them may come again."""
        self.missing = []
        """Those that are lost or late."""

    # People

    @rule(burst=st.lists(st.tuples(st.sampled_from(IfBusy), FATES), min_size=1, max_size=4))
    def send_messages(self, burst):
        for if_busy, fate in burst:
            self._signal(self.journal.submit(if_busy), fate)

    @rule(verb=VERBS, fate=FATES)
    def send_command(self, verb, fate):
        self._signal(self.journal.command(verb, self.journal.last_input), fate)

    @precondition(lambda self: self.run)
    @rule(verb=VERBS)
    def send_bare_signal(self, verb):
        self.run.inbox.append(BareCommand(verb, self.run.last_signalled, "id"))

    @precondition(lambda self: self.run)
    @rule()
    def terminate_the_run(self):
        self.run = None

    # The network, the clock and the workers

    @precondition(lambda self: self.missing)
    @rule(index=INDEX)
    def a_late_signal_arrives(self, index):
        self._deliver(self.missing.pop(index % len(self.missing)))

    @precondition(lambda self: self.signals)
    @rule(index=INDEX)
    def a_signal_is_repeated(self, index):
        self._deliver(self.signals[index % len(self.signals)])

    @rule(seconds=st.sampled_from([5, 10, 40]))
    def time_passes(self, seconds):
        self.journal.now += timedelta(seconds=seconds)

    @precondition(lambda self: self.run)
    @rule(awaits=st.sampled_from([9, 1, 2]))
    def the_workflow_advances(self, awaits):
        for _ in range(awaits):
            self.run.advance(self.journal, self.activities)

    @precondition(lambda self: self.activities)
    @rule(index=INDEX, results=RESULTS)
    def an_activity_advances(self, index, results):
        self._work(self.activities[index % len(self.activities)], *results)

    @precondition(lambda self: self.activities)
    @rule(index=INDEX)
    def a_step_is_claimed_again(self, index):
        """Its worker died, or its tools have run."""
        self.activities[index % len(self.activities)].claim = None

    @rule()
    def the_sweep_expires_the_queue(self):
        if stored := self.journal.expire():
            self._signal(stored, "in the inbox")

    @rule(if_busy=st.sampled_from(IfBusy))
    def a_message_comes_between_two_steps(self, if_busy):
        for activity in self.activities[-1:]:
            activity.claim = None
            self._work(activity, ANSWER, False, FOUND)
        self.send_messages([(if_busy, "taken in")])
        for activity in self.activities:
            activity.claim = None

    @rule(results=RESULTS, seconds=st.sampled_from([5, 10, 40]))
    def a_message_runs_undisturbed(self, results, seconds):
        """Single steps alone would seldom get as far as a wait that falls due."""
        self.send_messages([(IfBusy.QUEUE, "taken in")])
        self._run_until_idle(*results)
        self.time_passes(seconds)
        self.the_workflow_advances(9)

    # What must hold. `Journal` also asserts what each command and each claim must do.

    @invariant()
    def at_most_one_turn_is_active(self):
        active = [log for log in self.journal.turns.values() if log[-1] is TurnStatus.RUNNING]
        assert len(active) <= 1, "two Turns are active"

    @invariant()
    def a_turn_starts_once_and_ends_once(self):
        for first, *rest in self.journal.turns.values():
            assert first is TurnStatus.RUNNING
            assert len(rest) <= 1 and TurnStatus.RUNNING not in rest, "a Turn reopened"

    @invariant()
    def the_queue_and_the_attempts_are_bounded(self):
        assert len(self.journal.in_state(State.QUEUED)) <= LIMITS.max_queued, "the queue overflowed"
        for row in self.journal.in_state(State.WAITING):
            if row.attempts > len(LIMITS.quota_backoff) and row.reason is not Reason.ADOPTION:
                assert row.due_at is None, "the attempts have no end"

    @invariant()
    def pending_is_what_the_gate_holds(self):
        gate = self.journal.gate
        held = bool(gate.active) + len(gate.queue) + len(gate.waiting)
        assert self._pending() == held, "pending is untrue"

    @precondition(lambda self: self.run and not self.run.stale and not self.run.loaded)
    @invariant()
    def the_cache_holds_each_queued_message_that_it_has_seen(self):
        cache = self.run.gate
        for row in self.journal.in_state(State.QUEUED):
            if row.number <= cache.seen:
                assert row.ticket in (cache.active, *cache.queue), "a message was skipped"

    def teardown(self):
        if not sys.exception():  # or a second failure would hide the first
            self.everything_drains()

    def everything_drains(self):
        """Once the signals arrive and the provider is well, only spent waits need a person."""
        self._recover()
        assert all(wait.due_at is None for wait in self.journal.gate.waiting), "work is stuck"
        assert not self.journal.gate.busy, "work is stuck"
        assert self.run.gate == self.journal.gate, "the cache stayed wrong"
        self.send_command(Verb.RETRY, "taken in")
        self._recover()
        assert self._pending() == 0, "work is stuck"
        assert all(len(log) == 2 for log in self.journal.turns.values()), "a Turn never ended"

    def _recover(self):
        self.run = self.run or Run()  # the sweep's part
        while True:
            self._run_until_idle(ANSWER, False, FOUND)
            if self.missing:
                self._deliver(self.missing.pop())
            elif alarm := self.run.gate.next_alarm(self.journal.now):
                self.journal.now = alarm
            else:
                return

    def _run_until_idle(self, *results):
        for _ in range(1_000):
            advanced = self.run.advance(self.journal, self.activities)
            if self.activities:
                self._work(self.activities[0], *results)
                self.at_most_one_turn_is_active()
            elif not advanced:
                return
        raise AssertionError("the workflow spins")

    def _work(self, activity, outcome, anchored, seen):
        """An activity takes two transactions: its claim, and its result."""
        journal, ticket = self.journal, activity.ticket
        if not activity.claim:
            if not activity.is_read and (stored := journal.expire()):
                self._signal(stored, "lost")
            activity.claim = (journal.claim_read if activity.is_read else journal.claim)(ticket)
            if activity.claim:
                return
        elif activity.is_read:
            if stored := journal.record_read(ticket, seen):
                self._signal(stored, "lost")  # only the sweep sends it
        else:
            activity.plain = journal.finish(ticket, activity.claim, outcome, anchored)
        activity.done = True
        self.activities.remove(activity)

    def _signal(self, stored, fate):
        self.signals.append(stored)
        if fate == "lost":
            self.missing.append(stored)
        else:
            self._deliver(stored)
        if fate == "taken in":
            self.the_workflow_advances(9)

    def _deliver(self, stored):
        self.run = self.run or Run()  # signal-with-start
        self.run.inbox.append(stored)

    def _pending(self):
        rows = self.journal.rows.values()
        return sum(states.is_pending(row.state, reply_owed=False) for row in rows)


def test_the_promises_hold_in_any_order():
    run_state_machine_as_test(
        Conversation, settings=settings(max_examples=300, stateful_step_count=60)
    )


def test_a_read_that_outlives_its_run_still_reaches_the_next():
    """Too rare for chance: it lands after the next run has given the message up."""
    state = Conversation()
    state.a_message_runs_undisturbed((Unavailable("down"), True, FOUND), seconds=40)
    state.an_activity_advances(0, (ANSWER, False, FOUND))
    state.run = Run()
    state.the_workflow_advances(9)
    for _ in "claim", "result":
        state.an_activity_advances(1, (ANSWER, False, trajectory("running", idle=False)))
    state.the_workflow_advances(9)
    assert state.run.gate.waiting[0].due_at is None
    state.an_activity_advances(0, (ANSWER, False, trajectory("failed", error=QuotaExceeded("x"))))
    state.everything_drains()
