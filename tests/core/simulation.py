"""One conversation in memory: a journal, a workflow run with its cached gate, and activities.

Like `turnkeeper.journal`, this gathers facts, asks `core`, and writes the decision down. It decides
nothing. What each promise demands is asserted beside the write, from the rows alone.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from turnkeeper.core import commands, recovery, states, waiting
from turnkeeper.core.effects import Answer
from turnkeeper.core.failures import StepError
from turnkeeper.core.gate import Gate, Ticket
from turnkeeper.core.inputs import Command, Verb
from turnkeeper.core.limits import Limits
from turnkeeper.core.message import Message, gate_of
from turnkeeper.core.states import Reason, State, TurnStatus
from turnkeeper.core.wire import BareCommand, Stored

LIMITS = Limits(
    max_queued=3,
    max_waiting=2,
    queue_expiry=60,
    quota_backoff=(10, 20),
    adoption_backoff=(5,),
    adoption_deadline=30,
)
ANCHOR = "turnkeeper-anchor"


class Journal:
    """Each public method is one transaction."""

    def __init__(self):
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.last_input, self.last_stop, self.session = 0, 0, 1
        self.rows = {}
        self.turns = defaultdict(list)
        """Every status that each Turn was given, by its ticket."""
        self.fences = defaultdict(int)
        self.last_failure = {}
        self.stopped = set()
        """The keys that a person meant to stop, whatever the rules made of that."""

    def in_state(self, *wanted):
        return [row for row in self.rows.values() if row.state in wanted]

    @property
    def gate(self):
        return gate_of(self.last_input, self.session, self.in_state(*states.OPEN))

    def submit(self, if_busy):
        verdict = self.gate.admit(if_busy, LIMITS.max_queued)
        self.last_input += 1
        row = self.rows[str(self.last_input)] = Message(
            key=str(self.last_input),
            number=self.last_input,
            id=f"m{self.last_input}",
            session=self.session,
            agent="default",
            state=State.REJECTED if verdict.rejection else State.QUEUED,
            urgent=bool(verdict.interrupts),
            created_at=self.now,
        )
        if verdict.interrupts:
            self.stopped.add(verdict.interrupts.key)
            self._write(self.rows[verdict.interrupts.key].moved(State.STOPPED))
        plain = not verdict.rejection and not verdict.interrupts
        return Stored(row.number, row.ticket if plain else None)

    def command(self, verb, upto):
        before = self.in_state(*states.OPEN)
        failed = [row for row in self.in_state(State.FAILED) if row.session == self.session]
        facts = commands.Facts(
            open=before,
            upto=upto,
            session=self.session,
            now=self.now,
            last_failed=failed[-1] if failed else None,
            last_stop=self.last_stop,
        )
        ruling = commands.rule(Command(verb), facts)
        for after in *ruling.acted_on, *ruling.carried_over:
            self._write(after)
        self.session += ruling.opens_session
        self.last_input += 1

        for row in before:
            after = self.rows[row.key]
            if row.number > upto:
                assert replace(after, session=row.session) == row, (
                    "a command reached a later message"
                )
            elif verb in (Verb.STOP, Verb.NEW):
                assert after.state is State.STOPPED, "a stop left work open"
                self.stopped.add(row.key)
            elif verb is Verb.RETRY and row.state is State.WAITING:
                assert (after.due_at, after.attempts) == (self.now, 0), "a retry left work asleep"
        for row in failed:
            if row.number < self.last_stop:
                assert self.rows[row.key].state is State.FAILED, "a retry reached past a stop"
        if verb is Verb.STOP:
            self.last_stop = self.last_input
        return Stored(self.last_input)

    def expire(self):
        """As the sweep does, and as each claim does first. Gives the signal that is then owed."""
        expired = waiting.expired(self.rows.values(), self.now, LIMITS)
        for after in expired:
            assert self._is_overdue(after), "a message expired early"
            self._write(after)
            self.last_input += 1
        return Stored(self.last_input) if expired else None

    def claim(self, ticket):
        """A fence token, or None if the Turn may not go on."""
        if not self.gate.may_run(ticket):
            return None
        row, line = self.rows[ticket.key], self.in_state(State.QUEUED)
        assert row.key not in self.stopped, "a stopped message ran"
        if row.state is not State.RUNNING:
            first = min(line, key=lambda other: (not other.urgent, other.number), default=row)
            assert row is first, "a message ran out of turn"
            assert not (line and self._is_overdue(row)), "an overdue message ran"
            row = self._write(row.moved(State.RUNNING, turns=ticket.turn))
            self.turns[ticket].append(TurnStatus.RUNNING)
        if waiting.should_give_way(row, self.gate, anchored=False):
            assert ticket.turn > 1, "a first attempt gave way"
            after = self._write(waiting.given_way(row, self.last_failure.get(row.key), self.now))
            assert (after.attempts, after.due_at) == (row.attempts, self.now), (
                "giving way had a cost"
            )
            return None
        assert ticket.turn == 1 or not line, "old work held up a new message"
        self.fences[row.key] += 1
        return self.fences[row.key]

    def finish(self, ticket, fence, outcome, anchored):
        """Record a Step's outcome, and say whether it was a plain answer."""
        row = self.rows[ticket.key]
        if row.state is not State.RUNNING or self.fences[row.key] != fence:
            return False
        self._settle(row, outcome, anchored)
        return isinstance(outcome, Answer)

    def claim_read(self, ticket):
        if allowed := self.gate.may_read(ticket):
            assert not self.in_state(State.QUEUED, State.RUNNING), "history was read while busy"
        return allowed

    def record_read(self, ticket, trajectory):
        """What a read settles takes a number, since the run that asked for it may be gone."""
        row = self.rows[ticket.key]
        if row.reason is Reason.ADOPTION and (proof := recovery.verify(trajectory, ANCHOR)):
            self._settle(row, proof, anchored=False)
            self.last_input += 1
            return Stored(self.last_input)
        if self.gate.may_read(ticket):
            self._write(waiting.after_fruitless_read(row, self.now, LIMITS))
        return None

    def _settle(self, row, outcome, anchored):
        if not isinstance(outcome, StepError):
            self._write(row.moved(State.ANSWERED))
            return
        self.last_failure[row.key] = outcome.code
        failure = waiting.Failure(outcome, anchored)
        fate = waiting.after_failure(row, failure, self.rows.values(), 0, self.now, LIMITS)
        others = [other for other in self.in_state(State.WAITING) if other is not row]
        if self._write(fate.message).state is State.WAITING:
            assert len(others) < LIMITS.max_waiting, "too many messages wait"
        elif type(outcome) is not StepError:
            assert len(others) >= LIMITS.max_waiting, "a message that could wait was failed"

    def _is_overdue(self, row):
        return self.now - row.created_at > timedelta(seconds=LIMITS.queue_expiry)

    def _write(self, after):
        before, self.rows[after.key] = self.rows[after.key], after
        if before.state is State.RUNNING and after.state is not State.RUNNING:
            ends = {State.ANSWERED: TurnStatus.COMPLETED, State.STOPPED: TurnStatus.INTERRUPTED}
            self.turns[before.ticket].append(ends.get(after.state, TurnStatus.FAILED))
        return after


@dataclass(eq=False)
class Activity:
    """A Step or a read. It may outlive the run that started it, and never hears of that."""

    ticket: Ticket
    is_read: bool = False
    claim: int | None = None
    done: bool = False
    plain: bool = False


@dataclass
class Run:
    """The workflow. It knows the journal only by its signals and by what it last loaded."""

    gate: Gate = field(default_factory=Gate)
    inbox: list[Stored | BareCommand] = field(default_factory=list)
    stale: bool = True
    loaded: Gate | None = None
    """A gate that is on its way from the journal, which may change meanwhile."""
    activity: Activity | None = None

    @property
    def last_signalled(self):
        return max([self.gate.seen, *(i.number for i in self.inbox if isinstance(i, Stored))])

    def advance(self, journal, activities):
        """Run up to the next await. False means that there was nothing to do."""
        if self.loaded:
            self.gate, self.loaded = self.loaded, None
        elif self.inbox or self.stale:
            self._catch_up(journal)
        elif self.activity:
            return self._follow(journal.now)
        elif ticket := self.gate.next_turn(journal.now):
            self.gate.begin(ticket)
            self.activity = Activity(ticket)
            activities.append(self.activity)
        elif ticket := self.gate.next_read(journal.now):
            self.activity = Activity(ticket, is_read=True)
            activities.append(self.activity)
        else:
            return False
        return True

    def _catch_up(self, journal):
        inbox, self.inbox = self.inbox, []
        bare = [item for item in inbox if isinstance(item, BareCommand)]
        gapless = all(self.gate.take_in(i.number, i.queued) for i in inbox if isinstance(i, Stored))
        if bare or self.stale or not gapless:
            for command in bare:
                journal.command(command.verb, command.upto)
            self.stale, self.loaded = False, journal.gate

    def _follow(self, now):
        activity, ticket = self.activity, self.activity.ticket
        if activity.is_read:
            if not activity.done and self.gate.may_read(ticket) and not self.gate.next_turn(now):
                return False
            self.stale = activity.done
        else:
            self.gate.begin(ticket)
            if not activity.done and self.gate.active == ticket:
                return False
            self.stale = not activity.plain
            if self.gate.active == ticket:
                self.gate.active = None
        self.activity = None
        return True
