"""What each command does to a conversation, as a function from its facts to a ruling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from turnkeeper.core import notices
from turnkeeper.core.inputs import Command, Verb
from turnkeeper.core.message import Message
from turnkeeper.core.states import Reason, State
from turnkeeper.core.views import ApprovalView


@dataclass(frozen=True, kw_only=True)
class Facts:
    """How a conversation stands when a command comes."""

    open: Sequence[Message]
    upto: int
    """The last input that the sender can have meant. Later ones may overtake a bare signal."""
    session: int
    now: datetime
    last_failed: Message | None = None
    """For `retry`: the Session's latest failed message that the sender may act on."""
    last_stop: int = 0
    """For `retry`: the number of the latest `stop`."""
    approvals: Sequence[ApprovalView] = ()
    """For `approve`: those that are open."""


@dataclass(frozen=True)
class Ruling:
    """`text` tells the sender what was done. The messages are as they should now stand."""

    text: str
    acted_on: Sequence[Message] = ()
    opens_session: bool = False
    carried_over: Sequence[Message] = ()
    """Queued messages that belong to the new Session."""
    decides: ApprovalView | None = None
    costs_allowance: bool = False
    """Whether it calls a provider, and so counts as a message against the rate limit."""


def rule(command: Command, facts: Facts) -> Ruling:
    match command.verb:
        case Verb.STOP:
            return stop(command, facts)
        case Verb.NEW:
            return new(command, facts)
        case Verb.RETRY:
            return retry(command, facts)
        case Verb.ADOPT:
            return adopt(command, facts)
        case Verb.APPROVE:
            return approve(command, facts)


def stop(command: Command, facts: Facts) -> Ruling:
    reached = _in_reach(facts.open, command, facts)
    if facts.open and not reached and command.only_sender:
        return Ruling("Only its sender or an admin can stop this work.")
    text = notices.stopped([message.state for message in reached])
    return Ruling(text, [message.moved(State.STOPPED) for message in reached])


def new(command: Command, facts: Facts) -> Ruling:
    if not all(_may_act_on(message, command) for message in facts.open):
        return Ruling("Others have work open here, so only an admin can start a new Session now.")
    stopped, session = stop(command, facts), facts.session + 1
    later = [m for m in facts.open if m.state is State.QUEUED and m.number > facts.upto]
    opened = f"Session {session} starts empty."
    return Ruling(
        f"{stopped.text} {opened}" if stopped.acted_on else opened,
        stopped.acted_on,
        opens_session=True,
        carried_over=[replace(message, session=session) for message in later],
    )


def retry(command: Command, facts: Facts) -> Ruling:
    """The waiting messages, or else the latest failed one, unless a stop has come since."""
    meant = [m for m in facts.open if m.state is State.WAITING and _may_act_on(m, command)]
    if not meant and facts.last_failed and facts.last_failed.number > facts.last_stop:
        meant = [facts.last_failed]
    if not (reached := _in_reach(meant, command, facts)):
        return Ruling("There is nothing to retry.")
    text = f"Retrying {notices.messages(len(reached), 'earlier')}."
    retried = [_afresh(message, facts.now) for message in reached]
    return Ruling(text, retried, costs_allowance=command.only_sender is not None)


def adopt(command: Command, facts: Facts) -> Ruling:
    waiting = [message for message in facts.open if message.reason is Reason.ADOPTION]
    if not (sought := _in_reach(waiting, command, facts)):
        return Ruling("No message waits for adoption.")
    busy = any(message.state is not State.WAITING for message in facts.open)
    when = "once the conversation is idle" if busy else "now"
    text = f"Looking for the answer to {notices.messages(len(sought), 'waiting')} {when}."
    return Ruling(text, [replace(message, due_at=facts.now) for message in sought])


def approve(command: Command, facts: Facts) -> Ruling:
    """A decision binds exactly one call, or none."""
    meant = [approval for approval in facts.approvals if command.approval in (None, approval.id)]
    if not meant:
        return Ruling(
            "That approval is not open." if command.approval else "Nothing awaits approval."
        )
    if len(meant) > 1:
        choices = ", ".join(f"{approval.id} ({approval.tool})" for approval in meant)
        return Ruling(f"Several approvals are open. Add the id of one: {choices}.")
    [approval] = meant
    [message] = (message for message in facts.open if message.id == approval.message)
    if not _may_act_on(message, command):
        return Ruling("Only the message's sender or an admin can decide this.")
    text = f"{'Approved' if command.allow else 'Denied'} {approval.tool}."
    return Ruling(text, [message], decides=approval)


def _afresh(message: Message, now: datetime) -> Message:
    # While reads are left, the native agent may still be at work: look, and do not ask again.
    given_up = message.reason is Reason.ADOPTION and message.due_at is None
    reason = Reason.RETRY if given_up else message.reason or Reason.RETRY
    unspent = {"attempts": 0, "early_attempts": 0, "refused_by": [], "total_steps": 0}
    return message.moved(State.WAITING, reason=reason, due_at=now, **unspent)


def _may_act_on(message: Message, command: Command) -> bool:
    return command.only_sender in (None, message.sender)


def _in_reach(messages: Sequence[Message], command: Command, facts: Facts) -> list[Message]:
    return [m for m in messages if m.number <= facts.upto and _may_act_on(m, command)]
