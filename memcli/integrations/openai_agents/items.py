"""The SDK's items, kept exactly in the steps that they make."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from memcli.errors import StoreError
from memcli.integrations.adapter import as_delegation
from memcli.log.events import Update
from memcli.log.fold import LogState
from memcli.log.matching import FIT
from memcli.messages.read import Message, MessageGroup, group_messages
from memcli.messages.tool_calls import is_call, is_output, output_of
from memcli.session.recording import complete
from memcli.session.session import Session
from memcli.steps import (
    ActionStep,
    DelegationStep,
    Exchange,
    Outgoing,
    Step,
    SystemPromptStep,
    TaskStep,
)
from memcli.text.masking import redact_json

Item = dict[str, Any]
Placed = tuple[list[int], Item]
"""A position in the conversation, by which the items of all steps sort, and the item there."""

KEY = "openai_agents"
"""The key in `extra` for a step's items, each with its position."""
HANDOFF = "Take over the conversation."

Peers = Mapping[str, str]
"""The agent behind each tool that is one."""
_Change = Callable[[list[Item]], list[Item]]

_INSTRUCTIONS = {"openai_agents_instructions": True}
"""The `extra` of an agent's instructions, which are no item."""


class ItemStore:
    """Stores the SDK's items in steps and returns them exactly, whatever a model is sent.

    Each change is one commit. One that has to wait for the database shows in `get` meanwhile.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._cursor = session, session.follow(LogState)
        self._backlog, self._steps = session.backlog, list[Step]()
        self._unstored: list[_Change] = []
        self.last_number = 0
        """The number of the log's last step, when it was last read."""
        self._unmasked: dict[tuple[int, ...], Item] = {}
        """By position, the items that were added here and are stored masked."""
        self._started: set[str] = set()
        """The identities of the steps that were recorded ahead of their items."""
        self.may_resend: Callable[[int], bool] = lambda _: True
        """Whether the latest run can have been given the step with a number."""

    def identity(self, step: Step) -> str:
        return self._backlog.read(partial(self._session.identity, step), "")

    def steps(self) -> list[Step]:
        with self._backlog.lock:
            return self._backlog.read(self._read, self._steps)

    def get(self, *, for_run: bool) -> list[Item]:
        """Return the items, oldest first. `for_run` says that a new run starts from them."""
        with self._backlog.lock:
            steps, last = self.steps(), self.last_number
            if for_run:
                held = {step.step_number for step in steps}
                self.may_resend = lambda number: number > last or number in held
            items = list(map(self._as_given, _in_order(steps)))
            for change in [] if self._backlog.is_empty else self._unstored:
                items = change(items)
            return items

    def add(self, items: Sequence[Item], peers: Peers) -> None:
        given = deepcopy(list(items))
        self._write(partial(self._add, given, peers), lambda old: [*old, *deepcopy(given)])

    def start(self, items: Sequence[Item], peers: Peers) -> None:
        """Record tasks and calls early. Their steps get their items when the SDK adds those."""
        self._write(partial(self._start, items, peers))

    def set_instructions(self, text: str | None) -> None:
        """Record the instructions, and hide the old ones so that no context has both."""
        self._backlog.write(partial(self._set_instructions, text))

    def hand_over(self, peer: str, since: int) -> None:
        """Record a handoff after step `since`, if its filter has kept it from the items."""
        self._write(partial(self._hand_over, peer, since))

    def pop(self) -> Item | None:
        """Take back the newest item, and leave whatever else its step held."""
        with self._backlog.lock:
            newest = self.get(for_run=False)[-1:]
            self._write(self._pop, lambda old: old[:-1])
            return newest[0] if newest else None

    def clear(self) -> None:
        self._write(self._clear, lambda _: [])

    def _read(self) -> list[Step]:
        with self._cursor.caught_up() as state:
            self._steps = list(filter(holds_items, state.conversation()))
        self.last_number = self._session.info().steps
        return self._steps

    def _write(self, write: Callable[[list[Step]], None], change: _Change | None = None) -> None:
        """Run `write` on the steps in one commit. `change` does the same to a list of items."""

        def commit() -> bool:
            started = set(self._started)
            try:
                with self._session.atomic():
                    write(list(self._read()))
            except StoreError:
                self._started = started
                raise
            if change in self._unstored:
                self._unstored.remove(change)
            return True

        with self._backlog.lock:
            if self._backlog.is_empty:
                self._unstored.clear()
            if not self._backlog.write(commit) and change:
                self._unstored.append(change)

    def _add(self, items: Sequence[Item], peers: Peers, steps: list[Step]) -> None:
        # The revision rises with every commit, so positions do too, whichever process writes.
        revision = self._session.info().revision
        self._record([([revision, at], item) for at, item in enumerate(items)], steps, peers)
        for at, item in enumerate(items) if self._session.masks else ():
            self._unmasked.pop((revision, at), None)
            if redact_json(item) != item:
                self._unmasked[revision, at] = item

    def _start(self, items: Sequence[Item], peers: Peers, steps: list[Step]) -> None:
        for group in _groups(items, peers):
            if group.calls or group.role == "user":
                self._add_group(group, [[] for _ in group.steps], steps)
                self._started.update(map(self.identity, group.steps))

    def _set_instructions(self, text: str | None) -> None:
        text = text and self._session.as_stored(SystemPromptStep(text)).text
        with self._session.atomic():
            standing = self._session.state("system").conversation()
            old = [step for step in standing if step.extra == _INSTRUCTIONS and step.text != text]
            self._session.mark("hide", old)
            if text and all(step.text != text for step in standing):
                self._session.add(SystemPromptStep(text, extra=_INSTRUCTIONS))

    def _hand_over(self, peer: str, since: int, steps: list[Step]) -> None:
        made = [s for s in steps if isinstance(s, DelegationStep) and s.step_number > since]
        if not (made := [step for step in made if step.peer == peer]):
            self._session.add(DelegationStep(HANDOFF, peer, state="completed"))
        elif made[0].state == "working":
            self._session.update(Update(made[0].step_number, "completed"))

    def _pop(self, steps: list[Step]) -> None:
        if not (holders := list(filter(_placed_in, steps))):
            return
        step = max(holders, key=lambda each: _placed_in(each)[-1][0])
        *rest, (_, item) = _placed_in(step)
        if not any(Message(each).calls for _, each in rest):
            self._session.mark("hide", [step])
            self._record(rest, [each for each in steps if each is not step], {})
        elif is_output(item):
            self._session.update(Update(step.step_number, "working", "", extra={KEY: rest}))
        else:
            self._session.update(Update(step.step_number, extra={KEY: rest}))

    def _clear(self, steps: list[Step]) -> None:
        # A system prompt outlasts a reset, but the SDK expects nothing to be left.
        self._session.mark("hide", (step for step in steps if step.kind == "system"))
        self._session.mark("reset")
        self._started.clear()

    def _as_given(self, placed: Placed) -> Item:
        position, item = placed
        return deepcopy(self._unmasked.get(tuple(position), item))

    def _record(self, placed: Sequence[Placed], steps: list[Step], peers: Peers) -> None:
        for group in _groups([item for _, item in placed], peers):
            held = [[placed[index] for index in indexes] for indexes in item_indexes(group)]
            if group.role == "result" and self._answer(held[0][0], steps):
                continue
            if group.role == "user":
                self._abandon_started(steps)
            self._add_group(group, held, steps)
            if group.messages[-1].body.get("role") == "assistant" and None not in group.results:
                self._complete_tasks(steps)

    def _add_group(self, group: MessageGroup, held: list[list[Placed]], steps: list[Step]) -> None:
        batch = f"b{self._session.info().steps + 1}" if len(group.calls) > 1 else None
        for step, own in zip(group.steps, held, strict=True):
            if own and isinstance(step, Exchange) and self._finish(step, own, steps):
                continue
            last = next((each for each in reversed(steps) if each.kind != "system"), None)
            after = self.identity(last) if last and step.kind != "system" else ""
            step = replace(step, extra=step.extras | {KEY: own, FIT: {"after": after}})
            steps += self._session.add(
                replace(step, batch=batch) if isinstance(step, Outgoing) else step
            )

    def _finish(self, call: Exchange, own: list[Placed], steps: list[Step]) -> bool:
        """Give a started step its items. If it has been erased since, they are not stored."""
        was_started = (said := self.identity(call)) in self._started
        self._started.discard(said)
        for at, step in enumerate(steps):
            if _is_started(step) and self.identity(step) == said:
                news = call.state, getattr(call, "response", None), call.error
                steps[at] = self._session.update(Update(step.step_number, *news, extra={KEY: own}))
                return True
        return was_started

    def _answer(self, output: Placed, steps: list[Step]) -> bool:
        """Give an output to a call that is stored already, as one is after an approval."""
        item = output[1]
        for at, step in reversed(list(enumerate(steps)) if is_output(item) else ()):
            if isinstance(step, Outgoing) and step.call_id == item["call_id"]:
                own = _placed_in(step)
                if not any(is_call(e) for _, e in own) or any(is_output(e) for _, e in own):
                    return False
                result = output_of(item["type"], item)
                news = result.state, result.output, result.error
                update = Update(step.step_number, *news, extra={KEY: [*own, output]})
                steps[at] = self._session.update(update)
                return True
        return False

    def _abandon_started(self, steps: list[Step]) -> None:
        """Mark started calls as unknown. After a new task, their items will never come."""
        self._started.clear()
        for at, step in enumerate(steps):
            if isinstance(step, Outgoing) and step.state == "working" and not _placed_in(step):
                steps[at] = self._session.update(Update(step.step_number, "unknown"))

    def _complete_tasks(self, steps: list[Step]) -> None:
        waiting = [s for s in steps if isinstance(s, TaskStep) and s.state == "submitted"]
        complete(self._session, (step.step_number for step in waiting))
        done = {step.step_number: replace(step, state="completed") for step in waiting}
        steps[:] = [done.get(step.step_number, step) for step in steps]


def holds_items(step: Step) -> bool:
    """Return whether a step was made from the SDK's items."""
    return KEY in step.extras


def items_of(steps: Iterable[Step]) -> list[Item]:
    """Return the items that these steps hold, in the order in which they were added."""
    return [item for _, item in _in_order(steps)]


def item_indexes(group: MessageGroup) -> list[list[int]]:
    """Return the indexes of each step's items. Reasoning and remarks go with the next call."""
    owners = {id(each): at for at, each in enumerate(group.results)}
    found: list[list[int]] = [[] for _ in range(len(group.calls) or 1)]
    called = 0
    for message in group.messages:
        found[owners.get(id(message.body), min(called, len(found) - 1))].append(message.index or 0)
        called += len(message.calls)
    return found


def to_delegation(call: ActionStep, peer: str) -> DelegationStep:
    """Return a handoff, or the call of an agent as a tool, as a request to that agent.

    Unless they were given types, such a tool takes one `input`, and a handoff takes nothing.
    """
    request = call.tool_args["input"] if call.tool_args.keys() == {"input"} else call.text
    return as_delegation(call, request if call.tool_args else HANDOFF, peer)


def _placed_in(step: Step) -> list[Placed]:
    return [(position, item) for position, item in step.extras.get(KEY, ())]


def _in_order(steps: Iterable[Step]) -> list[Placed]:
    return sorted((each for step in steps for each in _placed_in(step)), key=itemgetter(0))


def _is_started(step: Step) -> bool:
    is_empty = not step.extras.get(KEY)
    return is_empty and isinstance(step, Exchange) and step.state != "unknown"


def _groups(items: Sequence[Item], peers: Peers) -> list[MessageGroup]:
    """Group items into steps, without the checks of a request, since a session takes any item."""

    def adapt(step: Step, _: MessageGroup) -> Step:
        if isinstance(step, ActionStep) and step.tool_name in peers:
            return to_delegation(step, peers[step.tool_name])
        return step

    messages = (Message(dict(item), at) for at, item in enumerate(items))
    return [MessageGroup(group, adapt) for group in group_messages(messages)]
